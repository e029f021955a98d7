//! Has a target work in rounds, until there are enough samples to judge.

use crate::native::expect::{chosen, has, is_whole, with};
use crate::support::{Daemon, Stacks, Target};

/// Has `target` work until, for each pair, many stacks have the part and nine in ten of those are whole.
/// Every whole one must have the pattern. A thread's first samples may be cut, for longer on a busy machine.
#[track_caller]
pub fn tour(target: &mut Target, daemon: &Daemon, expected: &[(&str, &str)]) -> Stacks {
    let mut rounds = 0;
    loop {
        target.ask("");
        rounds += 1;
        let stacks = daemon.folded("since=10m");
        let mut is_enough = true;
        for (part, pattern) in expected {
            let found = with(&stacks, part);
            let wrong = chosen(&found, |stack| is_whole(stack) && !has(stack, pattern));
            assert!(wrong.0.is_empty(), "these have {part}, but not {pattern}:\n{wrong}");
            let cut = chosen(&found, |stack| !is_whole(stack));
            let (all, lost) = (found.count(&[]), cut.count(&[]));
            is_enough &= all >= 10 && lost * 10 <= all;
            assert!(is_enough || rounds < 20, "{lost} of {all} stacks with {part} are cut:\n{cut}\n{stacks}");
        }
        if is_enough {
            return stacks;
        }
    }
}
