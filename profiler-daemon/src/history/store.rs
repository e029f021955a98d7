//! Takes in updates.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::frames::FrameTable;
use super::live::{Live, LiveId};
use super::losses::LossCounts;
use super::processes::ProcessTable;
use super::retention::Upkeep;
use super::stacks::{StackId, Stacks};
use super::tally::Tally;
use super::threads::ThreadTable;
use super::timeline::Timeline;
use crate::memory::Shed;
use crate::model::{Cause, Frame, Published};
use crate::time::Monotonic;
use crate::trace::{Creation, FrameId, Loss, Owner, ProcessRecord, SpareIds, ThreadKey, ThreadRecord, Trace};

/// Threads that have ended may take one part in this many of the memory.
const ENDED_THREADS_PART: usize = 4;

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
    pub(super) stacks: Stacks,
    pub(super) timeline: Timeline,
    pub(super) processes: ProcessTable,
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
    /// When sampling began.
    pub(super) began: Monotonic,
    /// Whether there is no memory for even one more sample.
    pub(crate) is_full: bool,
    /// The memory that live requests may hold.
    pub(super) live_allowance: usize,
    /// More than that, while they hold more that cannot be thinned.
    pub(super) live_floor: usize,
    pub(super) limits: Limits,
    pub(super) upkeep: Upkeep,
}

impl History {
    /// An empty history from `start` on, of samples taken every `period` nanoseconds.
    pub fn new(start: Monotonic, period: u64, limits: Limits, spare: SpareIds) -> Self {
        Self {
            frames: FrameTable::new(spare),
            stacks: Stacks::default(),
            timeline: Timeline::new(start),
            processes: ProcessTable::default(),
            threads: ThreadTable::new(limits.bytes / ENDED_THREADS_PART),
            live: HashMap::new(),
            next_live: 0,
            waiting: HashMap::new(),
            period,
            reached: start,
            gaps: Vec::new(),
            cpus_left_out: Arc::default(),
            began: start,
            is_full: false,
            live_allowance: limits.bytes / 8,
            live_floor: 0,
            limits,
            upkeep: Upkeep::new(start),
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
        if self.is_full {
            return self.lose_sample(trace);
        }
        let Trace { time, owner, period, weight, frames } = trace;
        if let Some(tally) = (*period == self.period).then(|| self.timeline.at(*time)).flatten() {
            tally.add_sample(owner, self.stacks.kept.intern(frames), *weight);
        }
        self.loss_counts_at(*time, *period).for_each(|counts| counts.sampled_nanos += weight);
        let is_listening = |live: &&mut Live| live.period == *period;
        if self.live.values_mut().filter(is_listening).any(|live| live.tally(*time, Some(owner)).is_some()) {
            let stack = self.intern_live(frames);
            let listening = self.live.values_mut().filter(is_listening);
            for tally in listening.filter_map(|live| live.tally(*time, Some(owner))) {
                tally.add_sample(owner, stack, *weight);
            }
        }
    }

    #[cold]
    fn lose_sample(&mut self, trace: &Trace) {
        Shed::Sample.count();
        let kept = (trace.period == self.period).then(|| self.timeline.at(trace.time)).flatten();
        let listening = self.live.values_mut().filter(|live| live.period == trace.period);
        let tallies = listening.filter_map(|live| live.tally(trace.time, Some(&trace.owner))).chain(kept);
        let samples = (trace.weight / trace.period.max(1)).max(1);
        tallies.for_each(|tally| tally.lost += samples);
        self.loss_counts_at(trace.time, trace.period).for_each(|counts| counts.lost_samples += samples);
    }

    /// Adds to the scheduler's count for `owner`.
    pub fn add_kernel_cpu(&mut self, time: Monotonic, owner: &Arc<Owner>, nanos: u64) {
        if !self.is_full {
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
        self.loss_counts_at(time, period).for_each(|counts| counts.lost_samples += samples);
    }

    fn loss_counts_at(&mut self, time: Monotonic, period: u64) -> impl Iterator<Item = &mut LossCounts> {
        self.live.values_mut().filter_map(move |live| live.loss_counts_at(time, period))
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
        let key = record.key;
        if self.processes.set(record)
            && let Some(record) = self.processes.get(key)
        {
            self.upkeep.new_processes += 1;
            self.live.values_mut().for_each(|live| live.selection.adopt(record, &self.processes));
        }
    }

    /// Adds a thread, or replaces what is known about it.
    pub fn set_thread(&mut self, record: ThreadRecord) {
        let has_hooks = self.processes.get(record.process).is_some_and(|it| it.needs_hooks);
        self.threads.set(record, has_hooks);
    }

    /// Adds where a thread was made.
    pub fn add_creation(&mut self, creation: Creation) {
        let stack = self.stacks.kept.intern(&creation.frames);
        self.threads.set_creation(creation.thread, creation.creator, stack);
    }

    /// Notes that everything up to `time` has been taken in.
    pub fn advance(&mut self, time: Monotonic) {
        self.reached = self.reached.max(time);
        self.fit_live();
        self.maintain();
    }

    /// How far back it reaches.
    pub fn depth(&self) -> Duration {
        self.reached - self.timeline.start
    }

    /// The memory that it takes, roughly, without what live requests have collected.
    pub fn bytes(&self) -> usize {
        self.frames.bytes() + self.bytes_without_frames()
    }

    /// The same without the named frames, which it shares with live requests and the unwinder's caches.
    pub fn bytes_without_frames(&self) -> usize {
        self.stacks.kept.bytes() + self.timeline.bytes() + self.processes.bytes() + self.threads.bytes()
    }

    /// How much it can grow within the memory that it has, by new stacks.
    pub fn reusable_bytes(&self) -> usize {
        self.stacks.kept.reusable_bytes()
    }

    /// How many frames it has names for.
    pub fn frame_count(&self) -> usize {
        self.frames.count()
    }

    /// About how many threads are alive.
    pub fn living_threads(&self) -> usize {
        self.threads.living()
    }

    /// The part of its memory which is frames that the unwinder's caches have. No shrinking frees those.
    pub fn cached_frame_bytes(&self) -> usize {
        self.frames.cached_bytes()
    }
}
