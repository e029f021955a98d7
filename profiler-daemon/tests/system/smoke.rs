//! The shortest way through each command.

use crate::support::{Daemon, Scratch, Target};

#[test]
fn record_gives_whole_stacks_without_frame_pointers() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 -fomit-frame-pointer $W/chain.c -o chain");
    scratch.record("./chain 0.4").assert_time(&["chain", "_start", "main", "outer", "inner", "spin"], 0.4);
}

#[test]
fn daemon_has_the_stacks_of_a_process_that_was_there_before_it() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 -fomit-frame-pointer $W/chain.c -o chain");
    let target = Target::start(&scratch, "exec ./chain 600");
    let daemon = Daemon::for_pid(target.pid(), &[]);
    let stacks = daemon.folded(&format!("pid={}&seconds=1", target.pid()));
    assert!(stacks.share(&["chain", "_start", "main", "outer", "inner", "spin"]) > 0.99, "{stacks}");
}
