//! The collections of live requests. They have a budget of their own, so that none costs history.

mod collection;

use std::collections::HashMap;
use std::sync::Arc;

pub use self::collection::{Collection, Part};
use super::select::overlap;
use super::store::{LossCounts, ProcessTable, StackId, StackTree, Tally, ThreadTable};
use crate::budget::{Budget, Shed};
use crate::model::{State, Throttled};
use crate::time::Monotonic;
use crate::trace::{FrameId, Loss, Owner, ProcessKey, ThreadKey, Throttling, Trace, Trigger, WaitUpdate};

/// A tally is not thinned below so many entries.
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
            stacks: StackTree::for_live_requests(),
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

    pub fn tallies(&self) -> impl Iterator<Item = &Tally> {
        self.collections.values().flat_map(Collection::tallies)
    }

    /// When the oldest part that has not been taken began.
    pub fn start(&self) -> Monotonic {
        self.collections.values().map(|it| it.span.start).fold(Monotonic::NEVER, Ord::min)
    }

    /// Whether a request has more sampled than `trigger` does: at another rate, or waits.
    pub fn samples_more_than(&self, trigger: Trigger) -> bool {
        self.collections.values().any(|it| it.trigger != trigger || it.query.kind.has_waits())
    }

    /// Adds a sample to each collection that wants it.
    pub fn add_sample(&mut self, trace: &Trace, threads: &ThreadTable) {
        let &Trace { time, ref owner, trigger, weight, ref frames } = trace;
        self.loss_counts_at(time, trigger).for_each(|counts| counts.sampled_weight += weight);
        if self.tallies_for(time, trigger, Some(owner)).next().is_some() {
            let stack = self.intern(frames, threads);
            self.tallies_for(time, trigger, Some(owner)).for_each(|it| it.add_sample(owner, stack, weight));
        }
    }

    /// Counts lost samples in each collection that would have had them, as far as their `owner` is known.
    pub fn add_loss(&mut self, Loss { time, trigger, samples }: Loss, owner: Option<&Owner>) {
        self.tallies_for(time, trigger, owner).for_each(|tally| tally.lost += samples);
        self.loss_counts_at(time, trigger).for_each(|counts| counts.lost_samples += samples);
    }

    pub fn add_kernel_cpu(&mut self, time: Monotonic, owner: &Arc<Owner>, nanos: u64) {
        let of_time = self.collections.values_mut().filter(|it| it.query.counts(State::Running));
        let tallies = of_time.filter_map(|it| it.tally(time, Some(owner)));
        tallies.for_each(|tally| tally.add_kernel_cpu(owner, nanos));
    }

    fn tallies_for(
        &mut self,
        time: Monotonic,
        trigger: Trigger,
        owner: Option<&Owner>,
    ) -> impl Iterator<Item = &mut Tally> {
        let listening = self.collections.values_mut().filter(move |it| it.trigger == trigger);
        listening.filter_map(move |it| it.tally(time, owner))
    }

    fn loss_counts_at(&mut self, time: Monotonic, trigger: Trigger) -> impl Iterator<Item = &mut LossCounts> {
        self.collections.values_mut().filter_map(move |it| it.loss_counts_at(time, trigger))
    }

    /// Takes in news of a thread whose waits are timed.
    pub fn add_wait(&mut self, update: WaitUpdate, threads: &ThreadTable) {
        match update {
            WaitUpdate::Stack(thread, frames) => {
                let stack = self.intern(&frames, threads);
                self.waiting.insert(thread, stack);
            }
            WaitUpdate::Shift(shift) => {
                let thread = shift.owner.thread;
                let stack = if shift.ends_wait {
                    self.waiting.remove(&thread)
                } else {
                    self.waiting.get(&thread).copied()
                };
                let listening = self.collections.values_mut().filter(|it| it.query.kind.has_waits());
                for collection in listening.filter(|it| it.selection.includes(&shift.owner)) {
                    collection.add_shift(&shift, stack);
                }
            }
            WaitUpdate::Stopped => self.waiting = Default::default(),
        }
    }

    /// Forgets the stack of the present wait of `thread`.
    pub fn forget_wait(&mut self, thread: ThreadKey) {
        self.waiting.remove(&thread);
    }

    /// Adds what one cgroup has been through to the collections that are about its processes.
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
        self.collections.values_mut().for_each(|it| it.selection.adopt(record, table));
    }

    /// Forgets the processes that `table` has dropped.
    pub fn prune(&mut self, table: &ProcessTable) {
        self.collections.values_mut().for_each(|it| it.selection.prune(table));
    }

    /// The memory that they have collected, roughly.
    pub fn bytes(&self) -> usize {
        self.bytes_without_stacks() + self.stacks.allocated_bytes()
    }

    fn bytes_without_stacks(&self) -> usize {
        let tallies: usize = self.tallies().map(Tally::bytes).sum();
        tallies + self.waiting.capacity() * size_of::<(ThreadKey, StackId)>()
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
        while used(self) > self.allowance / 3 * 2 && self.halve_largest_tallies() {
            self.budget.shed(Shed::Reply);
            self.sweep(threads);
        }
        // What cannot be thinned must not make every sample try again.
        self.floor = if used(self) > self.allowance / 3 * 2 { used(self) * 3 / 2 } else { 0 };
    }

    /// False if that gains nothing.
    fn halve_largest_tallies(&mut self) -> bool {
        let size = |tally: &Tally| tally.entries.len().max(tally.kernel_cpu.len());
        let largest = self.tallies().map(size).max().unwrap_or(0);
        let keep = (largest / 2).max(FEWEST_ENTRIES);
        let tallies = self.collections.values_mut().flat_map(Collection::tallies_mut);
        tallies.filter(|tally| size(tally) > keep).for_each(|tally| tally.thin(keep));
        self.tallies().map(size).max().is_some_and(|now| now < largest)
    }

    /// Drops the stacks that no collection has, and the waits of threads that `threads` lacks.
    pub fn sweep(&mut self, threads: &ThreadTable) {
        // The record that ends a thread's last wait may have been lost.
        self.waiting.retain(|&thread, _| threads.contains(thread));
        let tallies = self.collections.values().flat_map(Collection::tallies);
        let sampled = tallies.flat_map(|tally| tally.entries.stacks());
        self.stacks.sweep(sampled.chain(self.waiting.values().copied()));
    }
}
