//! One span of history: where its parts are, and how to read them.

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use prost::bytes::Bytes;

use super::block::{Block, Outline, Placed};
use super::dictionary::Dictionary;
use super::index::{self, Header, Index, LEAD_BYTES, MAX_PART_BYTES, Outage, PREFACE_BYTES, kind};
use super::level::Level;
use super::stacks::StoredStacks;
use super::summary::{self, Summary};
use super::table::corrupt;
use crate::model::Cause;
use crate::sync::lock;
use crate::time::{Monotonic, SECOND};

/// The causes of outages, by the numbers that they are stored as.
pub const CAUSES: [Cause; 3] = [Cause::NotRunning, Cause::Lost, Cause::Unreadable];

/// Whether `error` says that a file is corrupt, cut short or gone. Others may pass.
pub fn is_damage(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidData, NotFound, UnexpectedEof};
    [InvalidData, NotFound, UnexpectedEof].contains(&error.kind())
}

/// Where a segment's bytes are.
#[derive(Clone)]
pub enum Home {
    /// In pieces, each with its offset. No record crosses them.
    Memory(Vec<(u64, Arc<[u8]>)>),
    File(Arc<Path>),
}

impl Home {
    fn read(&self, offset: u64, length: usize) -> io::Result<Cow<'_, [u8]>> {
        match self {
            Self::Memory(pieces) => {
                let piece = pieces[..pieces.partition_point(|(start, _)| *start <= offset)].last();
                let bytes = piece.and_then(|(start, it)| it.get((offset - start) as usize..)?.get(..length));
                bytes.map(Cow::Borrowed).ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
            }
            // Not mapped: a page that fails would then read as zeros.
            Self::File(path) => {
                let mut bytes = vec![0; length];
                File::open(path)?.read_exact_at(&mut bytes, offset)?;
                Ok(bytes.into())
            }
        }
    }
}

/// A segment. It never changes: a log that grows is a new one with the same id.
#[derive(Clone)]
pub struct Segment {
    pub(super) header: Arc<Header>,
    /// The time that it accounts for, by its boot's clock.
    pub span: Range<Monotonic>,
    /// The date of that clock's 0, in nanoseconds since 1970.
    pub(super) anchor: u64,
    pub(super) outages: Vec<Outage>,
    /// The CPUs that were not sampled at its end.
    pub cpus_left_out: Arc<[u32]>,
    pub(super) dictionary: Vec<Placed>,
    /// Oldest first. Those of a merged file are listed only when needed, so that memory does not grow with the folder.
    pub(super) blocks: Option<Vec<Block>>,
    /// What they come to.
    pub outline: Outline,
    /// A small block for all its time, without threads or brief processes, and with few stacks.
    pub overview: Option<Block>,
    pub(super) home: Home,
    /// Where its last record ends.
    pub(super) bytes: u64,
    /// Whether its file goes on after that.
    pub(super) is_torn: bool,
    /// The times whose parts readers have found corrupt.
    pub(super) damage: Arc<Mutex<Vec<Range<Monotonic>>>>,
}

impl Segment {
    /// A segment without records.
    pub(super) fn new(header: Header, home: Home) -> Self {
        Self {
            span: Monotonic(header.from)..Monotonic(header.from),
            anchor: header.grid,
            header: Arc::new(header),
            outages: Vec::new(),
            cpus_left_out: Arc::default(),
            dictionary: Vec::new(),
            blocks: Some(Vec::new()),
            outline: Outline::default(),
            overview: None,
            home,
            bytes: PREFACE_BYTES as u64,
            is_torn: false,
            damage: Arc::default(),
        }
    }

