//! Takes in samples, and builds profiles from them.
//!
//! Updates go to the [`Tables`], to the [`Recorder`] that keeps them in the store, and to the [`LiveCollections`] that
//! want them. [`Past`] answers queries from a snapshot of the store, with no lock held.

mod frames;
mod live;
mod losses;
mod past;
mod query;
mod recorder;
mod retention;
mod select;
mod tables;
#[cfg(test)]
pub(crate) mod tests;
mod threads;

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

use std::time::Duration;

pub use self::live::LiveId;
use self::live::{Collection, LiveCollections};
pub use self::past::Past;
use self::recorder::Recorder;
pub use self::recorder::next_record_after;
pub use self::retention::AFTER_EXTRA_SAMPLING;
use self::retention::{Kept, Retention};
use self::select::Selection;
use self::tables::Tables;
use crate::budget::{Budget, Shed};
use crate::model::{Binary, CodeRange, Frame, Pid, Profile, Query, QueryError};
use crate::store::{Archive, Run, Snapshot};
use crate::time::{Monotonic, WallClock};
use crate::trace::{FrameId, Loss, OffCpuUpdate, ProcessRecord, SpareIds, Trace, Trigger, Update};

/// Live requests may hold one part in this many of the memory, until they are allowed another amount.
const LIVE_PART: usize = 8;

/// The present, the way into the store, and the collections of live requests.
pub struct History {
    tables: Tables,
    /// None if only live requests keep samples.
    recorder: Option<Recorder>,
    live: LiveCollections,
    retention: Retention,
    /// The daemon's own clock.
    trigger: Trigger,
    /// When a request last had more sampled than that.
    extra_sampling_at: Option<Monotonic>,
    /// Whether there is no memory for even one more sample.
    pub(crate) is_full: bool,
}

/// Ingestion.
impl History {
    /// The history of `run`, which is added to `archive` if there is one.
    pub fn new(run: Run, archive: Option<Archive>, spare: SpareIds, budget: &Budget) -> Self {
        let limits = archive.as_ref().map(Archive::limits);
        let (age, bytes) = limits.map_or((Duration::ZERO, budget.plan().history), |it| (it.age, it.bytes));
        Self {
            tables: Tables::new(run.start, bytes, spare, budget),
            live: LiveCollections::new(bytes / LIVE_PART, budget),
            retention: Retention::new(run.start, age, bytes),
            trigger: Trigger::Clock { period: run.period },
            recorder: archive.map(|archive| Recorder::new(archive, run)),
            extra_sampling_at: None,
            is_full: false,
        }
    }

    /// Gives `id` its meaning. This takes the place of an [`Update::Define`], which has no names yet.
    pub fn define_frame(&mut self, id: FrameId, frame: Frame) {
        self.tables.frames.define(id, frame);
        self.recorder.iter_mut().for_each(|recorder| recorder.forget_frame(id));
    }

    /// The binaries of the present frames that lack debug information.
    pub fn binaries_without_dwarf(&self) -> HashSet<Arc<Binary>> {
        let lacking =
            self.tables.frames.iter().filter(|it| it.lacks_dwarf).filter_map(|it| it.binary.as_ref());
        // Frames share their binary, and hashing its path for each would take long.
        let distinct: HashMap<_, _> = lacking.map(|it| (Arc::as_ptr(it), it)).collect();
        distinct.into_values().cloned().collect()
    }

    /// The present frames that are `wanted`.
    pub fn find_frames(&self, wanted: impl Fn(&Frame) -> bool) -> Vec<(FrameId, Arc<Frame>)> {
        self.tables.frames.find(wanted)
    }

    /// Gives `id` better names, if it still stands for `old`.
    pub fn rename_frame(&mut self, id: FrameId, old: &Frame, new: Frame) {
        self.tables.frames.rename(id, old, new);
        self.recorder.iter_mut().for_each(|recorder| recorder.forget_frame(id));
    }

