//! Targets that change or end at any moment, also while the daemon cannot watch.

use rustix::process::Signal;

use super::descriptors;
use crate::support::dialogue::AT_TEST_RATE;
use crate::support::replies::assert_within;
use crate::support::{Daemon, Scratch, Stacks, Target, eventually, is_named};

/// The workload `restless` with `a.so` loaded, and a daemon that has read its mappings.
fn start(flags: &[&str]) -> (Scratch, Target, Daemon) {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 -pthread $W/faults/restless.c -o restless -ldl; gcc -O2 $W/chain.c -o successor
                for name in a b; do gcc -O2 -shared -fPIC -DNAME=in_$name $W/native/plugin.c -o $name.so; done");
    let mut target = Target::start(&scratch, "exec ./restless");
    target.ask("a 0");
    let daemon = Daemon::for_pid(target.pid(), flags);
    daemon.folded(&format!("pid={}", target.pid()));
    (scratch, target, daemon)
}

/// Each of the workload's functions has only these callers, apart from the mark of a cut.
#[track_caller]
fn assert_possible(stacks: &Stacks) {
    let callers: [(&str, &[&str]); 10] = [
        ("in_a", &["run"]),
        ("in_b", &["run"]),
        ("run", &["via_a", "via_b"]),
        ("run (a.so)", &["via_a"]),
        ("run (b.so)", &["via_b"]),
        ("via_a", &["main", "alternate", "deep"]),
        ("via_b", &["main", "alternate", "deep"]),
        ("outer", &["main"]),
        ("inner", &["outer"]),
        ("spin", &["in_a", "in_b", "inner"]),
    ];
    let is_impossible = |edge: &[String]| {
        let mut rules = callers.iter().filter(|(callee, _)| is_named(&edge[1], callee));
        !edge[0].starts_with("[incomplete")
            && rules.any(|(_, all)| !all.iter().any(|caller| is_named(&edge[0], caller)))
    };
    let wrong = stacks.0.iter().filter(|(stack, _)| stack.windows(2).any(is_impossible));
    let wrong = Stacks(wrong.cloned().collect());
    assert!(wrong.0.is_empty(), "{wrong}");
    for chain in [["via_a", "in_b"], ["via_b", "in_a"], ["restless", "inner"]] {
        assert_eq!(stacks.count(&chain), 0, "{chain:?} in:\n{stacks}");
    }
}

fn open_libraries(daemon: &Daemon) -> usize {
    descriptors(daemon).iter().filter(|path| path.ends_with("/b.so") || path.ends_with("/successor")).count()
}

#[test]
fn targets_that_exit_exec_or_unmap_at_any_moment_leave_no_wrong_stack_and_nothing_behind() {
    let (_scratch, mut target, daemon) = start(&AT_TEST_RATE);
    target.ask("churn 200");
    let stacks = daemon.folded("since=1h");
    assert!(open_libraries(&daemon) > 0);
    assert_possible(&stacks);
    for chain in [["alternate", "in_a"], ["alternate", "in_b"], ["successor", "inner"]] {
        assert!(stacks.count(&chain) > 20, "few of {chain:?} in:\n{stacks}");
    }
    assert_eq!(daemon.process_rows("").iter().filter(|row| row["alive"] == false).count(), 200);
    eventually("the ended to be forgotten", || {
        (daemon.metric_value("profiler_processes") == 1.0).then_some(())
    });
    eventually("their files to be closed", || (open_libraries(&daemon) == 0).then_some(()));
}

#[test]
fn lost_mappings_give_marks_and_not_wrong_names_and_are_counted() {
    let (_scratch, mut target, daemon) = start(&AT_TEST_RATE);
    let address = target.ask("a 0.2");
    daemon.folded("");
    daemon.send_signal(Signal::STOP);
    target.ask("b 0.1");
    target.ask("map 7000");
    // The buffer has the record of b.so. What is there at the end, as at the start, is a.so.
    for command in ["a 0.1", "b 0.1", "children 50", "a 0.1"] {
        assert_eq!(target.ask(command), address);
    }
    daemon.send_signal(Signal::CONT);
    let stacks = daemon.folded("since=1h");
    assert_possible(&stacks);
    assert_within(stacks.count(&["[incomplete: overload]"]) as f64, 500.0, 0.5);

    let whole = |stacks: &Stacks| stacks.count(&["_start", "main", "via_a", "run", "in_a", "spin"]);
    let recovered = eventually("whole stacks", || {
        target.ask("a 0.1");
        Some(daemon.folded("since=1h")).filter(|now| whole(now) > whole(&stacks) + 100)
    });
    assert_possible(&recovered);
    target.ask("map 1");
    eventually("the count", || (daemon.metric_value("profiler_events_lost_total") > 3000.0).then_some(()));
}

#[test]
fn tasks_whose_exits_found_the_ring_full_are_not_kept() {
    let (_scratch, mut target, daemon) = start(&["--frequency", "9973"]);
    target.ask("threads 200");
    let living = || {
        let rows: Vec<serde_json::Value> =
            serde_json::from_str(&daemon.text("/threads?comm=restless")).unwrap();
        rows.iter().filter(|row| row["alive"] == true).count()
    };
    assert_eq!(living(), 201);
    daemon.send_signal(Signal::STOP);
    target.ask("deep 1.5");
    target.ask("children 100");
    target.ask("release");
    daemon.send_signal(Signal::CONT);
    assert_possible(&daemon.folded("since=1h"));
    assert!(daemon.metric_value("profiler_events_lost_total") > 400.0);
    eventually("the threads' ends", || (living() == 1).then_some(()));
    let processes = || daemon.process_rows("").iter().filter(|row| row["alive"] == true).count();
    eventually("the children's ends", || (processes() == 1).then_some(()));
}