    /// Reads the indexes in the `length` bytes at `home`. A log is kept up to its first bad record.
    pub(super) fn open(home: Home, length: u64) -> io::Result<Self> {
        let version = index::version_in(&home.read(0, PREFACE_BYTES)?).ok_or_else(corrupt)?;
        if version > index::VERSION {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let (mut first, end) = read_record(&home, PREFACE_BYTES as u64, length)?;
        let header = first.header.take().filter(|it| it.period > 0).ok_or_else(corrupt)?;
        let mut segment = Self::new(header, home);
        segment.check_parts(&first)?;
        segment.add_parts(first, end);
        while segment.bytes < length && !segment.is_torn {
            let next = read_record(&segment.home, segment.bytes, length);
            match next.and_then(|(index, end)| segment.check_parts(&index).map(|()| (index, end))) {
                Ok((index, end)) => segment.add_parts(index, end),
                Err(error) if is_damage(&error) => segment.is_torn = true,
                Err(error) => return Err(error),
            }
        }
        Ok(segment.outlined())
    }

    /// A power cut can leave any page of a log's tail unwritten, and each record builds on all before it.
    fn check_parts(&self, next: &Index) -> io::Result<()> {
        for Placed(offset, part) in self.place(next).filter(|_| self.level() == Level::LOG) {
            if crc32fast::hash(&self.home.read(offset, part.length as usize)?) != part.checksum {
                return Err(corrupt());
            }
        }
        Ok(())
    }

    fn place<'a>(&self, next: &'a Index) -> impl Iterator<Item = Placed> + use<'a> {
        next.parts.iter().scan(self.bytes + LEAD_BYTES as u64, |offset, &part| {
            Some(Placed(std::mem::replace(offset, *offset + u64::from(part.length)), part))
        })
    }

    /// With the record that follows its last, and that ends at the offset `end`.
    pub(super) fn with_record(mut self, index: Index, end: u64) -> Self {
        self.add_parts(index, end);
        self.outlined()
    }

    fn outlined(self) -> Self {
        Self { outline: Outline::of(self.blocks.as_deref().unwrap_or_default()), ..self }
    }

    fn add_parts(&mut self, index: Index, end: u64) {
        let mut blocks = self.blocks.take().unwrap_or_default();
        for placed in self.place(&index) {
            let (part, extent) = (placed.1, placed.span());
            if part.kind == kind::DICTIONARY {
                self.dictionary.push(placed);
            } else if [kind::SUMMARY, kind::STACKS].contains(&part.kind) {
                // Only a log's blocks have more than one part of a kind.
                let parts = || Vec::with_capacity(1);
                let new = || Block { extent: extent.clone(), summary: parts(), stacks: parts() };
                let block = if part.block == 0 {
                    self.overview.get_or_insert_with(new)
                } else {
                    blocks.extend((part.block as usize > blocks.len()).then(new));
                    let last = blocks.len() - 1;
                    &mut blocks[last]
                };
                block.extent = block.extent.start.min(extent.start)..block.extent.end.max(extent.end);
                if part.kind == kind::SUMMARY { &mut block.summary } else { &mut block.stacks }.push(placed);
            }
        }
        self.span.end = self.span.end.max(Monotonic(index.until));
        // The processes of the last block go on living while nothing is recorded.
        for block in blocks.last_mut().into_iter().chain(&mut self.overview) {
            block.extent.end = block.extent.end.max(self.span.end);
        }
        self.blocks = Some(blocks);
        self.outages.extend(index.outages);
        (self.anchor, self.cpus_left_out, self.bytes) = (index.anchor, index.cpus_left_out.into(), end);
    }

    /// The same without the list of its blocks, if that is quick to read again.
    pub(super) fn unlisted(self) -> Self {
        if self.is_on_disk() && self.level() != Level::LOG { Self { blocks: None, ..self } } else { self }
    }

    /// Its blocks, oldest first.
    pub(super) fn list_blocks(&self) -> io::Result<Cow<'_, [Block]>> {
        if let Some(blocks) = &self.blocks {
            return Ok(blocks.into());
        }
        let again = Self::open(self.home.clone(), self.bytes)?;
        again.blocks.filter(|_| again.header == self.header).map(Cow::Owned).ok_or_else(corrupt)
    }

    pub(super) fn id(&self) -> u64 {
        self.header.id
    }

    /// Those of the segments that it replaces, and its own.
    pub(super) fn ids(&self) -> impl Iterator<Item = u64> {
        self.header.replaces.iter().copied().chain([self.id()])
    }

    /// What it takes in storage.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// About how much memory it takes to read its dictionary and any one block.
    pub(super) fn reading_bytes(&self) -> u64 {
        self.outline.reading_bytes(&self.dictionary)
    }

    /// How much detail it has.
    pub fn level(&self) -> Level {
        Level(self.header.level)
    }

    /// The weight of a sample that stands for no others.
    pub fn period(&self) -> u64 {
        self.header.period
    }

    /// What was sampled: see [`Run`](super::Run).
    pub fn scope(&self) -> &str {
        &self.header.scope
    }

    /// Whether it is read from a file.
    pub fn is_on_disk(&self) -> bool {
        matches!(self.home, Home::File(_))
    }

    /// The time of the bucket that begins with `second`.
    pub fn bucket(&self, second: u64) -> Range<Monotonic> {
        let time = |second: u64| Monotonic(second.saturating_mul(SECOND).saturating_sub(self.header.grid));
        time(second)..time(second.saturating_add(self.level().bucket_seconds()))
    }

    /// When the bucket that has `time` begins.
    pub(super) fn bucket_start(&self, time: Monotonic) -> Monotonic {
        let width = self.level().bucket_seconds();
        self.bucket(time.0.saturating_add(self.header.grid) / SECOND / width * width).start
    }

    pub(super) fn read(&self, Placed(offset, part): &Placed) -> io::Result<Bytes> {
        Ok(part.open(&self.home.read(*offset, part.length as usize)?)?.into())
    }

    /// Its frames.
    pub fn dictionary(&self) -> io::Result<Dictionary> {
        Dictionary::decode(self.dictionary.iter().map(|part| self.read(part)))
    }

    /// The summary of `block`, with `shift` added to its times.
    pub fn summary(&self, block: &Block, shift: Duration) -> io::Result<Summary> {
        Summary::decode(block.summary.iter().map(|part| self.read(part)), &self.header, shift)
    }

    /// Whether `block` has a process or thread with this `id`. It is much quicker than its summary.
    pub fn mentions(&self, block: &Block, id: u32) -> io::Result<bool> {
        block
            .summary
            .iter()
            .try_fold(false, |found, part| Ok(found || summary::mentions(self.read(part)?, id)?))
    }

    /// The stacks of the parts of `block` that overlap `span`. Its summary has so many `cells`. `on_error` hears of each
    /// part that is left out.
    pub fn stacks(
        &self,
        block: &Block,
        cells: usize,
        span: &Range<Monotonic>,
        mut on_error: impl FnMut(Range<Monotonic>, io::Error),
    ) -> StoredStacks {
        let mut stacks = StoredStacks::default();
        for part in block.stacks_overlapping(span) {
            if let Err(error) = self.read(part).and_then(|bytes| stacks.append(bytes, cells)) {
                on_error(part.span(), error);
            }
        }
        stacks
    }

    /// Remembers that the data of `span` is corrupt, and logs the first such finding.
    pub fn note_damage(&self, span: Range<Monotonic>) {
        let mut damage = lock(&self.damage);
        if let (Home::File(path), true) = (&self.home, damage.is_empty()) {
            tracing::warn!("{} is corrupt or gone, so history has a gap", path.display());
        }
        if !damage.contains(&span) {
            damage.push(span);
        }
    }
}

/// The index of the record at `offset`, and where the record ends.
fn read_record(home: &Home, offset: u64, length: u64) -> io::Result<(Index, u64)> {
    let lead = home.read(offset, LEAD_BYTES)?;
    let [parts, index] = index::lengths_in(&lead);
    let start = offset + LEAD_BYTES as u64 + parts;
    if start + index > length || index > MAX_PART_BYTES as u64 {
        return Err(corrupt());
    }
    Ok((Index::open(&lead, &home.read(start, index as usize)?)?, start + index))
}
