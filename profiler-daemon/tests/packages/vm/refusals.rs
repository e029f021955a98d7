//! Hosts that refuse the daemon, and one that only its version would have refused.

use super::{Guest, step};

/// The kernel then says that it is 2.6, much as RHEL's says 5.14.
const OLD_NUMBER: &str = "setarch --uname-2.6";
const RECORD: &str = "./profiler-daemon record -o /run/a.folded -- true";

#[track_caller]
fn assert_refused(guest: &mut Guest, command: &str, words: &str) {
    let complaint = guest.try_sh(command).expect_err(command);
    assert!(complaint.contains(words), "{command}: {complaint}");
}

/// It leaves the kernel locked down, so nothing can be profiled after it.
pub fn check(guest: &mut Guest) {
    step("an old number, and no locked memory", || {
        // As when root's other processes have used up perf's allowance.
        guest.sh("echo 0 >/proc/sys/kernel/perf_event_mlock_kb");
        let limited = "prlimit --memlock=65536 setpriv --bounding-set -ipc_lock";
        let report =
            guest.try_sh(&format!("{limited} {OLD_NUMBER} ./profiler-daemon doctor")).expect_err("a refusal");
        for words in [
            "ok    Linux 2.6.",
            "a trial read took no lock",
            "64 KiB on locked memory, so grant CAP_IPC_LOCK",
        ] {
            assert!(report.contains(words), "{report}");
        }
    });
    step("a trial that cannot tell", || {
        let kprobes = "/sys/kernel/debug/kprobes/enabled";
        guest.sh(&format!("test -e {kprobes} || mount -t debugfs none /sys/kernel/debug; echo 0 >{kprobes}"));
        assert_refused(guest, &format!("{OLD_NUMBER} {RECORD}"), "(its kprobes do not fire)");
    });
    step("lockdown", || {
        guest.sh("echo confidentiality >/sys/kernel/security/lockdown");
        for command in [RECORD, "./profiler-daemon doctor", "./profiler-daemon --listen 0 --data-dir none"] {
            assert_refused(guest, command, "lockdown is at `confidentiality`");
        }
    });
}
