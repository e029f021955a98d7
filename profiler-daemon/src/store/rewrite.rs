//! Merges consecutive segments into one, which may have less detail. It holds about one block at a time.

use std::borrow::Cow;
use std::io::{self, Seek, Write};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::block::Block;
use super::dictionary::Dictionary;
use super::draft::{Draft, Purpose, Source};
use super::index::{Header, Index, Outage, Part, RecordWriter, kind};
use super::level::Level;
use super::log::outage;
use super::segment::{Segment, is_damage};
use super::sizes::Sizes;
use super::snapshot::cause_between;
use crate::budget::Hold;
use crate::model::Cause;
use crate::time::Monotonic;

const ZSTD_LEVEL: i32 = 5;
/// An overview has about this many stacks, or this part of the segment's if that is fewer.
const OVERVIEW_STACKS: u64 = 4000;
const OVERVIEW_PART: u64 = 16;
/// It lists a brief process that has at least one part in this many of the time.
const LISTED_PART: u64 = 2000;
/// Smaller segments are as quick to read whole.
const OVERVIEW_FROM_ROWS: u64 = 16_000;
const EVERYTHING: Range<Monotonic> = Monotonic(0)..Monotonic::NEVER;

/// The blocks of one input, or why they cannot be listed.
type BlockList<'a> = io::Result<Cow<'a, [Block]>>;

/// What [`rewrite`] has written.
pub struct Rewritten<Sink> {
    pub sink: Sink,
    /// Its only record's.
    pub index: Index,
    /// How many of the segments it replaces.
    pub replaced: usize,
    pub dictionary: Dictionary,
}

/// Writes `inputs` at `level` as the segment `id`, or as many of the first as one dictionary has room for. What is
/// corrupt in them becomes a gap. `held` follows the memory that this takes. It is `Interrupted` if a request needs that.
pub fn rewrite<Sink: Write + Seek>(
    inputs: &[Arc<Segment>],
    (id, level): (u64, Level),
    sizes: Sizes,
    sink: Sink,
    held: &mut Hold,
) -> io::Result<Rewritten<Sink>> {
    let period = inputs[0].period();
    let lists: Vec<BlockList<'_>> = inputs.iter().map(|input| input.list_blocks()).collect();
    let mut merge = Merge {
        record: RecordWriter::new(sink, true, ZSTD_LEVEL)?,
        dictionary: Dictionary::default(),
        draft: Draft::new(Purpose::Block, level, period),
        overview: overview_for(&lists).map(|purpose| Draft::new(purpose, level, period)),
        blocks: 0,
        calls: 0,
        outages: Vec::new(),
        level,
        sizes,
        held,
    };
    let mut replaced = 0;
    for (input, list) in inputs.iter().zip(lists) {
        if replaced > 0 && merge.dictionary.bytes() >= sizes.merged_dictionary {
            break;
        }
        if let Some(previous) = inputs[..replaced].last().filter(|it| it.span.end < input.span.start) {
            merge.outages.push(outage(previous.span.end..input.span.start, cause_between(previous, input)));
        }
        merge.add_segment(input, list)?;
        replaced += 1;
    }
    merge.end_block(period)?;

    let Merge { mut record, mut dictionary, overview, outages, .. } = merge;
    overview.map(|draft| draft.write(0, &mut dictionary, &mut record)).transpose()?;
    record.add(Part { kind: kind::DICTIONARY, ..Part::default() }, &dictionary.gained())?;
    let (used, last) = (&inputs[..replaced], &inputs[replaced - 1]);
    let header = Header {
        id,
        level: level.0,
        sequence: last.header.sequence,
        began: used.iter().fold(u64::MAX, |began, it| began.min(it.header.began)),
        replaces: used.iter().flat_map(|it| it.ids()).collect(),
        is_full: replaced < inputs.len(),
        age_limit: last.header.age_limit,
        disk_limit: last.header.disk_limit,
        ..Header::clone(&inputs[0].header)
    };
    let (sink, index) = record.finish(Index {
        header: Some(header),
        until: last.span.end.0,
        anchor: last.anchor,
        parts: Vec::new(),
        outages,
        cpus_left_out: last.cpus_left_out.to_vec(),
    })?;
    Ok(Rewritten { sink, index, replaced, dictionary })
}

