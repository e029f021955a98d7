//! Takes in updates, and keeps within its limits.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::frames::FrameTable;
use super::live::{Live, LiveId};
use super::stacks::{StackId, StackTree};
use super::tally::Tally;
use super::threads::ThreadTable;
use super::timeline::Timeline;
use crate::memory::{self, Shed};
use crate::model::{Cause, Frame, Published};
use crate::time::Monotonic;
use crate::trace::{
    Creation, FrameId, Loss, Owner, ProcessKey, ProcessRecord, SpareIds, ThreadKey, ThreadRecord, Trace,
};

const MAINTAIN_EVERY: Duration = Duration::from_secs(5);
const SWEEP_EVERY: Duration = Duration::from_mins(5);
/// However short history is, the unwinder may keep a frame for this long.
const KEEP_UNUSED_FRAMES: Duration = Duration::from_secs(10);
/// A process that ended without a sample is listed for this long.
const KEEP_UNSAMPLED: Duration = Duration::from_mins(10);
/// Short of memory, history coarsens this many times as fast.
const HASTE: u32 = 10;
/// Threads that have ended may take one part in this many of the memory.
const ENDED_THREADS_PART: usize = 4;
const PROCESS_BYTES: usize = size_of::<ProcessRecord>() * 2 + 48;

/// How much history is kept.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// How far back it reaches.
    pub age: Duration,
    /// The memory that it may take.
    pub bytes: usize,
}

/// Recent samples, and the collections of live requests.
pub struct History {
    pub(super) frames: FrameTable,
    pub(super) stacks: StackTree,
    pub(super) timeline: Timeline,
    pub(super) processes: HashMap<ProcessKey, ProcessRecord>,
    pub(super) threads: ThreadTable,
    pub(super) live: HashMap<LiveId, Live>,
    pub(super) next_live: u64,
    /// The stacks of the waits that are going on, as far as they are known.
    pub(super) waiting: HashMap<ThreadKey, StackId>,
    /// The period of the clock whose samples the timeline keeps.
    pub(super) period: u64,
    /// Everything up to this time has been taken in.
    pub(crate) reached: Monotonic,
    /// The times in which nothing could be sampled, oldest first.
    pub(super) gaps: Vec<(Range<Monotonic>, Cause)>,
    /// The CPUs that are online but not sampled.
    pub(crate) cpus_left_out: Arc<[u32]>,
    limits: Limits,
    maintained: Monotonic,
    swept: Monotonic,
    reported_unused: Monotonic,
}

impl History {
    /// An empty history from `start` on, of samples taken every `period` nanoseconds.
    pub fn new(start: Monotonic, period: u64, limits: Limits, spare: SpareIds) -> Self {
        Self {
            frames: FrameTable::new(spare),
            stacks: StackTree::default(),
            timeline: Timeline::new(start),
            processes: HashMap::new(),
            threads: ThreadTable::new(limits.bytes / ENDED_THREADS_PART),
            live: HashMap::new(),
            next_live: 0,
            waiting: HashMap::new(),
            period,
            reached: start,
            gaps: Vec::new(),
            cpus_left_out: Arc::default(),
            limits,
            maintained: start,
            swept: start,
            reported_unused: start,
        }
    }

    /// Gives `id` its meaning.
    pub fn define_frame(&mut self, id: FrameId, frame: Frame) {
        self.frames.define(id, frame);
    }

    /// Has `id` stand for `labels`.
    pub fn define_labels(&mut self, id: FrameId, labels: Published) {
        self.frames.define_labels(id, labels);
    }

    /// Lets `id` go once no stack has it.
    pub fn release_frame(&mut self, id: FrameId) {
        self.frames.release(id);
    }

    /// Adds a sample to history if it is of history's clock, and to each collection that wants it.
    pub fn add_sample(&mut self, trace: &Trace) {
        if memory::is_exhausted() {
            return self.lose_sample(trace);
        }
        let stack = self.stacks.intern(&trace.frames);
        let kept = (trace.period == self.period).then(|| self.timeline.at(trace.time)).flatten();
        let listening = self.live.values_mut().filter(|live| live.period == trace.period);
        for tally in listening.filter_map(|live| live.tally(trace.time, Some(&trace.owner))).chain(kept) {
            tally.add_sample(&trace.owner, stack, trace.weight);
        }
    }

    #[cold]
    fn lose_sample(&mut self, trace: &Trace) {
        Shed::Sample.count();
        let kept = (trace.period == self.period).then(|| self.timeline.at(trace.time)).flatten();
        let listening = self.live.values_mut().filter(|live| live.period == trace.period);
        let tallies = listening.filter_map(|live| live.tally(trace.time, Some(&trace.owner))).chain(kept);
        tallies.for_each(|tally| tally.lost += 1);
    }

    /// Adds to the scheduler's count for `owner`.
    pub fn add_kernel_cpu(&mut self, time: Monotonic, owner: &Arc<Owner>, nanos: u64) {
        if !memory::is_exhausted() {
            self.tallies_at(time, Some(owner)).for_each(|tally| tally.add_kernel_cpu(owner, nanos));
        }
    }

    /// Counts lost samples in history if they are of its clock, and in each collection that uses theirs.
    pub fn add_lost(&mut self, Loss { time, period, samples }: Loss) {
        let kept = (period == self.period).then(|| self.timeline.at(time)).flatten();
        let listening = self.live.values_mut().filter(|live| live.period == period);
        listening
            .filter_map(|live| live.tally(time, None))
            .chain(kept)
            .for_each(|tally| tally.lost += samples);
    }

