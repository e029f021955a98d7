//! Every process of the scope is sampled fairly, and at the right time.

use jiff::Timestamp;

use super::scratch_with;
use crate::support::replies::{assert_within, figure_before};
use crate::support::{HERTZ, Scratch};

#[test]
fn work_that_repeats_at_the_sampling_rate_keeps_its_shares() {
    let stacks = scratch_with("in_step").record(&format!("./in_step {HERTZ} 2.5"));
    stacks.assert_time(&["main"], 2.5);
    for function in ["first", "second", "third", "fourth"] {
        assert!((stacks.share(&["main", function]) - 0.25).abs() < 0.05, "{function} in:\n{stacks}");
    }
}

#[test]
fn time_namespace_changes_neither_samples_nor_dates() {
    let scratch = Scratch::with_workloads(&["chain"]);
    for offsets in ["--monotonic 1000", "--monotonic 1000 --boottime 5000", "--monotonic=-5 --boottime=-9"] {
        let before = Timestamp::now();
        let text = scratch.sh(&format!("unshare --time --fork {offsets} $PROFILER record -- ./chain 0.3"));
        assert_within(figure_before(&text, "s sampled"), 0.3, 0.15);
        let from = text.split_once("Range").and_then(|(_, rest)| rest.split_whitespace().next()).unwrap();
        assert!((before..Timestamp::now()).contains(&from.parse().unwrap()), "{offsets}: {text}");
        assert!(!text.contains("not running"), "{text}");
    }
}

#[test]
fn child_after_17_000_others_is_sampled() {
    scratch_with("crowd").record("./crowd 17000 ./chain 0.5").assert_time(&["chain"], 0.5);
}

#[test]
fn rare_failure_in_bpf_reaches_the_log_once() {
    let scratch = scratch_with("false_signal_stack");
    let log = |program: &str| scratch.sh(&format!("$PROFILER record -o out.folded -- {program} 2>&1"));
    let (troubled, plain) = (log("./false_signal_stack"), log("./chain 1.5"));
    let counts = [&troubled, &plain].map(|log| log.matches("no signal frame is there").count());
    assert_eq!(counts, [1, 0], "{troubled}{plain}");
}
