//! Keeps recent samples in memory, and builds profiles from them.
//!
//! Updates go to the [`Store`] and to the [`LiveCollections`] that want them. [`Retention`] decides what the
//! store drops, and a [`View`] answers queries without changing anything.

mod live;
mod query;
mod retention;
mod select;
mod store;

use std::time::Duration;

pub use self::live::LiveId;
use self::live::{Collection, LiveCollections};
pub use self::query::View;
use self::retention::Retention;
pub use self::retention::{AFTER_EXTRA_SAMPLING, Limits};
use self::select::{ALL_TIME, Selection};
use self::store::Store;
use crate::budget::{Budget, Shed};
use crate::model::{CodeRange, Frame, Pid, Profile, Query, QueryError};
use crate::time::Monotonic;
use crate::trace::{FrameId, Loss, OffCpuUpdate, SpareIds, Trace, Trigger, Update};

/// Live requests may hold one part in this many of the memory, until they are allowed another amount.
const LIVE_PART: usize = 8;

/// Recent samples, and the collections of live requests.
pub struct History {
    store: Store,
    live: LiveCollections,
    retention: Retention,
    /// Whether there is no memory for even one more sample.
    pub(crate) is_full: bool,
}

/// Ingestion.
impl History {
    /// An empty history from `start` on, of samples taken every `period` nanoseconds.
    pub fn new(start: Monotonic, period: u64, limits: Limits, spare: SpareIds, budget: &Budget) -> Self {
        Self {
            store: Store::new(start, period, limits.bytes, spare, budget),
            live: LiveCollections::new(limits.bytes / LIVE_PART, budget),
            retention: Retention::new(start, limits),
            is_full: false,
        }
    }

    /// Gives `id` its meaning. This takes the place of an [`Update::Define`], which has no names yet.
    pub fn define_frame(&mut self, id: FrameId, frame: Frame) {
        self.store.frames.define(id, frame);
    }

    /// Takes in one update.
    pub fn apply(&mut self, update: Update) {
        let Self { store, live, .. } = self;
        match update {
            Update::Define(..) => {}
            Update::Labels(id, labels) => store.frames.define_labels(id, labels),
            Update::Release(id) => store.frames.release(id),
            Update::Sample(trace) if self.is_full => self.lose_sample(&trace),
            Update::Sample(trace) => {
                store.add_sample(&trace);
                live.add_sample(&trace, &store.threads);
            }
            Update::KernelCpu(..) if self.is_full => {}
            Update::KernelCpu(time, owner, nanos) => {
                store.add_kernel_cpu(time, &owner, nanos);
                live.add_kernel_cpu(time, &owner, nanos);
            }
            Update::Lost(loss) => {
                store.add_loss(loss);
                live.add_loss(loss, None);
            }
            Update::Missing(span, cause) => store.gaps.push((span, cause)),
            Update::CpusLeftOut(cpus) => store.cpus_left_out = cpus,
            Update::Process(record) => {
                let key = record.key;
                if store.processes.set(record) {
                    self.retention.note_new_process();
                    live.adopt(key, &store.processes);
                }
            }
            Update::Thread(record) => store.set_thread(record),
            Update::Creation(creation) => store.add_creation(creation),
            // The wait's time is still measured. It must not go to the stack of an earlier one.
            Update::OffCpu(OffCpuUpdate::Stack(thread, _)) if self.is_full => {
                store.budget.shed(Shed::Sample);
                live.forget_wait(thread);
            }
            Update::OffCpu(update) => live.add_off_cpu(update, &store.threads),
            Update::Throttled(throttling) => {
                live.add_throttling(&throttling, &store.processes);
                store.add_throttling(throttling);
            }
        }
    }

    #[cold]
    fn lose_sample(&mut self, trace: &Trace) {
        self.store.budget.shed(Shed::Sample);
        let &Trace { time, trigger, weight, .. } = trace;
        let loss = Loss { time, trigger, samples: trigger.samples_in(weight) };
        self.store.add_loss(loss);
        self.live.add_loss(loss, Some(&trace.owner));
    }

