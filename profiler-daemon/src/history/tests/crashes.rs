//! Whatever step a daemon dies at, or fails at, no sample is counted twice and only the last few are lost.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use super::feed::{Feed, PERIOD, SECOND, first_run, on_disk};
use super::host::{Host, by_process};
use crate::budget::Budget;
use crate::history::Past;
use crate::model::{Cause, Query, When};
use crate::store::tests::OBSERVER;
use crate::store::{Access, Archive, Limits, Run};
use crate::time::Monotonic;

const STEPS: [&str; 6] = ["create", "delete", "rename", "sync", "sync folder", "write"];
/// Logs are then a few seconds long, and merges and deletions as frequent as appends.
const DISK: u64 = 256 << 10;

/// What happens to a folder.
#[derive(Default)]
struct Fate {
    /// The kind of step that the daemon dies at, and how many of them go before.
    death: Option<(&'static str, u32)>,
    is_dead: bool,
    /// One step in this many fails.
    failure_odds: Option<u32>,
    failed: BTreeSet<&'static str>,
    /// What each file's length was at the last sync of any.
    synced: BTreeMap<PathBuf, u64>,
}

fn lengths(folder: &Path) -> BTreeMap<PathBuf, u64> {
    folder
        .read_dir()
        .unwrap()
        .map(|it| it.unwrap().path())
        .map(|it| (it.clone(), it.metadata().unwrap().len()))
        .collect()
}

fn observe(folder: &Path, seed: u64) -> Rc<RefCell<Fate>> {
    let (fate, mut random, folder) =
        (Rc::new(RefCell::new(Fate::default())), fastrand::Rng::with_seed(seed), folder.to_owned());
    let shared = Rc::clone(&fate);
    OBSERVER.set(Some(Box::new(move |step| {
        let fate = &mut *shared.borrow_mut();
        if let Some((_, before)) = fate.death.as_mut().filter(|(kind, _)| *kind == step) {
            fate.is_dead |= *before == 0;
            *before = before.saturating_sub(1);
        }
        if fate.is_dead || fate.failure_odds.is_some_and(|odds| random.u32(..odds) == 0) {
            fate.failed.insert(step);
            return Err(io::Error::from_raw_os_error(libc::ENOSPC));
        } else if step == "sync" {
            fate.synced = lengths(&folder);
        }
        Ok(())
    })));
    fate
}

/// Asserts that `folder` has exactly the samples of `host` for the time that it claims. Returns that time, with the
/// samples of its gaps forgotten, and the gaps' causes.
fn check(folder: &Path, host: &mut Host, run: &Run) -> (std::ops::Range<Monotonic>, BTreeSet<Cause>) {
    let budget = &Budget::unbounded();
    let archive = Archive::read_only(folder, Access::Inspect, Duration::MAX, budget).unwrap();
    let snapshot = &archive.snapshot(None);
    let status = archive.status(snapshot);
    let span = run.clock.to_monotonic(status.range.from)..run.clock.to_monotonic(status.range.until);
    let profile = Past { snapshot, budget, rename: &|_| {}, excluded_namespaces: &[], thread_pid: None }
        .profile(&Query::default(), When::ALL);
    let mut found = std::collections::HashMap::new();
    profile
        .unwrap()
        .samples
        .iter()
        .for_each(|it| *found.entry(it.task.pid).or_default() += it.weight / PERIOD);
    let truth = by_process(host.within(&span));
    let differing: Vec<_> =
        truth.keys().chain(found.keys()).filter(|pid| truth.get(pid) != found.get(pid)).take(5).collect();
    assert!(differing.is_empty(), "{differing:?} in {status:?}");
    (span, status.gaps.iter().map(|gap| gap.cause).collect())
}

/// Kills `count` daemons in turn, each at another step. `damage` does to the folder what the death does.
fn kill_daemons(count: u64, most_lost: Duration, damage: impl Fn(&Path, &Fate, &mut fastrand::Rng)) {
    let (folder, mut host, mut run) = (tempfile::tempdir().unwrap(), Host::new(2, 100), first_run());
    let (mut random, mut start) = (fastrand::Rng::with_seed(3), run.start);
    for number in 0..count {
        let fate = observe(folder.path(), number);
        let mut feed = Feed::new(Limits { bytes: 8 << 20, ..on_disk(folder.path(), DISK) }, run.clone());
        host.introduce(&mut feed);
        host.run(&mut feed, if number == 0 { 300 * SECOND } else { random.u32(0..6) * SECOND });
        let step = STEPS[number as usize % STEPS.len()];
        fate.borrow_mut().death = Some((step, random.u32(0..if step == "write" { 20 } else { 4 })));
        while !fate.borrow().is_dead {
            start = feed.clock.to_monotonic(feed.status().range.from);
            host.run(&mut feed, SECOND);
        }
        let (died, listed_from) = (feed.now, feed.clock.to_monotonic(feed.status().range.from));
        drop(feed);
        damage(folder.path(), &fate.borrow(), &mut random);

        let (kept, _) = check(folder.path(), &mut host, &run);
        let unwritten_since = if kept.end < run.start { run.start } else { kept.end };
        assert!(
            died - unwritten_since <= most_lost && kept.start <= listed_from.max(start),
            "kill {number} at {step}"
        );
        host.taken.retain(|sample| (kept.start..kept.end).contains(&sample.time));
        run.start = died + random.u32(1..20) * SECOND;
    }
    assert!(start > first_run().start, "nothing was ever dropped");
}

#[test]
fn two_hundred_kills_at_every_step_lose_only_the_last_seconds() {
    kill_daemons(200, 10 * SECOND, |_, _, _| {});
}

#[test]
fn power_cut_loses_only_the_last_minute() {
    kill_daemons(60, 60 * SECOND, |folder, fate, random| {
        for (path, length) in lengths(folder) {
            let is_merged =
                || fate.synced.keys().any(|old| old.with_extension("seg") == path && *old != path);
            let safe = fate.synced.get(&path).copied().unwrap_or(0);
            if safe < length && !is_merged() && !fate.synced.is_empty() {
                let (file, from) =
                    (File::options().write(true).open(&path).unwrap(), random.u64(safe..length));
                match random.u8(..3) {
                    0 if safe == 0 => fs::remove_file(&path).unwrap(),
                    1 => file.write_all_at(&vec![0; (length - from).min(512) as usize], from).unwrap(),
                    _ => file.set_len(from).unwrap(),
                }
            }
        }
    });
}

#[test]
fn failure_at_any_step_costs_nothing_once_the_disk_works_again() {
    let (folder, mut host, run) = (tempfile::tempdir().unwrap(), Host::new(4, 100), first_run());
    let fate = observe(folder.path(), 5);
    let mut feed = Feed::new(Limits { bytes: 8 << 20, ..on_disk(folder.path(), 4 * DISK) }, run.clone());
    host.introduce(&mut feed);
    host.run(&mut feed, 20 * SECOND);
    fate.borrow_mut().failure_odds = Some(12);
    for _ in 0..120 {
        host.run(&mut feed, 10 * SECOND);
        // A crash now would leave a history that is true as far as it goes.
        check(folder.path(), &mut host, &run);
        let (status, all) = (feed.status(), feed.profile(When::ALL));
        assert_eq!(
            all.completeness.samples,
            host.within(&(run.clock.to_monotonic(status.range.from)..feed.now)).len() as u64
        );
    }
    assert_eq!(fate.borrow().failed, STEPS.into());
    fate.borrow_mut().failure_odds = None;
    host.run(&mut feed, SECOND);
    assert_eq!(feed.status().trouble, None);
    let stopped = feed.stop();
    let (kept, gaps) = check(folder.path(), &mut host, &run);
    assert_eq!((kept.end, gaps), (stopped, BTreeSet::new()));
    assert!(lengths(folder.path()).keys().all(|path| path.extension().is_some_and(|it| it != "tmp")));
}
