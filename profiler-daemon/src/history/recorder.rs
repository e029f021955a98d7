//! Puts the samples of the daemon's own clock into the open log, with the processes and threads that they belong to.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;

use super::losses::LossCounts;
use super::tables::Tables;
use crate::model::{Cause, Frame};
use crate::store::{Archive, Log, Run, Segment, Snapshot};
use crate::time::{Monotonic, WallClock, nanos};
use crate::trace::{FrameId, Loss, NamedStack, Owner, ProcessKey, ThreadKey, Throttling, Trace, Trigger};

/// With the time that a sample takes to get here, this is what `kill -9` can cost.
const RECORD_EVERY: Duration = Duration::from_secs(5);
/// Losses are reported at most this many seconds late.
const LOSS_SECONDS: u64 = 600;
const RECENT_FRAMES: usize = 1 << 14;

/// When the log's next record is due, after one at `time`.
pub fn next_record_after(time: Monotonic) -> Monotonic {
    Monotonic((time.0 / nanos(RECORD_EVERY) + 1) * nanos(RECORD_EVERY))
}

pub struct Recorder {
    pub archive: Archive,
    run: Run,
    /// The latest reading.
    clock: WallClock,
    log: Log,
    /// By frame id: its number in the log's dictionary plus 1, or 0.
    numbers: Vec<u32>,
    /// Ids that were added lately, by a hash of the address of their frames.
    recent: Vec<FrameId>,
    stack: Vec<FrameId>,
    /// Those whose present records the log lacks.
    processes: BTreeSet<ProcessKey>,
    threads: BTreeSet<ThreadKey>,
    /// By second: its counts, and the lost samples and nanoseconds that the log has of it.
    seconds: BTreeMap<u64, (LossCounts, u64, u64)>,
}

impl Recorder {
    pub fn new(archive: Archive, run: Run) -> Self {
        let (log, clock) = (archive.begin_log(&run, run.start), run.clock);
        let (numbers, recent, stack, processes, threads, seconds) = Default::default();
        Self { archive, run, clock, log, numbers, recent, stack, processes, threads, seconds }
    }

    /// The clock whose samples it keeps.
    fn trigger(&self) -> Trigger {
        Trigger::Clock { period: self.run.period }
    }

    pub fn boot(&self) -> &str {
        &self.run.boot
    }

    /// Notes that `id` has a new meaning.
    pub fn forget_frame(&mut self, id: FrameId) {
        self.numbers.get_mut(id.0 as usize).into_iter().for_each(|number| *number = 0);
    }

    /// The frames that the log's samples have.
    pub fn used_frames(&self) -> impl Iterator<Item = FrameId> {
        (0..).zip(&self.numbers).filter(|(_, number)| **number != 0).map(|(id, _)| FrameId(id))
    }

    pub fn note_process(&mut self, key: ProcessKey) {
        self.processes.insert(key);
    }

    pub fn note_thread(&mut self, key: ThreadKey) {
        self.threads.insert(key);
    }

    /// The second of `time`, if that is within the run. `owner` gets its records, if it has ended before this block.
    fn place(&mut self, time: Monotonic, owner: &Owner) -> Option<u64> {
        if !self.log.knows_thread(owner.thread) || !self.log.knows_process(owner.process) {
            self.processes.insert(owner.process);
            self.threads.insert(owner.thread);
        }
        (time >= self.run.start).then(|| self.run.second(time))
    }

    /// Adds a sample, if it is of its clock.
    pub fn add_sample(&mut self, trace: &Trace, tables: &Tables) {
        let is_own = trace.trigger == self.trigger();
        let Some(second) = is_own.then(|| self.place(trace.time, &trace.owner)).flatten() else { return };
        self.stack.clear();
        for &id in &trace.frames {
            let known = self.numbers.get(id.0 as usize).and_then(|number| number.checked_sub(1));
            let number = known.or_else(|| self.add_frame(id, tables));
            self.stack.extend(number.map(FrameId));
        }
        if !self.stack.is_empty() {
            self.log.add_sample(second, &trace.owner, &self.stack, trace.weight);
            self.seconds.entry(second).or_default().0.sampled_weight += trace.weight;
        }
    }

    #[cold]
    fn add_frame(&mut self, id: FrameId, tables: &Tables) -> Option<u32> {
        let number = match tables.frames.parts(id) {
            Some((frame, offset)) => self.add_address(id, frame, offset, tables),
            None => self.log.dictionary.intern_labels(tables.frames.labels(id)?),
        };
        self.numbers.resize(self.numbers.len().max(id.0 as usize + 1), 0);
        self.numbers[id.0 as usize] = number + 1;
        Some(number)
    }

    /// Most new frames are other addresses in a known function, whose names need not be looked up again.
    fn add_address(&mut self, id: FrameId, frame: &Arc<Frame>, offset: u64, tables: &Tables) -> u32 {
        let place = (Arc::as_ptr(frame).addr() / size_of::<Frame>()) % RECENT_FRAMES;
        let earlier = self.recent.get(place).and_then(|&other| {
            tables.frames.parts(other).filter(|(it, _)| Arc::ptr_eq(it, frame))?;
            self.numbers.get(other.0 as usize)?.checked_sub(1)
        });
        self.recent.resize(RECENT_FRAMES, id);
        self.recent[place] = id;
        match earlier {
            Some(number) => self.log.dictionary.intern_beside(number, offset),
            None => self.log.dictionary.intern(frame, offset),
        }
    }

