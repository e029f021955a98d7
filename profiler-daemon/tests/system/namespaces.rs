//! Pids are numbered as the daemon's own pid namespace has them.

use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::support::dialogue::AT_TEST_RATE;
use crate::support::{Daemon, PROGRAM, Scratch, Target};

const NEW_NAMESPACE: &str = "exec unshare --pid --fork --kill-child --mount-proc";

/// A daemon inside the namespace of `target`, for its process 1. It ends with the namespace.
fn daemon_inside(target: &Target) -> Daemon {
    let mut command = Command::new("nsenter");
    command.args(["--target", &target.only_child().to_string(), "--pid", "--mount"]);
    Daemon::start(command.args([PROGRAM, "serve", "--pid", "1"]).args(AT_TEST_RATE))
}

#[test]
fn target_in_a_nested_namespace_has_its_outer_pid() {
    let scratch = Scratch::with_workloads(&["split"]);
    let mut target = Target::start(&scratch, &format!("{NEW_NAMESPACE} ./split"));
    assert_eq!(target.ask("0"), "1");
    let daemon = Daemon::for_pid(target.pid(), &AT_TEST_RATE);
    target.ask("0.4");
    daemon.folded(&format!("pid={}", target.only_child())).assert_time(&["split", "main", "spin"], 0.4);
    assert_eq!(daemon.get("/profile?pid=1").0, 404);
}

#[test]
fn daemon_in_a_namespace_uses_its_numbers_for_deeper_ones_too() {
    let scratch = Scratch::with_workloads(&["split"]);
    let script = format!("{NEW_NAMESPACE} sh -c 'echo; read go; {NEW_NAMESPACE} ./split'");
    let mut target = Target::start(&scratch, &script);
    target.hear();
    let daemon = daemon_inside(&target);
    target.tell("go");
    assert_eq!(target.ask("0.4"), "1");

    let pid = daemon.process_rows("comm=split")[0]["pid"].as_u64().unwrap();
    assert!((2..100).contains(&pid), "{pid} is no number of a new namespace");
    daemon.folded(&format!("pid={pid}")).assert_time(&["split", "_start", "main", "spin"], 0.4);
    assert_eq!(daemon.folded("pid=1").count(&["spin"]), 0);
}

#[test]
fn reused_pid_means_the_newest_process_in_range() {
    let scratch = Scratch::with_workloads(&["chain"]);
    scratch.sh("cp chain first; gcc -O2 -Douter=other $W/chain.c -o second");
    let each = "echo 499 >/proc/sys/kernel/ns_last_pid; ./$name 0.3; echo";
    let script = format!("{NEW_NAMESPACE} sh -ec 'echo; while read name; do {each}; done'");
    let mut target = Target::start(&scratch, &script);
    target.hear();
    let daemon = daemon_inside(&target);
    target.ask("first");
    let between = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() + 1;
    std::thread::sleep(std::time::Duration::from_millis(5));
    target.ask("second");

    let newest = daemon.folded("pid=500");
    newest.assert_time(&["second", "main", "other", "spin"], 0.3);
    assert_eq!(newest.count(&["first"]) + newest.count(&["outer"]), 0, "{newest}");
    let earlier = daemon.folded(&format!("pid=500&until={between}"));
    earlier.assert_time(&["first", "main", "outer", "spin"], 0.3);
    assert_eq!(earlier.count(&["second"]), 0, "{earlier}");
    assert_eq!(daemon.process_rows("").iter().filter(|row| row["pid"] == 500).count(), 2);
}
