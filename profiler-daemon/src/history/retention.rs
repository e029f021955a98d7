//! What history evicts, and in which order. The oldest samples go last.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::{HashMap, HashSet};

use super::live::LiveCollections;
use super::store::{PROCESS_BYTES, Store};
use crate::budget::Shed;
use crate::model::{Pid, Task, Tid};
use crate::time::Monotonic;
use crate::trace::{Owner, ProcessKey};

const MAINTAIN_EVERY: Duration = Duration::from_secs(5);
const SWEEP_EVERY: Duration = Duration::from_mins(5);
/// However short history is, the unwinder may keep a frame for this long.
const KEEP_UNUSED_FRAMES: Duration = Duration::from_secs(10);
/// A process that ended without a sample is listed for this long, if there are not too many.
const KEEP_UNSAMPLED: Duration = Duration::from_mins(10);
/// Its last samples come within this time.
const KEEP_UNSAMPLED_AT_LEAST: Duration = Duration::from_secs(1);
/// Such processes may take one part in this many of the memory.
const UNSAMPLED_PART: usize = 32;
/// With its thread, and the scheduler's count for it.
const UNSAMPLED_BYTES: usize = PROCESS_BYTES + 400;
/// What a request's extra samples have brought into the caches is evicted within this time.
pub const AFTER_EXTRA_SAMPLING: Duration = Duration::from_secs(15);
/// Short of memory, history coarsens this many times as fast.
const SPEEDUP_UNDER_PRESSURE: u32 = 10;

/// How much history is kept.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How far back it reaches.
    pub age: Duration,
    /// The memory that it may take.
    pub bytes: usize,
}

/// Keeps the store within its limits, and knows when each task was last done.
pub struct Retention {
    limits: Limits,
    maintained: Monotonic,
    swept: Monotonic,
    reported_unused: Monotonic,
    /// How many processes have begun since those without samples were last counted.
    new_processes: usize,
    /// When a request last had more sampled than history does.
    extra_sampling_at: Option<Monotonic>,
    has_aged_out: bool,
    has_run_short: bool,
}

impl Retention {
    pub fn new(start: Monotonic, limits: Limits) -> Self {
        Self {
            limits,
            maintained: start,
            swept: start,
            reported_unused: start,
            new_processes: 0,
            extra_sampling_at: None,
            has_aged_out: false,
            has_run_short: false,
        }
    }

    pub fn note_new_process(&mut self) {
        self.new_processes += 1;
    }

    /// Does the maintenance that is due.
    pub fn maintain(&mut self, store: &mut Store, live: &mut LiveCollections) {
        let now = store.reached;
        if live.samples_more_than(store.trigger()) {
            self.extra_sampling_at = Some(now);
        }
        if self.new_processes > self.most_unsampled() / 2 {
            self.forget_unsampled(self.most_unsampled(), store, live);
        }
        if now - self.maintained < MAINTAIN_EVERY {
            return;
        }
        self.maintained = now;
        store.timeline.drop_until(now - self.limits.age);
        if now - store.began > self.limits.age && !std::mem::replace(&mut self.has_aged_out, true) {
            tracing::info!("history has reached --history, and from now on drops its oldest time");
        }
        store.timeline.coarsen(now, 1);
        live.sweep(&store.threads);
        // Going well below keeps sweeps rare. Where caches alone are over, they are evicted instead.
        let room = self.limits.bytes - store.frames.cached_bytes().min(self.limits.bytes / 4 * 3);
        let own = store.bytes() - store.frames.cached_bytes();
        if own > room && self.is_after_extra_sampling(store, live) {
            // The frames may be the request's. Those that it has thinned away can go.
            self.sweep(store, live);
            self.give_up(store.bytes_without_frames().saturating_sub(self.limits.bytes), store, live);
        } else if own > room {
            self.give_up(own - room / 8 * 7, store, live);
        } else if now - self.swept >= self.sweep_period() {
            self.forget_unsampled(self.most_unsampled(), store, live);
            self.sweep(store, live);
        }
    }

