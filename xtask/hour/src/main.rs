//! `bench-hour CGROUP MILLISECONDS RUNS BUDGET KERNEL OTHER`: an hour of history, without waiting an hour.
//!
//! It samples a real load at a rate that gives an hour's samples in that time, and deals them out over an hour.
//! History gets what a daemon would leave it that has `BUDGET` bytes, of which the kernel's buffers take `KERNEL`,
//! and all but history `OTHER`. Then it prints a line for each run: the milliseconds of a profile, in all and before
//! rendering; its samples and distinct stacks; the minutes that history has kept; and its bytes, used and allowed.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use profiler_daemon::budget::Budget;
use profiler_daemon::capture::Scope;
use profiler_daemon::engine::{Engine, Settings, absorb, period_of};
use profiler_daemon::formats::Format;
use profiler_daemon::history::{History, Limits};
use profiler_daemon::model::{Pid, Profile, Query, Sample, Source, Task, Tid, Uid, When};
use profiler_daemon::symbols::{Isolation, Symbolizer};
use profiler_daemon::sync::lock;
use profiler_daemon::time::Monotonic;
use profiler_daemon::trace::{
    Location, Owner, ProcessKey, ProcessRecord, SpareIds, ThreadKey, ThreadRecord, Trace, Trigger, Update,
    UpdateBuffer,
};

const HERTZ: u32 = 97;
const SECONDS: u32 = 3600;
const FASTEST_HERTZ: u32 = 9973;
/// A process with less than this part of all samples counts as a short one.
const SHORT_PART: u64 = 50;
const AGE: Duration = Duration::from_hours(24);

fn main() -> Result<()> {
    if profiler_daemon::symbols::run_dwarf_worker_if_asked().is_some() {
        return Ok(());
    }
    let [_, cgroup, millis, runs, budget, kernel, other] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("run this through `cargo xtask bench hour`");
    };
    let allowed = room_for_history(budget.parse()?, kernel.parse()?, other.parse()?);
    let real = record(Scope::new(&[], &[cgroup.into()])?, Duration::from_millis(millis.parse()?))?;
    println!("sampled");
    let per_second = u64::from(HERTZ) * std::thread::available_parallelism()?.get() as u64;
    let history = an_hour_of(&real, per_second, Limits { age: AGE, bytes: allowed });
    let history = lock(&history);
    for _ in 0..runs.parse::<u32>()? {
        let began = Instant::now();
        let profile = history.view().profile(&Query::default(), When::ALL, None)?;
        let query = began.elapsed().as_secs_f64() * 1e3;
        Format::Pprof.render(&profile)?;
        let (all, samples) = (began.elapsed().as_secs_f64() * 1e3, profile.completeness.samples);
        let minutes = samples as f64 / per_second as f64 / 60.0;
        println!("{all} {query} {samples} {} {minutes} {} {allowed}", profile.samples.len(), history.bytes());
    }
    Ok(())
}

/// Nothing is held to that budget, since this process also holds the samples that it deals out.
fn room_for_history(budget: usize, kernel: usize, other: usize) -> usize {
    let plan = Budget::new(budget, kernel).plan();
    plan.full.saturating_sub(other).min(plan.history)
}

fn record(scope: Scope, length: Duration) -> Result<Profile> {
    let (frequency, patience) = (FASTEST_HERTZ, Duration::from_mins(1));
    let settings = Settings {
        scope,
        frequency,
        max_frequency: frequency,
        hooks: false,
        labels: Default::default(),
        limits: Limits { age: AGE, bytes: usize::MAX },
        budget: Budget::unbounded(),
        patience,
    };
    let engine = Engine::start(settings)?;
    std::thread::sleep(length);
    let profile = engine.profile(&Query::default(), When::ALL)?;
    ensure!(!profile.samples.is_empty(), "the load gave no samples");
    Ok(profile)
}

/// The samples of `real` in a random order, over again if they are too few.
fn shuffled(real: &Profile) -> impl Iterator<Item = &Sample> {
    let each = real.samples.iter().flat_map(|sample| (0..sample.count).map(move |_| sample));
    let mut samples: Vec<_> = each.enumerate().collect();
    samples.sort_by_cached_key(|(index, _)| BuildHasherDefault::<DefaultHasher>::default().hash_one(index));
    samples.into_iter().map(|(_, sample)| sample).cycle()
}

fn an_hour_of(real: &Profile, per_second: u64, limits: Limits) -> Mutex<History> {
    let (spare, start, period) = (SpareIds::default(), Monotonic::now(), period_of(HERTZ));
    let history = Mutex::new(History::new(start, period, limits, spare.clone(), &Budget::unbounded()));
    let (mut updates, mut symbolizer) =
        (UpdateBuffer::new(spare), Symbolizer::new(Isolation::InProcess, &Budget::unbounded()));
    let ids: Vec<_> =
        real.frames.iter().map(|frame| updates.define(Location::Known((**frame).clone()))).collect();
    let mut counts: HashMap<Pid, u64> = HashMap::new();
    real.samples.iter().for_each(|sample| *counts.entry(sample.task.pid).or_default() += sample.count);

    let (mut owners, mut samples) = (HashMap::new(), shuffled(real));
    for second in 0..SECONDS {
        let time = start + Duration::from_secs(second.into());
        for sample in samples.by_ref().take(per_second as usize) {
            // Each short process stands for a new one every few seconds, so that as many come as in a real hour.
            let is_short = counts[&sample.task.pid] < real.completeness.samples / SHORT_PART;
            let round = if is_short { second / real.range.duration().as_secs().max(1) as u32 } else { 0 };
            let (pid, tid) = (Pid(sample.task.pid.0 + (round << 16)), Tid(sample.task.tid.0 + (round << 16)));
            let process = ProcessKey(pid.0.into());
            let owner = owners.entry(tid).or_insert_with(|| {
                let task = Arc::new(Task { pid, tid, ..(*sample.task).clone() });
                let owner = Owner { process, thread: ThreadKey::fresh(), task, user: Uid::ROOT };
                add_records(&owner, time, is_short.then_some(time), &mut lock(&history));
                Arc::new(owner)
            });
            lock(&history).apply(Update::KernelCpu(time, Arc::clone(owner), period));
            let frames = sample.stack.iter().map(|&frame| ids[frame as usize]).collect();
            updates.push(Update::Sample(Trace {
                time,
                owner: Arc::clone(owner),
                trigger: Trigger::Clock { period },
                weight: period,
                frames,
            }));
        }
        absorb(updates.take(), time, &mut symbolizer, &history);
    }
    history
}

/// Tells `history` of the process and the thread of `owner`.
fn add_records(owner: &Owner, started: Monotonic, ended: Option<Monotonic>, history: &mut History) {
    let Task { pid, tid, comm, thread: name, labels, .. } = Task::clone(&owner.task);
    let (key, process, user) = (owner.thread, owner.process, owner.user);
    let (parent, runtime, hooks) = Default::default();
    history.apply(Update::Process(ProcessRecord {
        key: process,
        pid,
        parent,
        comm,
        runtime,
        started,
        ended,
        needs_hooks: false,
        hooks,
        labels,
        user,
    }));
    let (name_is_cut, role, vm_thread, cpu) = Default::default();
    history.apply(Update::Thread(ThreadRecord {
        key,
        process,
        tid,
        name,
        name_is_cut,
        role,
        vm_thread,
        cpu,
        started,
        ended,
    }));
}