    /// Notes that everything up to `time` has been taken in.
    pub fn advance(&mut self, time: Monotonic) {
        self.store.reached = self.store.reached.max(time);
        self.live.fit(&self.store.threads);
        self.retention.maintain(&mut self.store, &mut self.live);
    }

    /// The time up to which everything has been taken in.
    pub fn reached(&self) -> Monotonic {
        self.store.reached
    }
}

/// Queries and live requests.
impl History {
    /// What queries are answered from.
    pub fn view(&self) -> View<'_> {
        View::new(&self.store, self.live.stacks())
    }

    /// Begins to collect the samples of `trigger`, from now on.
    pub fn begin_live(
        &mut self,
        query: &Query,
        trigger: Trigger,
        thread_pid: Option<Pid>,
    ) -> Result<LiveId, QueryError> {
        let selection = Selection::new(&self.store, &query.filter, &ALL_TIME, thread_pid)?;
        Ok(self.live.insert(Collection::new(query.clone(), selection, trigger, Monotonic::now())))
    }

    /// Replaces a collection's range of code by one with more files.
    pub fn set_live_range(&mut self, id: LiveId, range: &CodeRange) {
        if let Some(collection) = self.live.get_mut(id) {
            collection.query.range = Some(range.clone());
        }
    }

    /// Ends the present part of a collection now, and returns when that is.
    pub fn cut_live(&mut self, id: LiveId) -> Monotonic {
        let now = Monotonic::now();
        if let Some(collection) = self.live.get_mut(id) {
            collection.span.end = now;
        }
        now
    }

    /// Takes the part of a collection that was ended by [`History::cut_live`].
    pub fn take_live(&mut self, id: LiveId) -> Option<Profile> {
        let (span, part) = self.live.get_mut(id)?.take();
        Some(self.view().live_profile(self.live.get(id)?, span, part))
    }

    /// How many samples a collection holds.
    pub fn live_samples(&self, id: LiveId) -> u64 {
        self.live.get(id).map_or(0, |collection| self.view().live_samples(collection))
    }

    /// Drops a collection.
    pub fn end_live(&mut self, id: LiveId) {
        self.live.remove(id);
    }
}

/// Memory.
impl History {
    /// How far back it reaches.
    pub fn depth(&self) -> Duration {
        self.store.depth()
    }

    /// The memory that it takes, roughly, without what live requests have collected.
    pub fn bytes(&self) -> usize {
        self.store.bytes()
    }

    /// The same without the named frames, which it shares with live requests and the unwinder's caches.
    pub fn bytes_without_frames(&self) -> usize {
        self.store.bytes_without_frames()
    }

    /// The part of its memory which is frames that the unwinder's caches have. No shrinking frees those.
    pub fn cached_frame_bytes(&self) -> usize {
        self.store.frames.cached_bytes()
    }

    /// How much it can grow within the memory that it has, by new stacks.
    pub fn reusable_bytes(&self) -> usize {
        self.store.stacks.reusable_bytes()
    }

    /// The memory that live requests have collected, roughly.
    pub fn live_bytes(&self) -> usize {
        self.live.bytes()
    }

    /// How many frames it has names for.
    pub fn frame_count(&self) -> usize {
        self.store.frames.count()
    }

    /// About how many threads are alive.
    pub fn living_threads(&self) -> usize {
        self.store.threads.living()
    }

    /// Lets live requests hold `bytes` together. Beyond that the largest are thinned.
    pub fn allow_live(&mut self, bytes: usize) {
        self.live.allow(bytes, &self.store.threads);
    }

    /// Frees `bytes`, or all but the newest bucket.
    pub fn give_up(&mut self, bytes: usize) {
        self.retention.give_up(bytes, &mut self.store, &mut self.live);
    }

    /// Whether the caches may still hold what a request's extra samples have brought in.
    pub fn is_after_extra_sampling(&self) -> bool {
        self.retention.is_after_extra_sampling(&self.store, &self.live)
    }
}
