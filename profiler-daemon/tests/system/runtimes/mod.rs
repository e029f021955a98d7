//! Go programs, and JIT compilers that write a perf map.

mod go;
mod go_builds;
mod go_stacks;
mod node;
mod perf_map;

use crate::native::expect::{chosen, has, is_whole, with};
use crate::support::{Daemon, Stacks, Target};

/// Has `target` work until, for each pair, many stacks have the part and nine in ten of those are whole.
/// Every whole one must have the pattern. A thread's first samples may be cut, for longer on a busy machine.
#[track_caller]
fn tour(target: &mut Target, daemon: &Daemon, expected: &[(&str, &str)]) -> Stacks {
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

/// A script that runs `command` as pid 1, in a `/tmp` of its own that has a copy of `file`.
fn contained(file: &str, command: &str) -> String {
    format!(
        "exec unshare -pfm --mount-proc sh -ec 'mount -t tmpfs none /tmp; cp {file} /tmp; cd /tmp; exec {command}'"
    )
}
