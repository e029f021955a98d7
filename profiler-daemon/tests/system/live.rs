//! Requests for the time to come, and the daemon's own health.

use std::thread;

use rustix::process::Signal;

use crate::support::dialogue::{AT_TEST_RATE, WatchedSplit};
use crate::support::replies::{assert_within, figure_before};
use crate::support::{Daemon, Target, eventually};

fn wait_for_recordings(daemon: &Daemon, count: f64) {
    eventually("the recordings", || (daemon.metric_value("profiler_recordings") == count).then_some(()));
}

/// SIGTERM ends the requests, so each covers the same CPU time however long that takes.
#[test]
fn overlapping_requests_keep_their_rates_and_are_answered_at_sigterm() {
    let WatchedSplit { mut daemon, mut target, pid, .. } = WatchedSplit::start(0, &AT_TEST_RATE);
    thread::scope(|scope| {
        let daemon = &daemon;
        let requests = [499, 997, 1999, 1999, 4999].map(|rate| {
            let path = format!("/profile?pid={pid}&seconds=100&frequency={rate}&format=text");
            (f64::from(rate), scope.spawn(move || daemon.text(&path)))
        });
        wait_for_recordings(daemon, 5.0);
        target.ask("1");
        let history = daemon.text("/profile?format=text");
        daemon.send_signal(Signal::TERM);

        let replies = requests.map(|(rate, request)| (rate, request.join().unwrap()));
        for (rate, text) in replies.into_iter().chain([(997.0, history)]) {
            assert_within(figure_before(&text, "taken"), rate, 0.15);
            assert_within(figure_before(&text, "s sampled"), 1.0, 0.15);
            assert_within(figure_before(&text, "s by the kernel"), 1.0, 0.03);
        }
    });
    assert_eq!(daemon.child.wait().unwrap().code(), Some(0));
}

#[test]
fn rates_are_limited_and_come_free_when_their_clients_leave() {
    let split = WatchedSplit::start(0, &["--max-frequency", "500"]);
    let status = |rate: u32| split.daemon.get(&format!("/profile?seconds=0.1&frequency={rate}")).0;
    assert_eq!(status(501), 400);

    let clients = [101, 102, 103, 104].map(|rate| {
        let url = format!("http://{}/profile?seconds=100&frequency={rate}", split.daemon.address);
        Target::start(&split.scratch, &format!("exec curl -s --noproxy '*' '{url}'"))
    });
    wait_for_recordings(&split.daemon, 4.0);
    assert_eq!([105, 104, 97].map(status), [429, 200, 200]);
    drop(clients);
    eventually("a free rate", || (status(105) == 200).then_some(()));
    wait_for_recordings(&split.daemon, 0.0);
}

#[test]
fn health_and_metrics_count_samples_and_name_no_process() {
    let mut split = WatchedSplit::start(0, &AT_TEST_RATE);
    split.target.ask("0.3");
    let samples = split.daemon.folded("").count(&[]) as f64;
    assert_within(split.daemon.metric_value(r#"profiler_samples_total{end="root"}"#), samples, 0.02);
    assert_eq!(split.daemon.metric_value("profiler_samples_lost_total"), 0.0);
    assert_eq!(split.daemon.metric_value("profiler_processes"), 1.0);
    for path in ["/healthz", "/readyz", "/metrics"] {
        assert!(!split.daemon.text(path).contains("split"), "{path}");
    }
}