    /// Takes in one update.
    pub fn apply(&mut self, update: Update) {
        let Self { tables, live, recorder, .. } = self;
        let recorder = recorder.iter_mut();
        match update {
            Update::Define(..) => {}
            Update::Labels(id, labels) => {
                tables.frames.define_labels(id, labels);
                recorder.for_each(|it| it.forget_frame(id));
            }
            Update::Release(id) => tables.frames.release(id),
            Update::Sample(trace) if self.is_full => self.lose_sample(&trace),
            Update::Sample(trace) => {
                recorder.for_each(|it| it.add_sample(&trace, tables));
                live.add_sample(&trace, &tables.threads);
                live.count_descendant(&trace, self.trigger);
            }
            Update::KernelCpu(..) if self.is_full => {}
            Update::KernelCpu(time, owner, nanos) => {
                recorder.for_each(|it| it.add_kernel_cpu(time, &owner, nanos));
                live.add_kernel_cpu(time, &owner, nanos);
            }
            Update::Lost(loss) => {
                recorder.for_each(|it| it.add_loss(loss));
                live.add_loss(loss, None);
            }
            Update::Missing(span, cause) => {
                recorder.for_each(|it| it.add_outage(span.clone(), cause));
                tables.outages.push((span, cause));
            }
            Update::CpusLeftOut(cpus) => tables.cpus_left_out = cpus,
            Update::Process(record) => {
                let key = record.key;
                recorder.for_each(|it| it.note_process(key));
                if tables.processes.set(record) {
                    self.retention.note_new_process();
                    live.adopt(key, &tables.processes);
                }
            }
            Update::Thread(record) => {
                recorder.for_each(|it| it.note_thread(record.key));
                tables.threads.set(record, &tables.processes);
            }
            Update::Creation(creation) => {
                recorder.for_each(|it| it.note_thread(creation.thread));
                tables.add_creation(creation);
            }
            // The wait's time is still measured. It must not go to the stack of an earlier one.
            Update::OffCpu(OffCpuUpdate::Stack(thread, _)) if self.is_full => {
                tables.budget.shed(Shed::Sample);
                live.forget_wait(thread);
            }
            Update::OffCpu(update) => live.add_off_cpu(update, &tables.threads),
            Update::Throttled(throttling) => {
                recorder.for_each(|it| it.add_throttling(&throttling, tables));
                live.add_throttling(&throttling, &tables.processes);
            }
        }
    }

    #[cold]
    fn lose_sample(&mut self, trace: &Trace) {
        self.tables.budget.shed(Shed::Sample);
        let &Trace { time, trigger, weight, .. } = trace;
        let loss = Loss { time, trigger, samples: trigger.samples_in(weight) };
        self.recorder.iter_mut().for_each(|recorder| recorder.add_loss(loss));
        self.live.add_loss(loss, Some(&trace.owner));
    }

    /// Notes that everything up to `time` has been taken in, and how the wall `clock` stands.
    pub fn advance(&mut self, time: Monotonic, clock: WallClock) {
        let Self { tables, live, recorder, .. } = self;
        tables.reached = tables.reached.max(time);
        live.fit(&tables.threads);
        if live.samples_more_than(self.trigger) {
            self.extra_sampling_at = Some(tables.reached);
        }
        if let Some(recorder) = recorder {
            if let Some(threads) = recorder.archive.take_inherited(recorder.boot()) {
                tables
                    .threads
                    .inherit(threads, &tables.processes)
                    .into_iter()
                    .for_each(|it| recorder.note_thread(it));
            }
            recorder.advance(tables, clock);
        }
        self.retention.maintain(&mut Kept { tables, live, recorder: recorder.as_mut() });
    }

    /// Hands all that it has taken in to the archive, and records no more.
    pub fn stop_recording(&mut self) {
        self.recorder.take().into_iter().for_each(|mut recorder| recorder.commit(&mut self.tables));
    }

    /// The time up to which everything has been taken in.
    pub fn reached(&self) -> Monotonic {
        self.tables.reached
    }
}

/// Queries and live requests.
impl History {
    /// What queries of the past are answered from. None unless it records.
    pub fn snapshot(&mut self) -> Option<Snapshot> {
        Some(self.recorder.as_mut()?.snapshot(&self.tables))
    }

