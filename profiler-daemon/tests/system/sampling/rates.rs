//! Without a token, a user's clocks cost other users little, and never keep root from one.

use super::await_recordings;
use crate::support::dialogue::WatchedSplit;
use crate::support::{Target, eventually};

const ALICE: u32 = 60_001;

/// A command with which `user` asks for a live profile, and prints the status.
fn request(split: &WatchedSplit, user: u32, seconds: f64, hertz: u32) -> String {
    format!(
        "exec setpriv --reuid {user} --regid {user} --clear-groups curl -qs --noproxy '*' -o /dev/null \
         -w '%{{http_code}}' 'http://{}/profile?seconds={seconds}&frequency={hertz}'",
        split.daemon.address
    )
}

#[test]
fn ordinary_users_clock_takes_no_samples_of_other_users() {
    let mut split = WatchedSplit::start(0, &["--frequency", "19"]);
    let _client = Target::start(&split.scratch, &request(&split, ALICE, 100.0, 997));
    await_recordings(&split.daemon, 1);
    split.target.ask("1");
    let in_history = split.daemon.folded("").count(&["split"]) as f64;
    let taken = split.daemon.metric_value(r#"profiler_samples_total{end="root"}"#);
    assert!(
        in_history > 0.0 && taken <= in_history + 1.0,
        "{taken} samples, of which history has {in_history}"
    );
}

#[test]
fn ordinary_users_have_a_kilohertz_each_and_leave_root_a_rate() {
    let split = WatchedSplit::start(0, &[]);
    let status = |user, hertz| split.scratch.sh(&request(&split, user, 0.1, hertz));
    let hold = |user, hertz| Target::start(&split.scratch, &request(&split, user, 100.0, hertz));
    assert_eq!([1001, 1000].map(|hertz| status(ALICE, hertz)), ["400", "200"]);

    let _first = hold(ALICE, 600);
    await_recordings(&split.daemon, 1);
    assert_eq!([401, 600, 400].map(|hertz| status(ALICE, hertz)), ["429", "200", "200"]);

    let others = [hold(ALICE + 1, 601), hold(ALICE + 2, 602)];
    await_recordings(&split.daemon, 3);
    assert_eq!([603, 602].map(|hertz| status(ALICE + 3, hertz)), ["429", "200"]);
    assert_eq!(status(0, 9973), "200");
    drop(others);
    eventually("a free rate", || (status(ALICE + 3, 603) == "200").then_some(()));
}
