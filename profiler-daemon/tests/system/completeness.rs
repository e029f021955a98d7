//! A profile owns up to what it lacks.

use std::process::Command;

use rustix::process::Signal;

use crate::support::dialogue::{AT_TEST_RATE, WatchedSplit};
use crate::support::replies::{assert_within, figure_before, pprof_comments};
use crate::support::{Daemon, PROGRAM, Scratch, Target};

/// The figure before `words` in the text format's header, which pprof's comments must repeat.
fn stated(split: &WatchedSplit, words: &str) -> f64 {
    let in_text = figure_before(&split.daemon.text("/profile?format=text&since=1h"), words);
    assert_eq!(figure_before(&pprof_comments(&split.daemon.get("/profile?since=1h").1), words), in_text);
    in_text
}

fn over_grpc(split: &WatchedSplit) -> serde_json::Value {
    split.daemon.grpc_reply("profiler.v1.ProfilerService/GetProfile", r#"{"since": "1h"}"#)["completeness"]
        .take()
}

/// Protobuf's JSON has 64-bit numbers and durations as strings.
fn number(value: &serde_json::Value) -> f64 {
    value.as_str().expect("a string").trim_end_matches('s').parse().expect("a number")
}

/// Lets the target run for `seconds` while nothing drains the ring.
fn run_with_daemon_stopped(split: &mut WatchedSplit, seconds: &str) {
    split.daemon.send_signal(Signal::STOP);
    split.target.ask(seconds);
    split.daemon.send_signal(Signal::CONT);
}

#[test]
fn stacks_beyond_the_copy_are_marked_and_counted() {
    let mut split = WatchedSplit::start(2048, &["--frequency", "199"]);
    split.target.ask("0.4");
    let stacks = split.daemon.folded("");
    assert!(stacks.share(&["split", "[incomplete: stack copy ended]", "main", "spin"]) > 0.9, "{stacks}");

    let cut = stated(&split, "stack copy ended");
    assert!(cut > 0.9 * stated(&split, "taken"));
    let counts = over_grpc(&split);
    assert_eq!(counts["stacksCut"][0]["reason"], "stack copy ended");
    assert_eq!(number(&counts["stacksCut"][0]["samples"]), cut);
    assert_eq!(split.daemon.metric_value(r#"profiler_samples_total{end="stack copy ended"}"#), cut);
    assert_within(number(&counts["kernelCpu"]), 0.4, 0.05);
}

#[test]
fn thinned_samples_carry_the_weight_of_the_others() {
    let mut split = WatchedSplit::start(8, &AT_TEST_RATE);
    run_with_daemon_stopped(&mut split, "1");
    assert!(stated(&split, "taken") < 750.0);
    assert_eq!(stated(&split, "lost"), 0.0);
    assert_within(stated(&split, "s sampled"), 1.0, 0.25);
    assert!(split.daemon.metric_value("profiler_samples_thinned_total") > 200.0);
}

#[test]
fn lowered_rate_is_stated_in_the_profile_and_the_log_and_keeps_the_shares() {
    let scratch = Scratch::with_workloads(&["split"]);
    // At this rate, so long a stack is always more than a clock may copy.
    let mut target = Target::start(&scratch, "exec ./split 200");
    target.ask("0");
    let (log, pid) = (tempfile::NamedTempFile::new().unwrap(), target.pid());
    let mut command = Command::new(PROGRAM);
    command.args(["--pid", &pid.to_string(), "--frequency", "2999"]).stderr(log.reopen().unwrap());
    let mut split = WatchedSplit { daemon: Daemon::start(&mut command), target, pid, scratch };
    split.target.ask("0.8");

    let skipped = stated(&split, "skipped under load (rate lowered to");
    assert!(skipped > 0.8 * stated(&split, "taken"));
    assert_eq!(number(&over_grpc(&split)["samplesThinned"]), skipped);
    assert_eq!(split.daemon.metric_value("profiler_samples_thinned_total"), skipped);
    let log = std::fs::read_to_string(log.path()).unwrap();
    assert_eq!(log.matches("the sampling rate is lowered under load").count(), 1, "{log}");
    let stacks = split.daemon.folded("since=1h");
    let [heavy, light] = ["heavy", "light"].map(|name| stacks.share(&[name, "spin"]));
    assert_within(heavy / (heavy + light), 0.7, 0.15);
}

#[test]
fn long_stacks_that_find_no_room_keep_their_time_under_a_marker() {
    let mut split = WatchedSplit::start(200, &AT_TEST_RATE);
    run_with_daemon_stopped(&mut split, "1.5");
    assert_eq!(stated(&split, "lost"), 0.0);
    assert!(split.daemon.folded("").share(&["split", "[incomplete: overload]", "spin"]) > 0.5);
    assert_within(stated(&split, "s sampled"), 1.5, 0.5);
}

#[test]
fn samples_that_find_the_ring_full_are_counted_and_sampling_recovers() {
    let mut split = WatchedSplit::start(16, &["--frequency", "9973"]);
    run_with_daemon_stopped(&mut split, "1.5");
    let lost = stated(&split, "lost");
    assert_within(lost / 9973.0 + stated(&split, "s sampled"), 1.5, 0.25);
    assert_eq!(number(&over_grpc(&split)["samplesLost"]), lost);
    assert_eq!(split.daemon.metric_value("profiler_samples_lost_total"), lost);
    assert!(stated(&split, "s sampled") < 1.0);
    assert_within(stated(&split, "s by the kernel"), 1.5, 0.05);

    let whole = |split: &WatchedSplit| split.daemon.folded("since=1h").count(&["_start", "main", "spin"]);
    let before = whole(&split);
    split.target.ask("0.3");
    assert!(whole(&split) > before + 100);
}

#[test]
fn frames_of_a_stripped_program_count_as_unnamed() {
    let scratch = Scratch::with_workloads(&["chain"]);
    let text = scratch.sh("objcopy --strip-all chain; $PROFILER record -- ./chain 0.3");
    let unnamed = figure_before(text.split_once("Frames").unwrap().1, " of ");
    // _start, main, outer, inner and spin.
    assert_within(unnamed, 5.0 * figure_before(&text, "taken"), 0.1);
}
