//! The collections of live requests. They have a budget of their own, so that none costs history.

mod aggregate;
mod collection;
mod entries;
mod off_cpu;
mod profile;

use std::collections::HashMap;
use std::sync::Arc;

use self::aggregate::Aggregate;
pub use self::collection::Collection;
pub use self::profile::{profile, samples};
use super::losses::LossCounts;
use super::select::overlap;
use super::threads::ThreadTable;
use crate::budget::{Budget, Shed};
use crate::model::{ThreadState, Throttled};
use crate::time::Monotonic;
use crate::trace::{
    FrameId, Loss, OffCpuUpdate, Owner, ProcessKey, ProcessTable, StackId, StackTree, ThreadKey, Throttling,
    Trace, Trigger,
};

/// An aggregate is not thinned below so many entries.
const FEWEST_ENTRIES: usize = 16;

/// Names one collection.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct LiveId(u64);

/// All collections, and the stacks that they share.
pub struct LiveCollections {
    budget: Budget,
    collections: HashMap<LiveId, Collection>,
    last_id: u64,
    stacks: StackTree,
    /// The stacks of the waits that are going on, as far as they are known.
    waiting: HashMap<ThreadKey, StackId>,
    /// The memory that they may hold.
    allowance: usize,
    /// More than that, while they hold more that cannot be thinned.
    floor: usize,
}

impl LiveCollections {
    pub fn new(allowance: usize, budget: &Budget) -> Self {
        let (collections, last_id, waiting, floor) = Default::default();
        Self {
            budget: budget.clone(),
            collections,
            last_id,
            stacks: StackTree::default(),
            waiting,
            allowance,
            floor,
        }
    }

    pub fn insert(&mut self, collection: Collection) -> LiveId {
        self.last_id += 1;
        self.collections.insert(LiveId(self.last_id), collection);
        LiveId(self.last_id)
    }

    pub fn remove(&mut self, id: LiveId) {
        self.collections.remove(&id);
    }

    pub fn get(&self, id: LiveId) -> Option<&Collection> {
        self.collections.get(&id)
    }

    pub fn get_mut(&mut self, id: LiveId) -> Option<&mut Collection> {
        self.collections.get_mut(&id)
    }

    pub fn stacks(&self) -> &StackTree {
        &self.stacks
    }

    pub fn aggregates(&self) -> impl Iterator<Item = &Aggregate> {
        self.collections.values().flat_map(Collection::aggregates)
    }

    /// When the oldest part that has not been taken began.
    pub fn start(&self) -> Monotonic {
        self.collections.values().map(|it| it.span.start).fold(Monotonic::NEVER, Ord::min)
    }

    /// Whether a request has more sampled than `trigger` does: another rate, a counter or off-CPU time.
    pub fn samples_more_than(&self, trigger: Trigger) -> bool {
        self.collections.values().any(|it| it.trigger != trigger || it.query.kind.has_off_cpu())
    }

    /// Adds a sample to each collection that wants it.
    pub fn add_sample(&mut self, trace: &Trace, threads: &ThreadTable) {
        let &Trace { time, ref owner, trigger, weight, ref frames } = trace;
        self.loss_counts_at(time, trigger).for_each(|counts| counts.sampled_weight += weight);
        if self.aggregates_for(time, trigger, Some(owner)).next().is_some() {
            let stack = self.intern(frames, threads);
            self.aggregates_for(time, trigger, Some(owner))
                .for_each(|it| it.add_sample(owner, stack, weight));
        }
    }

    /// Counts a sample in each collection that is about an ancestor of its process, if it is of the daemon's `own` clock.
    pub fn count_descendant(&mut self, trace: &Trace, own: Trigger) {
        self.collections
            .values_mut()
            .filter(|_| trace.trigger == own)
            .for_each(|it| it.count_descendant(trace));
    }

    /// Counts lost samples in each collection that would have had them, as far as their `owner` is known.
    pub fn add_loss(&mut self, Loss { time, trigger, samples }: Loss, owner: Option<&Owner>) {
        self.aggregates_for(time, trigger, owner).for_each(|aggregate| aggregate.lost += samples);
        self.loss_counts_at(time, trigger).for_each(|counts| counts.lost_samples += samples);
    }

    pub fn add_kernel_cpu(&mut self, time: Monotonic, owner: &Arc<Owner>, nanos: u64) {
        let of_time = self.collections.values_mut().filter(|it| it.query.counts(ThreadState::Running));
        let aggregates = of_time.filter_map(|it| it.aggregate(time, Some(owner)));
        aggregates.for_each(|aggregate| aggregate.add_kernel_cpu(owner, nanos));
    }

    fn aggregates_for(
        &mut self,
        time: Monotonic,
        trigger: Trigger,
        owner: Option<&Owner>,
    ) -> impl Iterator<Item = &mut Aggregate> {
        let listening = self.collections.values_mut().filter(move |it| it.trigger == trigger);
        listening.filter_map(move |it| it.aggregate(time, owner))
    }

