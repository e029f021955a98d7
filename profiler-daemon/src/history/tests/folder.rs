//! A folder may be corrupt, vanish, or be somebody else's.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::feed::{Feed, SECOND, first_run, on_disk};
use super::host::Host;
use crate::model::{Cause, When};
use crate::store::tests::OBSERVER;
use crate::store::{Limits, Run};

const GIB: u64 = 1 << 30;
const MINUTE: Duration = Duration::from_mins(1);

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    folder
        .read_dir()
        .unwrap()
        .map(|it| it.unwrap().path())
        .map(|it| (it.clone(), fs::read(it).unwrap()))
        .collect()
}

fn start(folder: &Path, disk: u64, run: Run, host: &mut Host, time: Duration) -> Feed {
    let mut feed = Feed::new(on_disk(folder, disk), run);
    host.introduce(&mut feed);
    host.run(&mut feed, time);
    feed
}

#[test]
fn damage_anywhere_in_a_file_is_a_gap_and_costs_no_other_file() {
    let (folder, mut host) = (tempfile::tempdir().unwrap(), Host::new(1, 2));
    let stopped = start(folder.path(), GIB, first_run(), &mut host, 155 * MINUTE).stop();
    let (files, mut random) = (contents(folder.path()), fastrand::Rng::with_seed(1));
    assert_eq!(files.len(), 2 + 4 + 1, "two hours, four logs and the marker");
    for (path, whole) in files.iter().filter(|(path, _)| path.extension().unwrap() == "seg") {
        for attempt in 0..8 {
            files.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
            let (mut bytes, place) = (whole.clone(), [0, 9, whole.len() - 1].get(attempt / 2).copied());
            let place = place.unwrap_or_else(|| random.usize(..whole.len()));
            if attempt % 2 == 0 {
                bytes.truncate(place)
            } else {
                bytes[place] ^= 0x40
            }
            fs::write(path, bytes).unwrap();

            let mut feed =
                Feed::new(on_disk(folder.path(), GIB), Run { start: stopped + MINUTE, ..first_run() });
            feed.pass(SECOND);
            let counts = feed.profile(feed.between(first_run().start, stopped)).completeness;
            let gaps = counts.missing.by_cause();
            let in_gap = |gap: &crate::model::Gap| {
                host.within(
                    &(feed.clock.to_monotonic(gap.range.from)..feed.clock.to_monotonic(gap.range.until)),
                )
                .len()
            };
            let lost = counts.missing.0.iter().map(in_gap).sum::<usize>();
            assert_eq!(counts.samples as usize + lost, host.taken.len(), "{path:?} at {place}");
            assert!(
                gaps.iter().all(|(&cause, &time)| cause == Cause::Unreadable && time <= 60 * MINUTE),
                "{gaps:?}"
            );
            assert_eq!(
                feed.status().damaged_files,
                u64::from(lost > 0 || place + 1 == whole.len()),
                "{path:?} at {place}"
            );
        }
    }
}

#[test]
fn blocks_of_a_merged_file_are_listed_only_for_a_query_of_its_time() {
    let (folder, mut host) = (tempfile::tempdir().unwrap(), Host::new(1, 2));
    let mut feed = start(folder.path(), GIB, first_run(), &mut host, 135 * MINUTE);
    let (path, mut bytes) = contents(folder.path()).pop_first().unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(path, bytes).unwrap();
    let later = feed.profile(feed.between(first_run().start + 70 * MINUTE, feed.now)).completeness;
    assert_eq!((later.samples, feed.status().damaged_files), (65 * 120, 0));
    let all = feed.profile(When::ALL).completeness;
    assert_eq!((all.samples, all.missing.by_cause()), (75 * 120, [(Cause::Unreadable, 60 * MINUTE)].into()));
}

#[test]
fn corrupt_block_stays_a_gap_when_its_file_is_merged() {
    let (folder, mut host) = (tempfile::tempdir().unwrap(), Host::new(1, 2));
    let mut feed = start(folder.path(), GIB, first_run(), &mut host, 35 * MINUTE);
    let (path, mut bytes) = contents(folder.path()).into_iter().nth(1).unwrap();
    bytes[40] ^= 1;
    fs::write(&path, bytes).unwrap();
    host.run(&mut feed, 40 * MINUTE);
    let counts = feed.profile(When::ALL).completeness;
    assert!(!path.exists());
    assert_eq!(
        (counts.samples, counts.missing.by_cause()),
        (65 * 120, [(Cause::Unreadable, 10 * MINUTE)].into())
    );
}

#[test]
fn folder_that_vanishes_is_made_anew_with_what_memory_has() {
    let (parent, mut host) = (tempfile::tempdir().unwrap(), Host::new(1, 2));
    let folder = parent.path().join("mount/history");
    let mut feed = start(&folder, GIB, first_run(), &mut host, 15 * MINUTE);
    fs::remove_dir_all(parent.path().join("mount")).unwrap();
    host.run(&mut feed, 30 * MINUTE);
    let counts = feed.profile(When::ALL).completeness;
    assert_eq!(
        (counts.samples, counts.missing.by_cause()),
        (35 * 120, [(Cause::Unreadable, 10 * MINUTE)].into())
    );
    assert!(feed.status().trouble.is_some() && !folder.exists());

    fs::create_dir(parent.path().join("mount")).unwrap();
    host.run(&mut feed, 10 * SECOND);
    assert_eq!(feed.status().trouble, None);
    let mut feed = Feed::new(on_disk(&folder, GIB), Run { start: feed.stop(), ..first_run() });
    assert_eq!(feed.profile(When::ALL).completeness.samples, 35 * 120 + 20);
}