    /// Notes that nothing could be sampled in `span`.
    pub fn add_gap(&mut self, span: Range<Monotonic>, cause: Cause) {
        self.gaps.push((span, cause));
    }

    fn tallies_at(&mut self, time: Monotonic, owner: Option<&Owner>) -> impl Iterator<Item = &mut Tally> {
        self.live.values_mut().filter_map(move |live| live.tally(time, owner)).chain(self.timeline.at(time))
    }

    /// Adds a process, or replaces what is known about it.
    pub fn set_process(&mut self, record: ProcessRecord) {
        self.processes.insert(record.key, record);
    }

    /// Adds a thread, or replaces what is known about it.
    pub fn set_thread(&mut self, record: ThreadRecord) {
        self.threads.set(record);
    }

    /// Adds where a thread was made.
    pub fn add_creation(&mut self, creation: Creation) {
        let stack = self.stacks.intern(&creation.frames);
        self.threads.set_creation(creation.thread, creation.creator, stack);
    }

    /// Notes that everything up to `time` has been taken in.
    pub fn advance(&mut self, time: Monotonic) {
        self.reached = self.reached.max(time);
        if self.reached - self.maintained >= MAINTAIN_EVERY {
            self.maintain();
        }
    }

    /// How far back it reaches.
    pub fn depth(&self) -> Duration {
        self.reached - self.timeline.start
    }

    /// The memory that it takes, roughly.
    pub fn bytes(&self) -> usize {
        let live: usize = self.live.values().flat_map(Live::tallies).map(Tally::bytes).sum();
        self.frames.bytes()
            + self.stacks.bytes()
            + self.timeline.bytes()
            + self.processes.len() * PROCESS_BYTES
            + self.threads.bytes()
            + self.waiting.capacity() * size_of::<(ThreadKey, StackId)>()
            + live
    }

    /// How many frames it has names for.
    pub fn frame_count(&self) -> usize {
        self.frames.count
    }

    /// About how many threads are alive.
    pub fn living_threads(&self) -> usize {
        self.threads.living()
    }

    /// The part of its memory which is frames that the unwinder's caches have. No shrinking frees those.
    pub fn cached_frame_bytes(&self) -> usize {
        self.frames.cached_bytes()
    }

    /// Coarsens, and then drops the oldest buckets, until it takes somewhat less than `bytes` or only the
    /// newest is left.
    pub fn shrink_to(&mut self, bytes: usize) {
        let (now, before) = (self.reached, self.bytes());
        self.timeline.coarsen(now, HASTE);
        self.sweep(now - KEEP_UNSAMPLED / HASTE);
        // Going well below keeps sweeps rare. Where caches alone are over, it is for them to give way.
        let cached = self.cached_frame_bytes().min(bytes / 4 * 3);
        let target = self.cached_frame_bytes() + (bytes - cached) / 8 * 7;
        while self.bytes() > target
            && let Some(time) = self.timeline.oldest_part(self.bytes() - target, self.bytes())
        {
            self.timeline.drop_until(time);
            self.sweep(now - KEEP_UNSAMPLED / HASTE);
        }
        if self.bytes() < before {
            Shed::History.count();
        }
    }

    fn maintain(&mut self) {
        let now = self.reached;
        self.maintained = now;
        self.timeline.drop_until(now - self.limits.age);
        self.timeline.coarsen(now, 1);
        if self.bytes() > self.limits.bytes {
            self.shrink_to(self.limits.bytes);
        } else if now - self.swept >= self.sweep_period() {
            self.sweep(now - KEEP_UNSAMPLED);
        }
    }

    fn sweep_period(&self) -> Duration {
        SWEEP_EVERY.min(self.limits.age)
    }

    /// Drops the stacks, frames, processes and threads that nothing needs. Processes that ended after `recent` stay.
    fn sweep(&mut self, recent: Monotonic) {
        self.swept = self.reached;
        // A collection needs the creation stacks of its whole span, however short history is.
        let needed_from = self.live.values().map(|live| live.span.start).fold(self.timeline.start, Ord::min);
        self.threads.retain_ended(|_, ended| ended >= needed_from);
        // The record that ends a thread's last wait may have been lost.
        self.waiting.retain(|&thread, _| self.threads.contains(thread));
        let creations = || self.threads.iter().filter_map(|thread| thread.creation.as_ref());
        let entries = || {
            let live = self.live.values().flat_map(Live::tallies);
            self.timeline.tallies().chain(live).flat_map(|tally| &tally.entries)
        };
        let held = creations().map(|(_, stack)| stack).chain(self.waiting.values()).copied();
        self.stacks.sweep(entries().map(|entry| entry.stack).chain(held));
        self.frames.sweep(self.stacks.all_frames());
        if self.reached - self.reported_unused >= self.sweep_period().max(KEEP_UNUSED_FRAMES) {
            self.reported_unused = self.reached;
            self.frames.report_unused();
        }
        let sampled: HashSet<ProcessKey> = entries()
            .map(|entry| &entry.owner)
            .chain(creations().map(|(creator, _)| creator))
            .map(|owner| owner.process)
            .collect();
        let recent = recent.max(self.timeline.start);
        self.processes
            .retain(|key, record| record.ended.is_none_or(|ended| ended >= recent) || sampled.contains(key));
        self.processes.shrink_to(self.processes.len() * 2);
        self.threads.retain_ended(|thread, _| self.processes.contains_key(&thread.record.process));
    }
}
