//! A small budget holds against more stacks and threads than fit, and against greedy clients.

use super::meter::Metered;
use super::{EVER, MIB, command};
use crate::support::replies::{FORMATS, assert_within};
use crate::support::{Scratch, Stacks, Target, eventually};

#[test]
fn history_and_replies_shrink_and_shares_stay_true() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O1 -DDEPTH=60 $W/growth/scattered.c -o scattered");
    let target = Target::start(&scratch, "exec ./scattered");
    let daemon = Metered::start(&scratch, &target, "--memory 64MiB --frequency 4999");
    eventually("history to be cut", || (daemon.shed("history") >= 2.0).then_some(()));

    std::thread::scope(|scope| {
        for (format, _) in FORMATS.iter().cycle().take(10) {
            let daemon = &daemon;
            scope.spawn(move || {
                let (status, body) = daemon.get(&format!("/profile?format={format}&{EVER}"));
                assert!([200, 429].contains(&status), "{}", String::from_utf8_lossy(&body));
            });
        }
    });
    let stacks = daemon.folded(EVER);
    assert!((stacks.share(&["main", "hot"]) - 0.2).abs() < 0.04, "{stacks}");
    assert!((stacks.share(&["main", "scattered"]) - 0.8).abs() < 0.04, "{stacks}");
    assert!(daemon.shed("reply") > 0.0);
    daemon.assert_peak_below(64);
}

#[test]
fn threads_beyond_the_budget_are_turned_away_until_there_is_room() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 -pthread $W/growth/crowd.c -o crowd; gcc -O2 $W/chain.c -o chain");
    let mut target =
        Target::start(&scratch, "sed -u /end/q | ./crowd threads; ./chain 60 & echo ready; wait");
    let daemon = Metered::start(&scratch, &target, "--memory 48MiB");
    for _ in 0..100 {
        command(&mut target, 250);
        daemon.get("/processes");
        if daemon.shed("event") > 1000.0 {
            break;
        }
    }
    assert!(daemon.shed("event") > 0.0, "{}", daemon.memory_metrics());
    command(&mut target, "end");
    eventually("samples", || {
        let (status, body) = daemon.get("/profile?format=folded&since=2s");
        let stacks = (status == 200).then(|| Stacks::parse(&String::from_utf8_lossy(&body)))?;
        (stacks.count(&["main", "outer", "inner", "spin"]) > 0).then_some(())
    });
    daemon.assert_peak_below(48);
}

#[test]
fn caches_are_evicted_and_filled_again() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 -pthread $W/growth/crowd.c -o crowd; gcc -O2 $W/chain.c -o chain
        javac --release 8 -nowarn -d . $W/growth/Busy.java");
    let script = "./chain 100 & java-21 Busy 100 & sed -u /end/q | ./crowd threads; echo ready; wait";
    let mut target = Target::start(&scratch, script);
    let daemon = Metered::start(&scratch, &target, "--memory 64MiB");
    let await_names = || {
        eventually("whole stacks", || {
            let (status, body) = daemon.get("/profile?format=folded&since=1s");
            let stacks = (status == 200).then(|| Stacks::parse(&String::from_utf8_lossy(&body)))?;
            let is_whole = stacks.count(&["chain", "_start", "main", "outer", "inner", "spin"]) > 20
                && stacks.count(&["chain", "[incomplete*"]) == 0;
            (is_whole && stacks.count(&["java.lang.Thread.run", "Busy.work"]) > 0).then_some(())
        })
    };
    await_names();
    let before = daemon.shed("caches");
    eventually("caches to be evicted", || {
        command(&mut target, 250);
        (daemon.shed("caches") > before).then_some(())
    });
    command(&mut target, "end");
    // A query reaches back for up to two seconds.
    std::thread::sleep(std::time::Duration::from_secs(2));
    await_names();
}

#[test]
fn metrics_agree_with_the_kernel() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 -g $W/chain.c -o chain");
    let target = Target::start(&scratch, "exec ./chain 60");
    let daemon = Metered::start(&scratch, &target, "--memory 100MiB");
    daemon.folded("seconds=1");
    assert_eq!(daemon.metric_value("profiler_memory_limit_bytes"), (100 * MIB) as f64);
    assert_within(daemon.metric_value("profiler_memory_used_bytes"), daemon.memory() as f64, 0.08);
    for part in ["kernel", "files", "symbols", "unwinding", "other"] {
        assert!(daemon.metric_value(&format!("profiler_memory_bytes{{part=\"{part}\"}}")) > 0.0, "{part}");
    }
}

#[test]
fn maps_that_time_waits_count_while_they_are_loaded() {
    let scratch = Scratch::new();
    let target = Target::start(&scratch, "read end");
    let daemon = Metered::start(&scratch, &target, "");
    let kernel = || daemon.metric_value("profiler_memory_bytes{part=\"kernel\"}");
    let above = kernel() + MIB as f64;
    std::thread::scope(|scope| {
        let request = scope.spawn(|| daemon.get("/profile?type=wall&seconds=2").0);
        eventually("the maps to count", || (kernel() > above).then_some(()));
        assert_eq!(request.join().unwrap(), 200);
    });
    eventually("the maps to go", || (kernel() < above).then_some(()));
}
