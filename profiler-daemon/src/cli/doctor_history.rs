//! `doctor`'s findings about the folder of history.

use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, SystemTime};

use indicatif::{BinaryBytes, HumanDuration};
use rustix::fs::{StatVfsMountFlags, statvfs};

use super::report::Report;
use crate::budget::Budget;
use crate::model::HistoryStatus;
use crate::store::{Access, Archive, OpenError};
use crate::units::format_instant;

/// A daemon adds to its folder much more often.
const STALE_AFTER: Duration = Duration::from_secs(20);
/// A file system refuses writes while it still reports a few free blocks.
const FULL_BELOW: u64 = 1 << 20;

pub fn examine(report: &mut Report, folder: &Path) {
    report.heading(format_args!("History in {}", folder.display()));
    match Archive::read_only(folder, Access::Inspect, Duration::MAX, &Budget::unbounded()) {
        Ok(archive) => {
            let snapshot = archive.snapshot(None);
            let status = (!snapshot.segments.is_empty()).then(|| archive.status(&snapshot));
            match &status {
                Some(status) => examine_reach(report, status),
                None => report.note("the folder has no history yet"),
            }
            examine_writing(report, folder, status.as_ref(), archive.has_writer());
        }
        Err(OpenError::Refused(sentence)) => report.fail(sentence),
        Err(OpenError::Io(error)) if error.kind() == ErrorKind::NotFound => {
            report.note(
                "the folder does not exist; `serve` makes it, and keeps history in memory if it cannot",
            );
        }
        Err(OpenError::Io(error)) => report.warn(format_args!(
            "the folder cannot be read ({error}): run as root, or name the daemon's folder with --data-dir"
        )),
    }
}

fn examine_reach(report: &mut Report, status: &HistoryStatus) {
    let [from, until, lines] = [status.range.from, status.range.until, status.lines_from].map(format_instant);
    let (reach, gaps) = (HumanDuration(status.range.duration()), status.gaps.len());
    report.ok(format_args!(
        "history covers {reach}, from {from} to {until}, with {gaps} gaps; it has lines from {lines}"
    ));
    let limit = match status.limit {
        Some(limit) => format!("it is limited by --{}", limit.flag()),
        None => "it has dropped no time yet".to_owned(),
    };
    let (bytes, disk, age) =
        (BinaryBytes(status.bytes), BinaryBytes(status.disk_limit), HumanDuration(status.age_limit));
    report.note(format_args!("{limit}: it takes {bytes} of --disk {disk}, and --history is {age}"));
    if status.damaged_files > 0 {
        report.warn(format_args!(
            "{} files are corrupt or cut short, and their time is a gap",
            status.damaged_files
        ));
    }
}

fn examine_writing(report: &mut Report, folder: &Path, status: Option<&HistoryStatus>, has_writer: bool) {
    const MEANWHILE: &str = "history goes on in memory";
    if let Ok(volume) = statvfs(folder) {
        let (free, wanted) = (
            volume.f_bavail * volume.f_frsize,
            status.map_or(1, |it| it.disk_limit.saturating_sub(it.bytes)),
        );
        if volume.f_flag.contains(StatVfsMountFlags::RDONLY) {
            report.warn(format_args!(
                "the file system is read-only, so {MEANWHILE}: remount it, or change --data-dir"
            ));
        } else if free < FULL_BELOW {
            report.warn(format_args!("the disk is full, so {MEANWHILE}: make room, or change --data-dir"));
        } else if free < wanted {
            report.warn(format_args!(
                "the disk has {} free, which is less than --disk allows: lower that",
                BinaryBytes(free)
            ));
        }
    }
    let silence = status.and_then(|it| SystemTime::now().duration_since(it.range.until).ok());
    match silence.filter(|&silence| silence > STALE_AFTER) {
        _ if !has_writer => report.note("no daemon has the folder open"),
        None => report.ok("a daemon has the folder open"),
        Some(silence) => report.warn(format_args!(
            "a daemon has the folder open, but has written nothing for {}, so {MEANWHILE}: see its log",
            HumanDuration(silence)
        )),
    }
}
