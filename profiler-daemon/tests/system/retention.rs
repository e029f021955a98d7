//! Neither a request nor a workload costs history, which uses the free budget before it drops any time.

use crate::growth::meter::Metered;
use crate::support::replies::{assert_within, figure_before};
use crate::support::{Scratch, Stacks, Target, eventually};

/// Builds `deep`, whose stacks have 201 frames of which no two share more than a few, and `chain`.
fn workloads() -> Scratch {
    let scratch = Scratch::with_workloads(&["chain"]);
    scratch.sh(r"sed 's/path >> 2/random()/; s/random(), 12/random(), 200/; s|../spin.h|spin.h|' $W/native/distinct.c > deep.c
        gcc -O2 -fno-ipa-icf -I$W deep.c -o deep");
    scratch
}

/// Has `target` spend 0.3 s in `chain`, then go on.
fn make_history(target: &mut Target, daemon: &Metered) -> u64 {
    target.ask("go");
    let samples = early_samples(daemon);
    assert!(samples > 15);
    samples
}

fn early_samples(daemon: &Metered) -> u64 {
    daemon.folded("comm=chain&since=1h").count(&["inner", "spin"])
}

#[test]
fn greedy_live_request_is_thinned_with_true_shares_and_costs_no_history() {
    let scratch = workloads();
    let mut target = Target::start(&scratch, "read go; ./chain 0.3; echo done; while true; do ./deep; done");
    let daemon = Metered::start(&scratch, &target, "--memory 80MiB");
    let before = make_history(&mut target, &daemon);

    let [text, folded] = std::thread::scope(|scope| {
        let ask = |format| daemon.text(&format!("/profile?seconds=10&frequency=4999&format={format}"));
        ["text", "folded"].map(|format| scope.spawn(move || ask(format))).map(|it| it.join().unwrap())
    });
    assert_eq!((early_samples(&daemon), daemon.shed("history")), (before, 0.0));
    assert!(figure_before(&text, "left out for lack of memory") > figure_before(&text, "taken"), "{text}");
    assert_within(figure_before(&text, "s sampled"), figure_before(&text, "s by the kernel"), 0.1);
    let stacks = Stacks::parse(&folded);
    assert!((stacks.share(&["main", "hot"]) - 0.2).abs() < 0.04, "{}", stacks.share(&["main", "hot"]));
    daemon.assert_peak_below(80);
}

#[test]
fn storm_of_forks_costs_no_history_and_its_list_is_shortened() {
    let scratch = workloads();
    std::fs::write(
        scratch.path("forks.c"),
        "#include <sys/wait.h>\n#include <unistd.h>\n\
         int main(void) { for (int n = 0; n < 24000; n++) { if (!fork()) _exit(0); wait(0); usleep(200); } }",
    )
    .unwrap();
    scratch.sh("gcc -O2 -static forks.c -o forks");
    let mut target = Target::start(&scratch, "read go; ./chain 0.3; echo done; ./forks; echo done; read end");
    let daemon = Metered::start(&scratch, &target, "--memory 64MiB");
    let before = make_history(&mut target, &daemon);
    target.hear();
    assert_eq!((early_samples(&daemon), daemon.shed("history")), (before, 0.0));
    assert!(daemon.process_rows("comm=forks").len() < 12_000);

    // What the scheduler charged to those that are not listed still counts.
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", target.pid())).unwrap();
    let ticks: f64 = stat.split(' ').skip(15).take(2).map(|field| field.parse::<f64>().unwrap()).sum();
    let text = daemon.text("/profile?format=text&since=1h");
    assert_within(figure_before(&text, "s by the kernel"), ticks / 100.0, 0.2);
    daemon.assert_peak_below(64);
}

#[test]
fn history_uses_the_free_budget_and_logs_its_first_drop() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O1 -DDEPTH=400 $W/growth/scattered.c -o scattered");
    let target = Target::start(&scratch, "exec ./scattered");
    let daemon = Metered::start(&scratch, &target, "--frequency 2999");
    let limit = daemon.metric_value("profiler_memory_limit_bytes");
    eventually("history to be cut", || (daemon.shed("history") >= 1.0).then_some(()));
    assert!(daemon.peak() as f64 > 0.66 * limit, "{}", daemon.memory_metrics());

    // A full history stays about full, and leaves room for the largest kind of request.
    let part = || daemon.metric_value(r#"profiler_memory_bytes{part="history"}"#);
    eventually("time to be dropped", || scratch.sh("cat log").contains("drops its").then_some(()));
    eventually("history to be cut again", || (daemon.shed("history") >= 12.0).then_some(()));
    eventually("history to fill again", || (part() > 0.32 * limit).then_some(()));
    // Merges now run about half of the time, so some of these meet one.
    (0..6).for_each(|_| drop(daemon.text("/profile?type=wall&seconds=0.2&format=text")));
    let log = scratch.sh("cat log");
    assert_eq!(log.matches("drops its oldest time").count(), 1, "{log}");
    daemon.assert_peak_below(limit as u64 >> 20);
}
