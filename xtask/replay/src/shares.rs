//! How true the profiles of replayed history are to the load that was played.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use profiler_daemon::budget::{Budget, MIB, trim_heap};
use profiler_daemon::history::Past;
use profiler_daemon::model::{Profile, Query, When};
use profiler_daemon::store::{Access, Archive};

use super::DAY;
use super::load::Load;

const HOUR: Duration = Duration::from_hours(1);

/// Percentages of the time, by a function's name and whether it is self time.
type Shares = HashMap<(Arc<str>, bool), f64>;

fn shares(profile: &Profile) -> Shares {
    let (mut shares, mut seen) = (Shares::new(), HashSet::new());
    let total = profile.samples.iter().map(|sample| sample.weight as f64).sum::<f64>();
    for sample in &profile.samples {
        let functions = sample.stack.iter().flat_map(|&frame| &*profile.frames[frame as usize].functions);
        let leaf = functions.clone().last().map(|it| (&it.name, true));
        seen.extend(functions.map(|it| (&it.name, false)).chain(leaf));
        for (name, is_self) in seen.drain() {
            *shares.entry((Arc::clone(name), is_self)).or_default() += sample.weight as f64 * 100.0 / total;
        }
    }
    shares
}

/// Prints, for some ranges of `folder`, the most points by which a function above 1% of the load in `source` is off.
pub fn compare(source: &Path, folder: &Path) -> Result<()> {
    let mut truth = shares(Load::read(source)?.profile());
    truth.retain(|_, share| *share > 1.0);
    // The budget measures this process.
    trim_heap();
    let budget = &Budget::new(128 * MIB, 12 * MIB);
    let archive = Archive::read_only(folder, Access::Inspect, Duration::MAX, budget)?;
    let snapshot = &archive.snapshot(None);
    let (past, all) = (
        Past { snapshot, budget, rename: &|_| {}, excluded_namespaces: &[], thread_pid: None },
        archive.status(snapshot).range,
    );
    let reach = all.duration();
    let hours = (0..10).map(|tenth| ("hours", reach * tenth / 10, HOUR));
    let days = (0..5).map(|fifth| ("days", reach * fifth / 5, DAY));
    let mut worst = HashMap::<&str, f64>::new();
    for (name, age, length) in hours.chain(days).chain([("all", Duration::ZERO, reach)]) {
        let when = When::Between { from: Some(all.until - age - length), until: Some(all.until - age) };
        let found = shares(&budget.replies().scope(|| past.profile(&Query::default(), when))?);
        let errors = truth.iter().map(|(key, share)| (found.get(key).unwrap_or(&0.0) - share).abs());
        let worst = worst.entry(name).or_default();
        *worst = errors.fold(*worst, f64::max);
        trim_heap();
    }
    worst.iter().for_each(|(name, points)| println!("{name} {points}"));
    println!("functions {}", truth.len());
    Ok(())
}
