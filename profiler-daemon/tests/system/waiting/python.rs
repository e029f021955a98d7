//! The Python frames of threads that wait.

use super::{covering, started};
use crate::support::dialogue::AT_TEST_RATE;
use crate::support::{Daemon, HERTZ, Scratch, Stacks};

/// Only a thread snapshot can find the idlers. The naps and knocks are too short for one, and take turns.
#[test]
fn long_and_short_waits_have_their_python_frames() {
    let scratch = Scratch::new();
    let nap = [&["<module>"][..], &["descend"; 40], &["nap", "time_sleep*"]].concat();
    for python in ["python-3.9", "python-3.14"] {
        let mut target = started(&scratch, &format!("{python} $W/waiting/waits.py"));
        let daemon = Daemon::for_pid(target.pid(), &AT_TEST_RATE);
        let requests = ["type=wall&format=folded", "type=offcpu&format=folded"];
        let (replies, _) = covering(&daemon, requests, || target.ask("1"));
        for stacks in replies.map(|folded| Stacks::parse(&folded)) {
            let blocked = |chain: &[&str]| stacks.count(&[chain, &["[blocked]"][..]].concat()) as f64 / HERTZ;
            for idler in [&["sleeper", "time_sleep*"][..], &["locker"], &["reader", "vfs_read_[k]"]] {
                assert!(blocked(idler) > 0.4, "{python} lacks {idler:?}:\n{stacks}");
            }
            for brief in [&nap[..], &["<module>", "knock"], &["rival"]] {
                assert!(blocked(brief) > 0.05, "{python} lacks {brief:?}:\n{stacks}");
            }
            assert_eq!(stacks.count(&["knock", "time_sleep*"]), 0, "{stacks}");
            assert_eq!(stacks.count(&["descend", "knock"]), 0, "{stacks}");
            assert!(blocked(&["[Python frames left out]"]) < 0.02, "{stacks}");
        }
    }
}
