//! Signals that reach the profiler while the kernel verifies its programs.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Daemon, Scratch, Stacks, Target, require_root};

const SPINNING: &[&str] = &["chain", "main", "outer", "inner", "spin"];

/// Stops and resumes a process for a second, too often for the verifier to finish in between.
fn pester(pid: Pid) {
    for _ in 0..500 {
        kill_process(pid, Signal::STOP).expect("a child");
        sleep(Duration::from_millis(1));
        kill_process(pid, Signal::CONT).expect("a child");
        sleep(Duration::from_millis(1));
    }
}

#[test]
fn start_outlasts_them() {
    require_root();
    let scratch = Scratch::with_workloads(&["chain"]);
    let mut recorder = Target::start(&scratch, "exec $PROFILER record --output out.folded -- ./chain 0.5");
    pester(Pid::from_child(&recorder.0));
    assert!(recorder.0.wait().unwrap().success());
    let stacks = Stacks::parse(&scratch.sh("cat out.folded"));
    assert!(stacks.count(SPINNING) > 10, "{stacks}");
}

#[test]
fn request_that_loads_programs_outlasts_them() {
    let scratch = Scratch::with_workloads(&["chain"]);
    let target = Target::start(&scratch, "exec ./chain 60");
    let daemon = Daemon::for_pid(target.pid(), &[]);
    let pid = Pid::from_child(&daemon.child);
    let wall = std::thread::scope(|scope| {
        scope.spawn(|| pester(pid));
        daemon.folded("type=wall&seconds=1")
    });
    assert!(wall.count(SPINNING) > 10, "{wall}");
}
