//! Where the parts of a segment's blocks are, and how much they hold.

use std::ops::Range;

use super::index::Part;
use crate::time::Monotonic;

/// What a byte of a part takes once it is decoded. A summary's become records with names.
const DECODED: u64 = 4;
const DECODED_SUMMARY: u64 = 16;

/// A part, with its offset.
#[derive(Clone, Copy)]
pub struct Placed(pub u64, pub Part);

impl Placed {
    pub fn span(&self) -> Range<Monotonic> {
        Monotonic(self.1.from)..Monotonic(self.1.until)
    }
}

/// Samples that are read together, with the processes and threads of their time.
#[derive(Clone)]
pub struct Block {
    /// All its data lies in this time. Data that came late makes it overlap the block before.
    pub extent: Range<Monotonic>,
    pub(super) summary: Vec<Placed>,
    pub(super) stacks: Vec<Placed>,
}

impl Block {
    /// What it takes in storage.
    pub fn bytes(&self) -> u64 {
        self.summary.iter().chain(&self.stacks).map(|it| u64::from(it.1.length)).sum()
    }

    /// How many rows of any kind it has. Reading it takes time and memory for each.
    pub(super) fn rows(&self) -> u64 {
        self.summary.iter().chain(&self.stacks).fold(0, |sum, it| it.1.rows.saturating_add(sum))
    }

    /// The distinct stacks, their frames, and their weight, of the parts that overlap `span`.
    pub fn stacks_in(&self, span: &Range<Monotonic>) -> [f64; 3] {
        let parts = || self.stacks_overlapping(span).map(|it| it.1);
        let fields: [fn(Part) -> u64; 3] = [|it| it.stacks, |it| it.frames, |it| it.weight];
        fields.map(|field| parts().map(|part| field(part) as f64).sum())
    }

    pub(super) fn stacks_overlapping(&self, span: &Range<Monotonic>) -> impl Iterator<Item = &Placed> {
        self.stacks.iter().filter(|it| it.span().start < span.end && span.start < it.span().end)
    }
}

/// What a segment's blocks come to.
#[derive(Clone, Default)]
pub struct Outline {
    /// From the start of the first to the end of the last. None if there are none.
    pub extent: Option<Range<Monotonic>>,
    /// What they take in storage.
    pub bytes: u64,
    /// About how much memory it takes to read the largest.
    most_decoded: u64,
}

impl Outline {
    pub(super) fn of(blocks: &[Block]) -> Self {
        let extents = blocks.iter().map(|block| block.extent.clone());
        let decoded = |it: &Block| DECODED_SUMMARY * raw_bytes(&it.summary) + DECODED * raw_bytes(&it.stacks);
        Self {
            extent: extents.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end)),
            bytes: blocks.iter().map(Block::bytes).sum(),
            most_decoded: blocks.iter().map(decoded).max().unwrap_or(0),
        }
    }

    /// About how much memory it takes to read any one of them, with the parts of this `dictionary`.
    pub(super) fn reading_bytes(&self, dictionary: &[Placed]) -> u64 {
        DECODED * raw_bytes(dictionary) + self.most_decoded
    }
}

fn raw_bytes(parts: &[Placed]) -> u64 {
    parts.iter().map(|it| u64::from(it.1.raw_length)).sum()
}