    /// The processes that are alive, oldest first.
    pub fn living_processes(&self) -> Vec<ProcessRecord> {
        let mut living: Vec<_> =
            self.tables.processes.iter().filter(|it| it.ended.is_none()).cloned().collect();
        living.sort_by_key(|record| record.started);
        living
    }

    /// Takes back a process that has ended, so that a live request can be about it.
    pub fn recall(&mut self, record: ProcessRecord) {
        self.tables.processes.set(record);
    }

    /// Begins to collect the samples of `trigger`, from now on.
    pub fn begin_live(
        &mut self,
        query: &Query,
        trigger: Trigger,
        thread_pid: Option<Pid>,
    ) -> Result<LiveId, QueryError> {
        let selection = Selection::of_present(&self.tables, &query.filter, thread_pid)?;
        let descendants = selection.descendants(&query.filter, &self.tables.processes);
        Ok(self.live.insert(Collection::new(
            query.clone(),
            selection,
            descendants,
            trigger,
            Monotonic::now(),
        )))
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
        let namesakes =
            self.recorder.as_ref().map(|recorder| recorder.archive.namesakes()).unwrap_or_default();
        let known: Vec<_> = self.tables.frames.iter().chain(namesakes.iter()).collect();
        Some(live::profile(&self.tables, self.live.stacks(), &known, self.live.get(id)?, span, part))
    }

    /// How many samples a collection holds.
    pub fn live_samples(&self, id: LiveId) -> u64 {
        self.live.get(id).map_or(0, |collection| live::samples(&self.tables, collection))
    }

    /// Drops a collection.
    pub fn end_live(&mut self, id: LiveId) {
        self.live.remove(id);
    }
}

/// Memory.
impl History {
    /// The memory that it takes, roughly, without what live requests have collected.
    pub fn bytes(&self) -> usize {
        self.tables.bytes() + self.recorder.as_ref().map_or(0, |it| it.bytes() + it.archive.memory_bytes())
    }

    /// The same without the named frames, which it shares with live requests and the unwinder's caches.
    pub fn bytes_without_frames(&self) -> usize {
        self.bytes().saturating_sub(self.tables.frames.bytes())
    }

    /// The part of its memory which is frames that the unwinder's caches have. No shrinking frees those.
    pub fn cached_frame_bytes(&self) -> usize {
        self.tables.frames.cached_bytes()
    }

    /// The memory that live requests have collected, roughly.
    pub fn live_bytes(&self) -> usize {
        self.live.bytes()
    }

    /// How many frames it has names for.
    pub fn frame_count(&self) -> usize {
        self.tables.frames.count()
    }

    /// About how many threads are alive.
    pub fn living_threads(&self) -> usize {
        self.tables.threads.living()
    }

    /// Lets live requests hold `bytes` together. Beyond that the largest are thinned.
    pub fn allow_live(&mut self, bytes: usize) {
        self.live.allow(bytes, &self.tables.threads);
    }

    /// Lets it hold `bytes` without its frames. Segments in memory then lose detail over the next moments.
    pub fn allow(&mut self, bytes: usize) {
        let Some(archive) = self.recorder.as_ref().map(|recorder| &recorder.archive) else { return };
        archive.allow_memory(
            bytes.saturating_sub(self.bytes_without_frames().saturating_sub(archive.memory_bytes())),
        );
    }

    /// Frees what has ended from its tables.
    pub fn tidy(&mut self) {
        let Self { tables, live, recorder, .. } = self;
        self.retention.give_up(&mut Kept { tables, live, recorder: recorder.as_mut() });
    }

    /// Frees `bytes` at once, by dropping time if it has to.
    pub fn give_up(&mut self, bytes: usize) {
        let target = self.bytes().saturating_sub(bytes);
        self.tidy();
        self.recorder
            .iter()
            .for_each(|recorder| recorder.archive.give_up(self.bytes().saturating_sub(target)));
    }

    /// Whether the caches may still hold what a request's extra samples have brought in.
    pub fn is_after_extra_sampling(&self) -> bool {
        self.live.samples_more_than(self.trigger)
            || self.extra_sampling_at.is_some_and(|time| self.tables.reached - time < AFTER_EXTRA_SAMPLING)
    }
}
