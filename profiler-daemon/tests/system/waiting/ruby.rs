//! The Ruby frames of threads that wait.

use super::{covering, started};
use crate::support::dialogue::AT_TEST_RATE;
use crate::support::{Daemon, HERTZ, Scratch, Stacks};

/// Only a snapshot of the threads can find the idlers. The naps and knocks are too short for one, and take turns.
#[test]
fn long_and_short_waits_have_their_ruby_frames() {
    let scratch = Scratch::new();
    let nap = [&["<main>"][..], &["Object#descend"; 40], &["Object#nap", "Kernel#sleep"]].concat();
    for ruby in ["/usr/bin/ruby", "ruby-4.0 --yjit"] {
        let mut target = started(&scratch, &format!("{ruby} $W/ruby/waits.rb"));
        let daemon = Daemon::for_pid(target.pid(), &AT_TEST_RATE);
        let ([folded], _) = covering(&daemon, ["type=wall&format=folded"], || target.ask("1"));
        let stacks = Stacks::parse(&folded);
        let blocked = |chain: &[&str]| stacks.count(&[chain, &["[blocked]"][..]].concat()) as f64 / HERTZ;
        for idler in [
            ["Object#sleeper", "Kernel#sleep"],
            ["Object#locker", "Thread::Mutex#lock"],
            ["Object#reader", "IO#read"],
        ] {
            assert!(blocked(&idler) > 0.4, "{ruby} lacks {idler:?}:\n{stacks}");
        }
        for brief in [&nap[..], &["<main>", "Object#knock", "IO.select"]] {
            assert!(blocked(brief) > 0.05, "{ruby} lacks {brief:?}:\n{stacks}");
        }
        assert_eq!(stacks.count(&["Object#descend", "Object#knock"]), 0, "{stacks}");
        assert!(
            blocked(&["[Ruby frames left out]"]) + blocked(&["[native frames left out]"]) < 0.02,
            "{stacks}"
        );
    }
}