    fn loss_counts_at(&mut self, time: Monotonic, trigger: Trigger) -> impl Iterator<Item = &mut LossCounts> {
        self.collections.values_mut().filter_map(move |it| it.loss_counts_at(time, trigger))
    }

    /// Takes in an update of a thread whose off-CPU time is measured.
    pub fn add_off_cpu(&mut self, update: OffCpuUpdate, threads: &ThreadTable) {
        match update {
            OffCpuUpdate::Stack(thread, frames) => {
                let stack = self.intern(&frames, threads);
                self.waiting.insert(thread, stack);
            }
            OffCpuUpdate::Interval(interval) => {
                let thread = interval.owner.thread;
                let stack = if interval.ends_wait {
                    self.waiting.remove(&thread)
                } else {
                    self.waiting.get(&thread).copied()
                };
                let listening = self.collections.values_mut().filter(|it| it.query.kind.has_off_cpu());
                for collection in listening.filter(|it| it.selection.includes(&interval.owner)) {
                    collection.add_interval(&interval, stack);
                }
            }
            OffCpuUpdate::Stopped => self.waiting = Default::default(),
        }
    }

    /// Forgets the stack of the present wait of `thread`.
    pub fn forget_wait(&mut self, thread: ThreadKey) {
        self.waiting.remove(&thread);
    }

    /// Adds how much one cgroup was throttled to the collections that are about its processes.
    pub fn add_throttling(
        &mut self,
        Throttling { span, members, throttled }: &Throttling,
        table: &ProcessTable,
    ) {
        let concerned =
            self.collections.values_mut().filter(|it| it.selection.includes_any(members, table, span));
        for (window, part) in concerned.flat_map(Collection::windows) {
            let share = overlap(span, &window);
            let periods = (throttled.periods as f64 * share).round() as u64;
            part.throttled += Throttled { time: throttled.time.mul_f64(share), periods };
        }
    }

    /// Adds a new process to the chosen trees that it descends from.
    pub fn adopt(&mut self, key: ProcessKey, table: &ProcessTable) {
        let Some(record) = table.get(key) else { return };
        self.collections.values_mut().flat_map(Collection::selections).for_each(|it| it.adopt(record, table));
    }

    /// Forgets the processes that `table` has dropped.
    pub fn prune(&mut self, table: &ProcessTable) {
        self.collections.values_mut().flat_map(Collection::selections).for_each(|it| it.prune(table));
    }

    /// The memory that they have collected, roughly.
    pub fn bytes(&self) -> usize {
        self.bytes_without_stacks() + self.stacks.allocated_bytes()
    }

    fn bytes_without_stacks(&self) -> usize {
        let aggregates: usize = self.aggregates().map(Aggregate::bytes).sum();
        aggregates + self.waiting.capacity() * size_of::<(ThreadKey, StackId)>()
    }

    /// Lets them hold `bytes` together.
    pub fn allow(&mut self, bytes: usize, threads: &ThreadTable) {
        self.allowance = bytes;
        self.fit(threads);
    }

    fn intern(&mut self, frames: &[FrameId], threads: &ThreadTable) -> StackId {
        if self.stacks.bytes() > self.allowance.max(self.floor) {
            self.fit(threads);
        }
        self.stacks.intern(frames)
    }

    /// Thins the largest, if they are over their allowance.
    pub fn fit(&mut self, threads: &ThreadTable) {
        let used = |live: &Self| live.bytes_without_stacks() + live.stacks.bytes();
        if used(self) <= self.allowance.max(self.floor) {
            return;
        }
        self.sweep(threads);
        while used(self) > self.allowance / 3 * 2 && self.halve_largest_aggregates() {
            self.budget.shed(Shed::Reply);
            self.sweep(threads);
        }
        // What cannot be thinned must not make every sample try again.
        self.floor = if used(self) > self.allowance / 3 * 2 { used(self) * 3 / 2 } else { 0 };
    }

    /// False if that gains nothing.
    fn halve_largest_aggregates(&mut self) -> bool {
        let size = |aggregate: &Aggregate| aggregate.entries.len().max(aggregate.kernel_cpu.len());
        let largest = self.aggregates().map(size).max().unwrap_or(0);
        let keep = (largest / 2).max(FEWEST_ENTRIES);
        let aggregates = self.collections.values_mut().flat_map(Collection::aggregates_mut);
        aggregates.filter(|aggregate| size(aggregate) > keep).for_each(|aggregate| aggregate.thin(keep));
        self.aggregates().map(size).max().is_some_and(|now| now < largest)
    }

    /// Drops the stacks that no collection has, and the waits of threads that `threads` lacks.
    pub fn sweep(&mut self, threads: &ThreadTable) {
        // The record that ends a thread's last wait may have been lost.
        self.waiting.retain(|&thread, _| threads.get(thread).is_some());
        let aggregates = self.collections.values().flat_map(Collection::aggregates);
        let sampled = aggregates.flat_map(|aggregate| aggregate.entries.stacks());
        self.stacks.sweep(sampled.chain(self.waiting.values().copied()));
    }
}
