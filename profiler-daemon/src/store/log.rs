//! The segment that is being recorded. Every few seconds it gains a record, with what its dictionaries have gained.

use std::io::{self, Cursor};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;

use super::archive::Archive;
use super::dictionary::Dictionary;
use super::index::{Header, Index, Outage, Part, RecordWriter, kind};
use super::level::Level;
use super::namesakes::NamesakeFinder;
use super::segment::{CAUSES, Home, Segment};
use super::stacks::{Totals, Weighted, encode_stacks};
use super::summary::{Cell, LossRow};
use super::summary_writer::SummaryWriter;
use crate::model::{Cause, Throttled};
use crate::time::{Monotonic, SECOND, WallClock, nanos};
use crate::trace::{FrameId, Owner, ProcessKey, ProcessRecord, StackTree, Thread, ThreadKey};

const ZSTD_LEVEL: i32 = 1;

/// One daemon's time, from its start to its end.
#[derive(Clone, Debug)]
pub struct Run {
    /// The kernel's boot id.
    pub boot: String,
    /// What it samples, as any text that is the same for the same scope. Empty for the whole host.
    pub scope: String,
    /// When it began to sample.
    pub start: Monotonic,
    /// The nanoseconds between two samples.
    pub period: u64,
    /// The wall clock at the start. Buckets stay on its whole seconds, whatever steps follow.
    pub clock: WallClock,
}

impl Run {
    /// The number of the second that has `time`.
    pub fn second(&self, time: Monotonic) -> u64 {
        time.0.saturating_add(self.clock.origin_nanos()) / SECOND
    }

    /// The time of that `second`.
    pub fn span_of(&self, second: u64) -> Range<Monotonic> {
        let start = Monotonic((second * SECOND).saturating_sub(self.clock.origin_nanos()));
        start..start + Duration::from_secs(1)
    }
}

/// A growing segment.
pub struct Log {
    /// The frames of its samples and threads.
    pub dictionary: Dictionary,
    /// Its records so far.
    segment: Segment,
    summary: SummaryWriter,
    /// The number of the present block, and how many rows its records have.
    block: u32,
    block_rows: u64,
    next: NextRecord,
    namesakes: NamesakeFinder,
    archive: Archive,
}

/// What the next record gets, beside what the dictionary and the summary have gained.
#[derive(Default)]
struct NextRecord {
    tree: StackTree,
    rows: Vec<Weighted>,
    /// By address. Holding each keeps that from being reused.
    owners: HashMap<usize, (Arc<Owner>, u32)>,
    outages: Vec<Outage>,
    discounted: usize,
}

impl Log {
    pub(super) fn new(header: Header, archive: Archive) -> Self {
        Self {
            namesakes: NamesakeFinder::default(),
            archive,
            dictionary: Dictionary::default(),
            summary: SummaryWriter::new(header.period, Level::LOG),
            segment: Segment::new(header, Home::Memory(Vec::new())),
            block: 1,
            block_rows: 0,
            next: NextRecord::default(),
        }
    }

    /// Whether the present block has anything of this process.
    pub fn knows_process(&self, key: ProcessKey) -> bool {
        self.summary.knows_process(key)
    }

    /// Whether the present block has anything of this thread.
    pub fn knows_thread(&self, key: ThreadKey) -> bool {
        self.summary.knows_thread(key)
    }

    /// Adds a process, or replaces what was added of it.
    pub fn add_process(&mut self, record: &ProcessRecord) {
        self.summary.add_process(record);
    }

    /// Adds a thread, or replaces what was added of it. `frames` are those of its creation.
    pub fn add_thread(&mut self, thread: &Thread, frames: &[u32]) {
        self.summary.add_thread(thread, frames);
    }

    fn owner(&mut self, owner: &Arc<Owner>) -> u32 {
        let known = self.next.owners.entry(Arc::as_ptr(owner).addr());
        known.or_insert_with(|| (Arc::clone(owner), self.summary.owner(owner))).1
    }

    /// Adds a sample, whose `frames` are numbers in the dictionary.
    pub fn add_sample(&mut self, second: u64, owner: &Arc<Owner>, frames: &[FrameId], weight: u64) {
        let cell = Cell { second, owner: self.owner(owner), samples: 1, weight, ..Cell::default() };
        let (stack, stratum) = (self.next.tree.intern(frames), self.summary.add_cell(cell));
        self.next.rows.push(Weighted { stack, stratum, totals: Totals { samples: 1, own: 1, weight } });
    }

    /// Adds to the scheduler's count for `owner`.
    pub fn add_kernel_cpu(&mut self, second: u64, owner: &Arc<Owner>, kernel_cpu: u64) {
        let cell = Cell { second, owner: self.owner(owner), kernel_cpu, ..Cell::default() };
        self.summary.add_cell(cell);
    }

    /// Adds lost `samples`, and `nanos` to the time that `second` lacks.
    pub fn add_loss(&mut self, second: u64, samples: u64, nanos: i64) {
        self.summary.add_loss(LossRow { second, samples, nanos });
    }

