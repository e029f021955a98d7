//! `doctor` tells the truth about the host and about a process.

use std::process::Command;

use crate::support::dialogue::AT_TEST_RATE;
use crate::support::{Daemon, PROGRAM, Scratch, Target, require_root};

#[test]
fn stripped_program_is_told_from_one_with_lines() {
    require_root();
    let scratch = Scratch::new();
    for (flag, verdict, advice) in [("-g", "ok", "names, lines"), ("-s", "warn", "install its debug package")]
    {
        scratch.sh(&format!("gcc -O2 {flag} $W/split.c -o split"));
        let mut target = Target::start(&scratch, "exec ./split");
        target.ask("0");
        let report = scratch.sh(&format!("$PROFILER doctor --pid {}", target.pid()));
        let line = report.lines().find(|line| line.contains("/split ")).expect(&report);
        assert!(line.trim_start().starts_with(verdict) && line.contains(advice), "{report}");
        assert!(report.contains("the BPF programs load") && !report.contains("FAIL"), "{report}");
    }
}

#[test]
fn counters_are_reported_as_the_kernel_grants_them() {
    require_root();
    let mut cycles = perf_event_open_sys::bindings::perf_event_attr::default();
    cycles.size = size_of_val(&cycles) as u32;
    // SAFETY: the attributes are valid, and count this thread's cycles. A descriptor is closed once.
    let has_counters = unsafe {
        let descriptor = perf_event_open_sys::perf_event_open(&raw mut cycles, 0, -1, -1, 0);
        descriptor >= 0 && libc::close(descriptor) == 0
    };
    let report = Scratch::new().sh("$PROFILER doctor");
    assert_eq!(report.contains("has hardware counters"), has_counters, "{report}");
    assert!(report.contains("hardware counters") && report.contains("Intel PT"), "{report}");
}

#[test]
fn capabilities_of_a_user_namespace_are_not_counted() {
    require_root();
    let report = Scratch::new().sh("! unshare --map-root-user $PROFILER doctor");
    assert!(report.contains("FAIL  cannot load BPF programs in a user namespace"), "{report}");
    assert!(!report.contains("ok    CAP_") && !report.contains("run as root"), "{report}");
}

#[test]
fn capabilities_that_it_lists_are_enough_for_another_user() {
    require_root();
    let scratch = Scratch::with_workloads(&["split"]);
    let output =
        scratch.shell("setpriv --bounding-set -all --inh-caps -all $PROFILER doctor").output().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.code() == Some(1) && report.contains("FAIL  CAP_BPF"), "{report}");
    let missing = report.lines().filter_map(|line| line.split_once(" is missing")?.0.split_once("CAP_"));
    let list = missing.map(|(_, name)| format!("+{}", name.to_lowercase())).collect::<Vec<_>>().join(",");

    let mut target = Target::start(&scratch, "exec ./split");
    target.ask("0");
    scratch.sh("rm split");
    let mut command = Command::new("setpriv");
    command.args([
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
        "--inh-caps",
        &list,
        "--ambient-caps",
        &list,
    ]);
    let daemon =
        Daemon::start(command.args([PROGRAM, "--pid", &target.pid().to_string()]).args(AT_TEST_RATE));
    target.ask("0.4");
    daemon.folded("").assert_time(&["split", "_start", "main", "spin"], 0.4);
    // Each answer takes two system calls, and little else.
    (0..20_000).for_each(|_| _ = target.ask("0"));
    let stacks = daemon.folded("");
    assert!(stacks.count(&["main", "do_syscall_64_[k]"]) > 0, "{stacks}");
}
