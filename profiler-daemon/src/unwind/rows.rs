//! The CFI of a binary that keeps showing new addresses, worked out ahead into a table of about two bytes a row.
//!
//! A look-up in `.eh_frame` takes several page faults and runs the function's CFI program. The table is built a chunk
//! of code at a time, so that no sample waits long for it, and code that never runs takes no memory.

use std::cell::Cell;
use std::ops::Range;

use hashbrown::HashMap;
use prost::encoding::{decode_varint, encode_varint};

use super::arch::Offsets;
use super::cfi::plain_rows;
use crate::elf::Image;

const CHUNK_BYTES: u64 = 512 << 10;
/// A look-up reads through the rows of this much code.
const SLICE_BYTES: u64 = 1 << 10;
const SLICES: usize = (CHUNK_BYTES / SLICE_BYTES) as usize;
/// A chunk takes about 3 ms, as much as a hundred look-ups. So a binary gets none before it has needed that many.
const FIRST_MISSES: u32 = 100;
const MAX_CHUNKS: usize = 256;
const MAX_RULES: usize = 1 << 14;
/// In place of a rule's number: the file has to be asked.
const UNKNOWN: u64 = 0;

/// The rows of some chunks of one binary's code.
#[derive(Default)]
pub struct Rows {
    /// By their first address.
    chunks: HashMap<u64, Box<Chunk>>,
    /// The distinct rules. Their numbers count from 1.
    rules: Vec<Offsets>,
    numbers: HashMap<Offsets, u64>,
    misses: u32,
}

struct Chunk {
    /// Where the rows of each slice end in `rows`.
    ends: [u32; SLICES],
    /// Each row is two varints: its length, and the number of its rule. Those of a slice cover it from its start.
    rows: Box<[u8]>,
    is_used: Cell<bool>,
}

impl Rows {
    /// The rule that the CFI has for `address`, if that is in the table.
    pub fn get(&self, address: u64) -> Option<Offsets> {
        let chunk = self.chunks.get(&(address / CHUNK_BYTES))?;
        chunk.is_used.set(true);
        let slice = (address % CHUNK_BYTES / SLICE_BYTES) as usize;
        let start = slice.checked_sub(1).map_or(0, |before| chunk.ends[before]);
        let (mut rows, mut end) = (&chunk.rows[start as usize..chunk.ends[slice] as usize], 0);
        loop {
            end += decode_varint(&mut rows).ok()?;
            let number = decode_varint(&mut rows).ok()?;
            if address % SLICE_BYTES < end {
                return self.rules.get(number.checked_sub(1)? as usize).copied();
            }
        }
    }

    /// Notes that `address` has had to be looked up in `image`, and adds its chunk if that is worth it.
    pub fn note_miss(&mut self, image: &Image, address: u64) {
        self.misses = self.misses.saturating_add(1);
        let number = address / CHUNK_BYTES;
        if self.misses > FIRST_MISSES && self.chunks.len() < MAX_CHUNKS && !self.chunks.contains_key(&number)
        {
            let start = number * CHUNK_BYTES;
            let chunk = self.build(image, start..start.saturating_add(CHUNK_BYTES));
            self.chunks.insert(number, chunk.into());
        }
    }

    fn build(&mut self, image: &Image, code: Range<u64>) -> Chunk {
        let (mut ends, mut rows, mut covered) = ([0; SLICES], Vec::new(), 0);
        let mut cover = |end: u64, number: u64| {
            while covered < end {
                let slice = covered / SLICE_BYTES;
                let length = end.min((slice + 1) * SLICE_BYTES) - covered;
                encode_varint(length, &mut rows);
                encode_varint(number, &mut rows);
                (ends[slice as usize], covered) = (rows.len() as u32, covered + length);
            }
        };
        plain_rows(image, code.clone(), |row, function_start, offsets| {
            // A signal's trampoline returns from its system call to the address behind it, which may be the first of
            // any function. Only at a rule without a frame does the caller look at the code.
            let is_doubtful = row.start == function_start && !offsets.is_frameless();
            cover(row.start - code.start + u64::from(is_doubtful), UNKNOWN);
            cover(row.end - code.start, self.number_of(offsets));
        });
        cover(CHUNK_BYTES, UNKNOWN);
        Chunk { ends, rows: rows.into(), is_used: Cell::new(true) }
    }

    fn number_of(&mut self, offsets: Offsets) -> u64 {
        if self.rules.len() >= MAX_RULES {
            return self.numbers.get(&offsets).copied().unwrap_or(UNKNOWN);
        }
        *self.numbers.entry(offsets).or_insert_with(|| {
            self.rules.push(offsets);
            self.rules.len() as u64
        })
    }

    /// Drops the chunks that have not been used since the last call.
    pub fn forget_unused(&mut self) {
        self.chunks.retain(|_, chunk| chunk.is_used.take());
        if self.chunks.is_empty() {
            *self = Self::default();
        }
    }
}