#[test]
fn only_our_files_are_deleted_and_a_lower_limit_thins_before_it_drops() {
    let (folder, mut host) = (tempfile::tempdir().unwrap(), Host::new(1, 100));
    let strangers = [
        "notes.seg",
        "20270115T090000Z-0123456789abcdef.seg.bak",
        "20270115T090000Z-0123456789ABCDEF.tmp",
        "x.tmp",
    ];
    strangers.iter().for_each(|name| fs::write(folder.path().join(name), name).unwrap());
    let stopped = start(folder.path(), GIB, first_run(), &mut host, 80 * MINUTE).stop();
    let bytes = || contents(folder.path()).values().map(Vec::len).sum::<usize>();
    assert!(bytes() > 3 << 20, "{}", bytes());

    let mut feed =
        start(folder.path(), 1 << 20, Run { start: stopped, ..first_run() }, &mut host, 10 * SECOND);
    assert!(bytes() < 1 << 20);
    assert_eq!(feed.profile(When::ALL).completeness.samples, host.taken.len() as u64);
    assert!(strangers.iter().all(|name| fs::read(folder.path().join(name)).unwrap() == name.as_bytes()));
}

#[test]
fn defaults_never_cut_a_folder_that_was_kept_with_more() {
    let (folder, mut host) = (tempfile::tempdir().unwrap(), Host::new(1, 100));
    let mut stopped = start(folder.path(), GIB, first_run(), &mut host, 30 * MINUTE).stop();
    let defaults = Limits {
        age: MINUTE,
        is_age_default: true,
        is_disk_default: true,
        ..on_disk(folder.path(), 1 << 20)
    };
    for _ in 0..2 {
        let mut feed = Feed::new(defaults.clone(), Run { start: stopped, ..first_run() });
        feed.pass(MINUTE);
        let status = feed.status();
        assert_eq!((status.lines_from, status.disk_limit), (feed.date(first_run().start), GIB));
        stopped = feed.stop();
    }
}

#[test]
fn backlog_that_is_larger_than_the_free_room_is_written() {
    let (folder, mut host) = (tempfile::tempdir().unwrap(), Host::new(1, 100));
    let mut feed = start(folder.path(), 1 << 20, first_run(), &mut host, 20 * MINUTE);
    OBSERVER.set(Some(Box::new(|_| Err(std::io::ErrorKind::ReadOnlyFilesystem.into()))));
    host.run(&mut feed, 20 * MINUTE);
    OBSERVER.set(None);
    host.run(&mut feed, 10 * SECOND);
    assert_eq!(feed.status().trouble, None);
    let mut feed = Feed::new(on_disk(folder.path(), 1 << 20), Run { start: feed.stop(), ..first_run() });
    assert_eq!(feed.profile(When::ALL).completeness.samples, host.taken.len() as u64);
}

#[test]
fn daemon_that_was_kept_out_never_adds_the_same_time_again() {
    let (parent, mut host) = (tempfile::tempdir().unwrap(), Host::new(1, 2));
    let folder = &parent.path().join("history");
    fs::write(folder, "in the way").unwrap();
    let mut late = start(folder, GIB, first_run(), &mut host, MINUTE);
    fs::remove_file(folder).unwrap();
    start(folder, GIB, first_run(), &mut Host::new(1, 2), MINUTE).stop();
    let before = contents(folder);
    host.run(&mut late, MINUTE);
    assert!(late.status().trouble.unwrap().contains("in use by another") && contents(folder) == before);
    assert_eq!(late.profile(When::ALL).completeness.samples, 240);
}

#[test]
fn empty_folder_becomes_private_and_one_with_other_files_does_not() {
    for (has_file, mode) in [(false, 0o700), (true, 0o755)] {
        let folder = tempfile::tempdir().unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        has_file.then(|| fs::write(folder.path().join("notes"), "").unwrap());
        Feed::new(on_disk(folder.path(), GIB), first_run()).stop();
        assert_eq!(folder.path().metadata().unwrap().permissions().mode() & 0o777, mode);
    }
}

#[test]
fn folder_in_use_or_of_a_newer_format_is_refused_untouched() {
    let (folder, mut host) = (tempfile::tempdir().unwrap(), Host::new(1, 2));
    let refusal = || {
        let before = contents(folder.path());
        let feed = Feed::new(on_disk(folder.path(), GIB), first_run());
        let sentence = feed.archive.check_folder().unwrap_err();
        assert!(contents(folder.path()) == before);
        sentence
    };
    let first = start(folder.path(), GIB, first_run(), &mut host, MINUTE);
    fs::write(folder.path().join("20270115T090000Z-0123456789abcdef.tmp"), "half").unwrap();
    assert!(refusal().contains("in use by another"));
    first.stop();

    let marker = folder.path().join("profiler-daemon.format");
    fs::write(&marker, "2\n").unwrap();
    assert!(refusal().contains("newer format"));
    fs::remove_file(&marker).unwrap();
    let preface =
        [&b"PROFHIST\x02\0\0\0"[..], &crc32fast::hash(b"PROFHIST\x02\0\0\0").to_le_bytes()].concat();
    fs::write(folder.path().join("20270115T090000Z-0123456789abcdef.seg"), preface).unwrap();
    assert!(refusal().contains("newer format"));
}