    /// Adds how much the cgroup of `members` was throttled.
    pub fn add_throttling(
        &mut self,
        second: u64,
        members: impl Iterator<Item = Owner>,
        throttled: Throttled,
    ) {
        let members = members.map(|owner| self.summary.owner(&owner)).collect();
        self.summary.add_throttling(second, members, throttled);
    }

    /// Adds a time in which nothing could be sampled.
    pub fn add_outage(&mut self, span: Range<Monotonic>, cause: Cause) {
        self.next.outages.push(outage(span, cause));
    }

    /// The segment as it would be if a record were added now, at `until`.
    pub fn preview(
        &mut self,
        until: Monotonic,
        clock: WallClock,
        cpus_left_out: &[u32],
    ) -> io::Result<Segment> {
        let Self { dictionary, segment, summary, block, next, archive, .. } = self;
        let is_first = segment.outline.extent.is_none();
        if is_first {
            // Not before now, since the folder may not have been listed when the log began.
            let (header, state) = (Arc::make_mut(&mut segment.header), archive.state());
            (header.age_limit, header.disk_limit) = (nanos(state.age), state.disk);
            for earlier in state.segments.iter().map(|it| &it.header) {
                header.sequence = header.sequence.max(earlier.sequence.saturating_add(1));
                header.began = header.began.min(earlier.began);
            }
        }
        let found = self.namesakes.find(dictionary);
        archive.state().namesakes.add(found, segment.header.sequence);
        let (mut from, mut end) = (segment.span.end, until);
        if let Some([first, last]) = summary.new_seconds() {
            (from, end) = (from.min(segment.bucket(first).start), end.max(segment.bucket(last).end));
        }
        let part = Part { block: *block, from: from.0, until: end.0, ..Part::default() };
        let (stacks, size) =
            encode_stacks(&next.tree, &mut next.rows, segment.period(), dictionary, |id, _| id.0);

        let mut record = RecordWriter::new(Cursor::new(Vec::new()), is_first, ZSTD_LEVEL)?;
        record.add(Part { kind: kind::DICTIONARY, ..Part::default() }, &dictionary.gained())?;
        record.add(
            Part { kind: kind::SUMMARY, rows: summary.new_records() as u64, ..part },
            &summary.gained(),
        )?;
        record.add(size.describe(part), &stacks)?;
        let (bytes, index) = record.finish(Index {
            header: is_first.then(|| Header::clone(&segment.header)),
            until: until.0,
            anchor: clock.origin_nanos(),
            parts: Vec::new(),
            outages: next.outages.clone(),
            cpus_left_out: cpus_left_out.to_vec(),
        })?;

        let (start, bytes) = (if is_first { 0 } else { segment.bytes }, bytes.into_inner());
        let mut grown = segment.clone().with_record(index, start + bytes.len() as u64);
        if let Home::Memory(pieces) = &mut grown.home {
            pieces.push((start, bytes.into()));
        }
        Ok(grown)
    }

    /// Makes the last [`Log::preview`] final, and hands it to the archive. Nothing may have been added since.
    pub fn commit(&mut self, previewed: Segment) {
        self.block_rows += self.new_rows() as u64;
        self.dictionary.commit();
        self.summary.commit();
        self.archive.publish(previewed.clone());
        (self.segment, self.next) = (previewed, NextRecord::default());
    }

    /// Ends the present block, right after a commit. The next needs all living processes and threads again.
    pub fn begin_block(&mut self) {
        self.summary = SummaryWriter::new(self.segment.period(), Level::LOG);
        (self.block, self.block_rows) = (self.block + 1, 0);
    }

    /// Notes that the processes and threads so far are those that a block begins with. However many live, they never
    /// make it full.
    pub fn discount_rows(&mut self) {
        self.next.discounted = self.summary.new_records();
    }

    /// How much the next record has so far.
    pub fn new_rows(&self) -> usize {
        self.next.rows.len().max(self.next.tree.bytes() / 128) + self.summary.new_records()
            - self.next.discounted
    }

    /// How many rows the present block's records have.
    pub fn block_rows(&self) -> u64 {
        self.block_rows
    }

    /// Its records so far.
    pub fn segment(&self) -> &Segment {
        &self.segment
    }

    /// The memory that it takes, without its records.
    pub fn bytes(&self) -> usize {
        self.dictionary.bytes()
            + self.summary.bytes()
            + self.next.tree.allocated_bytes()
            + size_of_val(&self.next.rows[..])
    }
}

pub(super) fn outage(span: Range<Monotonic>, cause: Cause) -> Outage {
    let cause = CAUSES.iter().position(|&known| known == cause).unwrap_or(0) as u32;
    Outage { from: span.start.0, until: span.end.0, cause }
}

/// The header of a log of `run` that begins at `from`.
pub(super) fn header(run: &Run, from: Monotonic) -> Header {
    Header {
        id: fresh_id(),
        boot: run.boot.clone(),
        grid: run.clock.origin_nanos(),
        from: from.0,
        run_start: run.start.0,
        began: run.start.0 + run.clock.origin_nanos(),
        period: run.period,
        scope: run.scope.clone(),
        ..Header::default()
    }
}

/// An id that no other segment has. The generator's own seed could repeat after a reboot.
pub(super) fn fresh_id() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}