    /// Frees `bytes`, or all but the newest bucket. Processes without samples and ended threads go first,
    /// then detail in time, and only then the oldest time.
    pub fn give_up(&mut self, bytes: usize, store: &mut Store, live: &mut LiveCollections) {
        if bytes == 0 {
            return;
        }
        let (before, start) = (store.bytes(), store.timeline.start);
        let target = before.saturating_sub(bytes);
        self.forget_unsampled(0, store, live);
        store.threads.evict_ended();
        self.sweep(store, live);
        if store.bytes() <= target {
            return;
        }
        store.budget.shed(Shed::History);
        store.timeline.coarsen(store.reached, SPEEDUP_UNDER_PRESSURE);
        while store.bytes() > target
            && let Some(time) = store.timeline.oldest_part(store.bytes() - target, store.bytes())
        {
            store.timeline.drop_until(time);
            self.forget_unsampled(0, store, live);
            self.sweep(store, live);
        }
        if store.timeline.start > start && !std::mem::replace(&mut self.has_run_short, true) {
            tracing::warn!(
                "history has used its part of --memory, and from now on drops its oldest time: it reaches \
                 back {} seconds; raise --memory to keep more",
                store.depth().as_secs()
            );
        }
    }

    /// Whether the caches may still hold what a request's extra samples have brought in.
    pub fn is_after_extra_sampling(&self, store: &Store, live: &LiveCollections) -> bool {
        live.samples_more_than(store.trigger())
            || self.extra_sampling_at.is_some_and(|time| store.reached - time < AFTER_EXTRA_SAMPLING)
    }

    fn sweep_period(&self) -> Duration {
        SWEEP_EVERY.min(self.limits.age)
    }

    fn most_unsampled(&self) -> usize {
        self.limits.bytes / UNSAMPLED_PART / UNSAMPLED_BYTES
    }

    /// Drops the processes that ended without a sample, but for the `keep` latest of the recent ones.
    fn forget_unsampled(&mut self, keep: usize, store: &mut Store, live: &mut LiveCollections) {
        self.new_processes = 0;
        let aggregates = store.timeline.aggregates().chain(live.aggregates());
        let creators = store.threads.iter().filter_map(|thread| Some(&thread.creation.as_ref()?.0));
        let owners = aggregates.flat_map(|aggregate| aggregate.entries.by_owner().map(|(owner, _)| owner));
        let sampled: HashSet<ProcessKey> = owners.chain(creators).map(|owner| owner.process).collect();

        let unsampled = store.processes.iter().filter(|record| !sampled.contains(&record.key));
        let mut ends: Vec<Monotonic> = unsampled.filter_map(|record| record.ended).collect();
        let mut recent = (store.reached - KEEP_UNSAMPLED).max(store.timeline.start);
        if ends.len() > keep {
            let last_dropped = *ends.select_nth_unstable_by(keep, |one, other| other.cmp(one)).1;
            recent = recent.max(Monotonic(last_dropped.0 + 1).min(store.reached - KEEP_UNSAMPLED_AT_LEAST));
        }
        if ends.iter().all(|&ended| ended >= recent) {
            return;
        }
        store
            .processes
            .retain(|it| it.ended.is_none_or(|ended| ended >= recent) || sampled.contains(&it.key));
        let processes = &store.processes;
        store.threads.retain_ended(|thread, _| processes.get(thread.record.process).is_some());
        live.prune(processes);

        // What the scheduler charged to them still counts for their names, labels and users.
        let mut placeholders = HashMap::new();
        for aggregate in store.timeline.aggregates_mut() {
            aggregate.reassign_kernel_cpu(|owner| {
                let is_dropped = owner.process != ProcessKey::NONE && processes.get(owner.process).is_none();
                let key = || (owner.user, Arc::clone(&owner.task.comm), owner.task.labels.clone());
                is_dropped
                    .then(|| Arc::clone(placeholders.entry(key()).or_insert_with(|| placeholder(owner))))
            });
        }
    }

    /// Drops the stacks, frames and ended threads that nothing needs.
    fn sweep(&mut self, store: &mut Store, live: &mut LiveCollections) {
        self.swept = store.reached;
        // A collection needs the creation stacks of its whole span, however short history is.
        store.sweep(store.timeline.start.min(live.start()));
        live.sweep(&store.threads);
        store.frames.sweep(store.stacks.all_frames().chain(live.stacks().all_frames()));
        if store.reached - self.reported_unused >= self.sweep_period().max(KEEP_UNUSED_FRAMES) {
            self.reported_unused = store.reached;
            store.frames.report_unused();
        }
    }
}

/// Stands for all dropped processes that are like that of `owner`.
fn placeholder(owner: &Owner) -> Arc<Owner> {
    let task =
        Task { pid: Pid(0), tid: Tid(0), thread: Arc::clone(&owner.task.comm), ..Task::clone(&owner.task) };
    Arc::new(Owner { process: ProcessKey::NONE, task: Arc::new(task), ..*owner })
}
