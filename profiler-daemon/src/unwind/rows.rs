//! The CFI of a binary that keeps showing new addresses, worked out ahead into a table of about two bytes a row.
//!
//! A look-up in `.eh_frame` takes several page faults and runs the function's CFI program. The table is built a chunk
//! of code at a time, so that no sample waits long for it, and code that never runs takes no memory.

use std::cell::Cell;
use std::ops::Range;
use std::time::Duration;

use hashbrown::HashMap;
use prost::encoding::{decode_varint, encode_varint};

use super::Offsets;
use super::cfi::plain_rows;
use crate::elf::Image;
use crate::time::Monotonic;

const CHUNK_BYTES: u64 = 512 << 10;
/// A look-up reads through the rows of this much code.
const SLICE_BYTES: u64 = 512;
const SLICES: usize = (CHUNK_BYTES / SLICE_BYTES) as usize;
/// A chunk takes about 2 ms, as much as a hundred look-ups. So a binary gets none before it has needed that many.
const FIRST_MISSES: u32 = 100;
/// Much code runs only now and then, so a chunk has to have needed this many itself.
const CHUNK_MISSES: u8 = 4;
/// A runtime that is starting has to be read promptly, so its samples must not queue up behind many chunks.
const FIRST_WAIT: Duration = Duration::from_secs(2);
const BETWEEN_CHUNKS: Duration = Duration::from_millis(50);
/// A chunk is dropped once it has not been used between so many calls of [`Rows::forget_unused`].
const IDLE_ROUNDS: u8 = 3;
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
    /// Those of the chunks that are not built.
    chunk_misses: HashMap<u64, u8>,
    /// No chunk is built before this.
    due: Option<Monotonic>,
}

struct Chunk {
    /// Where the rows of each slice end in `rows`.
    ends: [u32; SLICES],
    /// Each row is two varints: its length, and the number of its rule. Those of a slice cover it from its start.
    rows: Box<[u8]>,
    idle_rounds: Cell<u8>,
}

impl Rows {
    /// The rule that the CFI has for `address`, if that is in the table.
    pub fn get(&self, address: u64) -> Option<Offsets> {
        let chunk = self.chunks.get(&(address / CHUNK_BYTES))?;
        chunk.idle_rounds.set(0);
        let slice = (address % CHUNK_BYTES / SLICE_BYTES) as usize;
        let start = slice.checked_sub(1).map_or(0, |before| chunk.ends[before]);
        let (mut rows, mut end) = (&chunk.rows[start as usize..chunk.ends[slice] as usize], 0);
        loop {
            let (length, number) = match *rows {
                [length @ ..0x80, number @ ..0x80, ref rest @ ..] => {
                    rows = rest;
                    (length.into(), number.into())
                }
                _ => (decode_varint(&mut rows).ok()?, decode_varint(&mut rows).ok()?),
            };
            end += length;
            if address % SLICE_BYTES < end {
                return self.rules.get(number.checked_sub(1)? as usize).copied();
            }
        }
    }

    /// Notes that `address` has had to be looked up at `now`. True if its chunk is worth adding now.
    pub fn note_miss(&mut self, address: u64, now: Monotonic) -> bool {
        self.misses = self.misses.saturating_add(1);
        let (number, due) = (address / CHUNK_BYTES, self.due.get_or_insert(now + FIRST_WAIT));
        if self.chunks.len() >= MAX_CHUNKS || self.chunks.contains_key(&number) {
            return false;
        }
        let misses = self.chunk_misses.entry(number).or_default();
        *misses = misses.saturating_add(1);
        let is_worth = self.misses > FIRST_MISSES && *misses >= CHUNK_MISSES && now >= *due;
        if is_worth {
            *due = now + BETWEEN_CHUNKS;
            self.chunk_misses.remove(&number);
        }
        is_worth
    }

    /// Adds the chunk of `image` that has `address`.
    pub fn add(&mut self, image: &Image, address: u64) {
        let start = address / CHUNK_BYTES * CHUNK_BYTES;
        let chunk = self.build(image, start..start.saturating_add(CHUNK_BYTES));
        self.chunks.insert(address / CHUNK_BYTES, chunk.into());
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
        Chunk { ends, rows: rows.into(), idle_rounds: Cell::new(0) }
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

    /// Drops the chunks that have long not been used.
    pub fn forget_unused(&mut self) {
        self.chunks.retain(|_, chunk| chunk.idle_rounds.replace(chunk.idle_rounds.get() + 1) < IDLE_ROUNDS);
        if self.chunks.is_empty() {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_are_built_only_for_lasting_misses_and_one_at_a_time() {
        let (mut rows, start) = (Rows::default(), Monotonic(0));
        let busy = [0, CHUNK_BYTES];
        assert!(!(0..1000).any(|_| busy.iter().any(|&address| rows.note_miss(address, start))));
        let later = start + FIRST_WAIT;
        assert!(!rows.note_miss(9 * CHUNK_BYTES, later));
        assert_eq!(busy.map(|address| rows.note_miss(address, later)), [true, false]);
        assert!(rows.note_miss(CHUNK_BYTES, later + BETWEEN_CHUNKS));
    }
}