    pub fn add_kernel_cpu(&mut self, time: Monotonic, owner: &Arc<Owner>, nanos: u64) {
        if let Some(second) = self.place(time, owner) {
            self.log.add_kernel_cpu(second, owner, nanos);
        }
    }

    /// Counts lost samples, if they are of its clock.
    pub fn add_loss(&mut self, Loss { time, trigger, samples }: Loss) {
        if trigger == self.trigger() && time >= self.run.start {
            self.seconds.entry(self.run.second(time)).or_default().0.lost_samples += samples;
        }
    }

    pub fn add_outage(&mut self, span: Range<Monotonic>, cause: Cause) {
        self.log.add_outage(span, cause);
    }

    /// Adds how much one cgroup was throttled between two readings.
    pub fn add_throttling(&mut self, Throttling { span, members, throttled }: &Throttling, tables: &Tables) {
        let (time, records) = (
            span.start + (span.end - span.start) / 2,
            members.iter().filter_map(|&it| tables.processes.get(it)),
        );
        if time >= self.run.start {
            self.processes.extend(members.iter().filter(|&&key| !self.log.knows_process(key)));
            self.log.add_throttling(
                self.run.second(time),
                records.map(|it| Owner::of_process(it, "")),
                *throttled,
            );
        }
    }

    /// Gives the log the records that it lacks. Call it before `tables` drop any.
    pub fn save_records(&mut self, tables: &Tables) {
        let mut stacks: HashMap<*const Arc<_>, Vec<u32>> = HashMap::new();
        for thread in std::mem::take(&mut self.threads).into_iter().filter_map(|key| tables.threads.get(key))
        {
            let processes =
                thread.creation.iter().map(|(creator, _)| creator.process).chain([thread.record.process]);
            self.processes.extend(processes.filter(|&key| !self.log.knows_process(key)));
            let mut numbers = |stack: &NamedStack| {
                stack.iter().map(|it| self.log.dictionary.intern(it, it.file_offset)).collect()
            };
            let frames = thread
                .creation
                .as_ref()
                .map(|(_, stack)| &*stacks.entry(stack.as_ptr()).or_insert_with(|| numbers(stack)));
            self.log.add_thread(thread, frames.map_or(&[], Vec::as_slice));
        }
        for record in
            std::mem::take(&mut self.processes).into_iter().filter_map(|key| tables.processes.get(key))
        {
            self.log.add_process(record);
        }
    }

    /// Gives the log what has changed about each second's losses.
    fn save_losses(&mut self, reached: Monotonic) {
        for (&second, (counts, samples, time)) in
            self.seconds.iter_mut().filter(|(_, it)| it.0.lost_samples > 0)
        {
            let span = self.run.span_of(second);
            let lost = nanos(
                counts.lost_time(span.end.min(reached) - span.start.max(self.run.start), self.run.period),
            );
            if (counts.lost_samples, lost) != (*samples, *time) {
                self.log.add_loss(
                    second,
                    counts.lost_samples - *samples,
                    lost.cast_signed() - time.cast_signed(),
                );
                (*samples, *time) = (counts.lost_samples, lost);
            }
        }
        self.seconds = self.seconds.split_off(&self.run.second(reached).saturating_sub(LOSS_SECONDS));
    }

    /// The open log with everything so far.
    fn preview(&mut self, tables: &Tables) -> Option<Segment> {
        self.save_records(tables);
        self.save_losses(tables.reached);
        let preview = self.log.preview(tables.reached, self.clock, &tables.cpus_left_out);
        preview.inspect_err(|error| tracing::error!("cannot encode history: {error}")).ok()
    }

    /// All of history, up to the last sample.
    pub fn snapshot(&mut self, tables: &Tables) -> Snapshot {
        let preview = self.preview(tables);
        self.archive.snapshot(preview)
    }

    /// Adds a record to the log if that is due, by `clock`.
    pub fn advance(&mut self, tables: &mut Tables, clock: WallClock) {
        self.clock = clock;
        let is_large =
            self.log.new_rows() + self.processes.len() + self.threads.len() >= self.archive.record_rows();
        if is_large || tables.reached >= next_record_after(self.log.segment().span.end) {
            self.commit(tables);
        }
    }

    /// Adds a record to the log, and begins another block or log if that is then full.
    pub fn commit(&mut self, tables: &mut Tables) {
        let is_whole = self.preview(tables).map(|segment| self.log.commit(segment)).is_some();
        let (is_log_full, is_block_full) = self.archive.is_full(&self.log);
        if is_log_full || !is_whole {
            tables.frames.mark_used(self.used_frames());
            (self.log, self.numbers) = (self.archive.begin_log(&self.run, tables.reached), Vec::new());
        } else if is_block_full {
            self.log.begin_block();
        } else {
            return;
        }
        self.processes.extend(tables.processes.living_lines());
        self.threads
            .extend(tables.threads.iter().filter(|it| it.record.ended.is_none()).map(|it| it.record.key));
        self.save_records(tables);
        self.log.discount_rows();
    }

    /// The memory that it takes, without the log's records.
    pub fn bytes(&self) -> usize {
        self.log.bytes() + size_of_val(&self.numbers[..])
    }
}
