//! Wall-clock and off-CPU profiles, and throttling. Each target times itself, so a busy machine changes the
//! right answer and not the verdict.

mod python;
mod requests;
mod ruby;
mod shares;
mod throttling;

use std::thread;

use rustix::process::Signal;

use crate::support::{Daemon, Scratch, Target, eventually};

fn built() -> Scratch {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 -fomit-frame-pointer -pthread $W/waiting/shares.c -o shares");
    scratch
}

/// Starts `command`, and waits until its threads are there.
fn started(scratch: &Scratch, command: &str) -> Target {
    let mut target = Target::start(scratch, &format!("exec {command}"));
    target.ask("0");
    target
}

fn figures(line: &str) -> Vec<f64> {
    line.split_whitespace().map(|word| word.parse().expect("a number")).collect()
}

/// The replies to live `requests` that all cover `work`, and what that gave. It ends the daemon.
fn covering<const N: usize, T>(
    daemon: &Daemon,
    requests: [&str; N],
    work: impl FnOnce() -> T,
) -> ([String; N], T) {
    thread::scope(|scope| {
        let replies =
            requests.map(|it| scope.spawn(move || daemon.text(&format!("/profile?seconds=100&{it}"))));
        eventually("the recordings", || {
            (daemon.metric_value("profiler_recordings") == N as f64).then_some(())
        });
        let outcome = work();
        // Everything is named by the time that a query has all samples.
        daemon.text("/processes");
        daemon.send_signal(Signal::TERM);
        (replies.map(|reply| reply.join().expect("a reply")), outcome)
    })
}

/// The seconds that a profile in text covers.
fn elapsed(text: &str) -> f64 {
    let range = text.lines().find(|line| line.contains("Range")).and_then(|line| line.split_once('('));
    range.and_then(|(_, rest)| rest.strip_suffix(" s)")?.parse().ok()).expect("a range")
}