fn overview_for(lists: &[BlockList<'_>]) -> Option<Purpose> {
    let blocks = || lists.iter().flatten().flat_map(|list| list.iter());
    let rows = blocks().map(Block::rows).fold(0, u64::saturating_add);
    let weight = blocks().map(|block| block.stacks_in(&EVERYTHING)[2]).sum::<f64>() as u64;
    (rows >= OVERVIEW_FROM_ROWS).then(|| Purpose::Overview {
        threshold: weight / OVERVIEW_STACKS.min(rows / OVERVIEW_PART),
        least_listed: weight / LISTED_PART,
    })
}

struct Merge<'a, Sink> {
    record: RecordWriter<Sink>,
    dictionary: Dictionary,
    draft: Draft,
    overview: Option<Draft>,
    blocks: u32,
    /// How many calls the inputs have that began within the draft. All of them may be new to the dictionary.
    calls: usize,
    outages: Vec<Outage>,
    level: Level,
    sizes: Sizes,
    held: &'a mut Hold,
}

impl<Sink: Write + Seek> Merge<'_, Sink> {
    fn add_segment(&mut self, input: &Segment, list: BlockList<'_>) -> io::Result<()> {
        self.outages.extend(&input.outages);
        let read = list.and_then(|blocks| Ok((blocks, input.dictionary()?)));
        let Some((blocks, dictionary)) = self.unless_damaged(read, input, input.span.clone())? else {
            return Ok(());
        };
        self.calls += dictionary.call_count();
        for block in &*blocks {
            if self.held.budget().is_burst_waiting() {
                return Err(io::ErrorKind::Interrupted.into());
            }
            if self.draft.rows().saturating_add(block.rows()) > self.sizes.block_rows {
                self.end_block(input.period())?;
            }
            self.add_block(input, block, &dictionary)?;
        }
        if !self.sizes.has_room_for_calls(self.calls) {
            self.end_block(input.period())?;
        }
        Ok(())
    }

    fn add_block(&mut self, input: &Segment, block: &Block, dictionary: &Dictionary) -> io::Result<()> {
        let read = input.summary(block, Duration::ZERO).and_then(|summary| {
            // With only some of its stacks, a block's totals would be untrue.
            let mut failure = None;
            let stacks =
                input.stacks(block, summary.cells.len(), &EVERYTHING, |_, error| failure = Some(error));
            failure.map_or(Ok((summary, stacks)), Err)
        });
        let span = block.extent.start.max(input.span.start)..block.extent.end.min(input.span.end);
        let Some((summary, stacks)) = self.unless_damaged(read, input, span.clone())? else { return Ok(()) };
        let (extent, level) = (block.extent.clone(), input.level());
        let source = Source { summary: &summary, stacks: &stacks, dictionary, extent, span, level };
        std::iter::once(&mut self.draft)
            .chain(&mut self.overview)
            .try_for_each(|draft| draft.add(&source))?;
        let drafts: usize = std::iter::once(&self.draft).chain(&self.overview).map(Draft::bytes).sum();
        self.held.set(Sizes::during_merge(drafts, dictionary.bytes(), self.dictionary.bytes()));
        Ok(())
    }

    /// What was `read`, or None once `span` is noted as a gap. An error that may pass must not become one for good.
    fn unless_damaged<T>(
        &mut self,
        read: io::Result<T>,
        input: &Segment,
        span: Range<Monotonic>,
    ) -> io::Result<Option<T>> {
        match read {
            Err(error) if is_damage(&error) && error.kind() != io::ErrorKind::NotFound => {
                input.note_damage(span.clone());
                self.outages.push(outage(span, Cause::Unreadable));
                Ok(None)
            }
            read => read.map(Some),
        }
    }

    fn end_block(&mut self, period: u64) -> io::Result<()> {
        let draft = std::mem::replace(&mut self.draft, Draft::new(Purpose::Block, self.level, period));
        self.calls = 0;
        self.blocks += u32::from(draft.write(self.blocks + 1, &mut self.dictionary, &mut self.record)?);
        Ok(())
    }
}
