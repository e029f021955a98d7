//! What history keeps: buckets of samples, and the tables that they refer to.

mod aggregate;
mod entries;
mod frames;
mod losses;
mod processes;
mod stacks;
mod threads;
mod timeline;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub use self::aggregate::Aggregate;
pub use self::frames::{COPY_BYTES, FrameTable};
pub use self::losses::{LossCounts, Seconds};
pub use self::processes::{Family, PROCESS_BYTES, ProcessTable};
pub use self::stacks::{StackId, StackTree};
pub use self::threads::{Thread, ThreadTable};
use self::timeline::Timeline;
use crate::budget::Budget;
use crate::model::Cause;
use crate::time::Monotonic;
use crate::trace::{Creation, Loss, Owner, SpareIds, ThreadRecord, Throttling, Trace, Trigger};

/// Threads that have ended may take one part in this many of the memory.
const ENDED_THREADS_PART: usize = 4;

/// The samples of one clock. It knows nothing of live requests or of queries.
pub struct Store {
    /// What answers ask for room, and where whatever is given up is counted.
    pub budget: Budget,
    pub frames: FrameTable,
    pub stacks: StackTree,
    pub timeline: Timeline,
    pub processes: ProcessTable,
    pub threads: ThreadTable,
    /// When sampling began.
    pub began: Monotonic,
    /// Everything up to this time has been taken in.
    pub reached: Monotonic,
    /// The times in which nothing could be sampled, oldest first.
    pub gaps: Vec<(Range<Monotonic>, Cause)>,
    /// The CPUs that are online but not sampled.
    pub cpus_left_out: Arc<[u32]>,
}

impl Store {
    /// An empty store from `start` on, which is meant to stay within `bytes`.
    pub fn new(start: Monotonic, period: u64, bytes: usize, spare: SpareIds, budget: &Budget) -> Self {
        Self {
            budget: budget.clone(),
            frames: FrameTable::new(spare),
            stacks: StackTree::default(),
            timeline: Timeline::new(start, period),
            processes: ProcessTable::default(),
            threads: ThreadTable::new(bytes / ENDED_THREADS_PART),
            began: start,
            reached: start,
            gaps: Vec::new(),
            cpus_left_out: Arc::default(),
        }
    }

    /// The clock whose samples it keeps.
    pub fn trigger(&self) -> Trigger {
        Trigger::Clock { period: self.timeline.period }
    }

    /// Adds a sample, if it is of the store's clock.
    pub fn add_sample(&mut self, trace: &Trace) {
        if trace.trigger == self.trigger()
            && let Some(aggregate) = self.timeline.at(trace.time)
        {
            aggregate.add_sample(&trace.owner, self.stacks.intern(&trace.frames), trace.weight);
        }
    }

    /// Counts lost samples, if they are of the store's clock.
    pub fn add_loss(&mut self, loss: Loss) {
        if loss.trigger == self.trigger()
            && let Some(aggregate) = self.timeline.at(loss.time)
        {
            aggregate.lost += loss.samples;
        }
    }

    /// Adds to the scheduler's count for `owner`.
    pub fn add_kernel_cpu(&mut self, time: Monotonic, owner: &Arc<Owner>, nanos: u64) {
        if let Some(aggregate) = self.timeline.at(time) {
            aggregate.add_kernel_cpu(owner, nanos);
        }
    }

    /// Adds how much one cgroup was throttled between two readings.
    pub fn add_throttling(&mut self, Throttling { span, members, throttled }: Throttling) {
        if let Some(aggregate) = self.timeline.at(span.start + (span.end - span.start) / 2) {
            aggregate.throttled.push((members, throttled));
        }
    }

    /// Adds a thread, or replaces what is known about it.
    pub fn set_thread(&mut self, record: ThreadRecord) {
        let has_hooks = self.processes.get(record.process).is_some_and(|it| it.needs_hooks);
        self.threads.set(record, has_hooks);
    }

    /// Adds where a thread was made.
    pub fn add_creation(&mut self, creation: Creation) {
        let stack = self.stacks.intern(&creation.frames);
        self.threads.set_creation(creation.thread, creation.creator, stack);
    }

    /// Drops the gaps and stacks that nothing refers to, and the threads that ended before `threads_from`.
    pub fn sweep(&mut self, threads_from: Monotonic) {
        self.gaps.retain(|(span, _)| span.end > self.timeline.start);
        self.threads.retain_ended(|_, ended| ended >= threads_from);
        let creations = self.threads.iter().filter_map(|thread| Some(thread.creation.as_ref()?.1));
        let sampled = self.timeline.aggregates().flat_map(|aggregate| aggregate.entries.stacks());
        self.stacks.sweep(sampled.chain(creations));
    }

    /// How far back it reaches.
    pub fn depth(&self) -> Duration {
        self.reached - self.timeline.start
    }

    /// The memory that it takes, roughly.
    pub fn bytes(&self) -> usize {
        self.frames.bytes() + self.bytes_without_frames()
    }

    pub fn bytes_without_frames(&self) -> usize {
        self.stacks.bytes() + self.timeline.bytes() + self.processes.bytes() + self.threads.bytes()
    }
}
