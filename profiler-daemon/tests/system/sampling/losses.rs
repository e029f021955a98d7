//! A period without a sample counts as lost, at its own time and for its own clock.

use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use rustix::process::Signal;

use super::{await_recordings, scratch_with};
use crate::support::dialogue::{AT_TEST_RATE, WatchedSplit};
use crate::support::replies::{assert_within, figure_before};
use crate::support::{Daemon, HERTZ, Target};

/// The seconds that a text profile at `hertz` has as sampled or lost.
fn sampled_or_lost(text: &str, hertz: f64) -> f64 {
    figure_before(text, "s sampled") + figure_before(text, "lost") / hertz
}

/// Waits for the next whole second, where history's buckets meet, and returns it.
fn next_second() -> u64 {
    let now = UNIX_EPOCH.elapsed().expect("a time after 1970");
    thread::sleep(Duration::from_secs(now.as_secs() + 1) - now);
    now.as_secs() + 1
}

#[test]
fn losses_and_the_kernels_count_keep_their_time_and_their_clock_through_a_stall() {
    let WatchedSplit { daemon, mut target, .. } = WatchedSplit::start(16, &AT_TEST_RATE);
    thread::scope(|scope| {
        let live = scope.spawn(|| daemon.text("/profile?seconds=100&frequency=9973&format=text"));
        await_recordings(&daemon, 1);
        daemon.send_signal(Signal::STOP);
        // The ring fills in the first. Each later one has whole seconds to itself, and the last is followed by none.
        target.ask("2");
        let mut phases = Vec::new();
        for seconds in [0.8, 0.0, 0.4, 0.0] {
            let from = next_second();
            thread::sleep(Duration::from_millis(110));
            target.ask(&seconds.to_string());
            phases.push((from, seconds));
        }
        phases.push((next_second(), 0.0));
        daemon.send_signal(Signal::CONT);

        // A busy second alone is all missing, so it is asked for with the idle one that follows.
        for (first, end) in [(0, 2), (1, 2), (2, 4), (3, 4)] {
            let [(from, seconds), (until, _)] = [phases[first], phases[end]];
            let text = daemon.text(&format!("/profile?format=text&from={from}&until={until}"));
            let found = [sampled_or_lost(&text, HERTZ), figure_before(&text, "s by the kernel")];
            assert!(found.iter().all(|found| (found - seconds).abs() < 0.15), "not {seconds} s:\n{text}");
            assert_eq!(figure_before(&text, "taken"), 0.0, "{text}");
        }
        daemon.send_signal(Signal::TERM);
        assert_within(sampled_or_lost(&live.join().unwrap(), 9973.0), 3.2, 0.1);
    });
}

#[test]
fn periods_that_the_kernel_skips_in_bpf_calls_are_lost_to_the_scope_of_the_caller_alone() {
    let scratch = scratch_with("map_updates");
    let mut caller = Target::start(&scratch, "exec ./map_updates");
    let bystander = Target::start(&scratch, "exec ./split");
    caller.ask("0");
    let [own, other] = [&caller, &bystander].map(|target| Daemon::for_pid(target.pid(), &AT_TEST_RATE));
    caller.ask("1.5");
    let text = own.text("/profile?format=text");
    assert!(figure_before(&text, "s sampled") < 1.35, "this kernel skips too little:\n{text}");
    assert_within(sampled_or_lost(&text, HERTZ), 1.5, 0.08);
    assert_eq!(figure_before(&other.text("/profile?format=text"), "lost"), 0.0);
}
