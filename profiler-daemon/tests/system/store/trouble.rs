//! A disk that is full, read-only, frozen or gone never stops sampling.

use super::{json, serve, splitter, stop};
use crate::support::{Scratch, eventually};

/// A small ext4 file system of the test's own, with the folder of history on it.
struct Disk<'a>(&'a Scratch);

impl<'a> Disk<'a> {
    fn new(scratch: &'a Scratch) -> Self {
        scratch.sh("mkdir disk; truncate -s 16M image; mkfs.ext4 -q -m 0 image; mount -o loop image disk; ln -s disk/history history; mkdir disk/history");
        Self(scratch)
    }
}

impl Drop for Disk<'_> {
    fn drop(&mut self) {
        drop(self.0.shell("fsfreeze -u disk 2>/dev/null || true; umount -l disk").status());
    }
}

/// Has a daemon go through the trouble that the script `harm` makes and `mend` ends. It is reported with `words`.
fn survives(harm: &str, mend: &str, words: &str, finding: Option<&str>) {
    let scratch = Scratch::new();
    let (_disk, mut target) = (Disk::new(&scratch), splitter(&scratch));
    scratch.sh(if harm.contains("remount") { harm } else { ":" });
    let daemon = serve(&scratch, &target, "--frequency 997");
    scratch.sh(harm);
    let pid = target.ask("0.3");
    let failing = || daemon.metric_value("profiler_history_disk_failing") == 1.0;
    // The log's last block may have room for a few more records.
    eventually("the trouble", || (!target.ask("0.05").is_empty() && failing()).then_some(()));
    assert!(
        json(&daemon, "/history")["trouble"].as_str().is_some_and(|it| it.contains(words)),
        "{}",
        scratch.sh("cat log")
    );
    assert_eq!(daemon.get("/readyz").0, 200);
    let later = target.ask("0.2");
    let assert_both = |daemon: &crate::support::Daemon| {
        daemon.folded(&format!("pid={pid}")).assert_time(&["split", "spin"], 0.3);
        daemon.folded(&format!("pid={later}")).assert_time(&["split", "spin"], 0.2);
    };
    assert_both(&daemon);
    let report = scratch.sh("$PROFILER doctor --data-dir history");
    assert!(finding.is_none_or(|it| report.contains(it)), "{report}");

    scratch.sh(mend);
    eventually("the recovery", || (!failing()).then_some(()));
    assert_eq!(daemon.metric_value("profiler_history_disk_failures_total"), 1.0);
    stop(daemon);
    let log = scratch.sh("cat log");
    assert!(log.lines().count() == 1 && log.contains(words) && log.contains("goes on in memory"), "{log}");
    assert_both(&serve(&scratch, &target, ""));
}

#[test]
fn full_disk() {
    survives(
        // Each sync gives back some blocks that ext4 had set aside.
        "for try in 1 2 3; do cat /dev/zero >>disk/junk || sync -f disk; done 2>/dev/null",
        "rm disk/junk",
        "No space left",
        Some("the disk is full"),
    );
}

#[test]
fn doctor_says_when_the_disk_is_smaller_than_the_limit() {
    let scratch = Scratch::new();
    let (_disk, mut target) = (Disk::new(&scratch), splitter(&scratch));
    let daemon = serve(&scratch, &target, "");
    target.ask("0.1");
    stop(daemon);
    let report = scratch.sh("$PROFILER doctor --data-dir history");
    assert!(report.contains("MiB free, which is less than --disk allows: lower that"), "{report}");
}

#[test]
fn read_only_disk() {
    survives(
        "mount -o remount,ro disk",
        "mount -o remount,rw disk",
        "Read-only",
        Some("file system is read-only"),
    );
}

#[test]
fn frozen_disk() {
    survives("fsfreeze -f disk", "fsfreeze -u disk", "does not answer", None);
}

#[test]
fn vanished_disk() {
    survives("umount -l disk", "mount -o loop image disk", "", Some("does not exist"));
}
