//! Decodes the lines of an instruction sequence.
//!
//! Ruby keeps one entry for each run of instructions, and an index that gives, for each position, how many runs have
//! begun by then. The index has those counts for the first positions, and then blocks with a bit for each position.

/// An entry is a line, a node and some events.
pub const ENTRY_BYTES: usize = 12;
/// Each word at the start has nine counts of seven bits.
const COUNTED_POSITIONS: usize = 54;
const COUNTS_PER_WORD: usize = 9;
/// A block has two words of counts, which the bits imply, and eight of bits.
const BLOCK_POSITIONS: usize = 512;
const BLOCK_WORDS: usize = 10;

/// The first position and the line of each run.
#[derive(Default)]
pub struct Lines {
    runs: Box<[(u32, u32)]>,
    positions: u32,
}

impl Lines {
    /// The size of the index of a sequence with this many `positions`.
    pub fn index_bytes(positions: u32) -> usize {
        let counted = (positions as usize).min(COUNTED_POSITIONS);
        let blocks = (positions as usize - counted).div_ceil(BLOCK_POSITIONS);
        8 * (counted.div_ceil(COUNTS_PER_WORD) + blocks * BLOCK_WORDS)
    }

    /// None if the two do not agree. A single entry needs no `index`.
    pub fn decode(entries: &[u8], index: &[u8], positions: u32) -> Option<Self> {
        let entries = entries.as_chunks::<ENTRY_BYTES>().0;
        let word = |at: usize| index.as_chunks().0.get(at).copied().map(u64::from_le_bytes);
        let (mut runs, mut begun) = (Vec::<(u32, u32)>::new(), 0);
        for position in 0..if entries.len() == 1 { 1 } else { positions as usize } {
            let count = match position.checked_sub(COUNTED_POSITIONS) {
                _ if entries.len() == 1 => 1,
                None => word(position / COUNTS_PER_WORD)? >> (position % COUNTS_PER_WORD * 7) & 0x7f,
                Some(bit) => {
                    let block = COUNTED_POSITIONS / COUNTS_PER_WORD + bit / BLOCK_POSITIONS * BLOCK_WORDS;
                    begun + (word(block + 2 + bit % BLOCK_POSITIONS / 64)? >> (bit % 64) & 1)
                }
            };
            if count == begun + 1 {
                // `eval` may be given a line below 1.
                let line = i32::from_le_bytes(*entries.get(begun as usize)?.first_chunk()?).max(0) as u32;
                runs.extend(runs.last().is_none_or(|last| last.1 != line).then_some((position as u32, line)));
            } else if count != begun {
                return None;
            }
            begun = count;
        }
        (begun == entries.len() as u64).then(|| Self { runs: runs.into(), positions })
    }

    /// The line of the instruction that ends at `position`, or 0.
    pub fn before(&self, position: u32) -> u32 {
        let begun = self.runs.partition_point(|run| run.0 <= position.saturating_sub(1));
        self.runs[..begun].last().filter(|_| position <= self.positions).map_or(0, |run| run.1)
    }

    /// The memory that it holds.
    pub fn bytes(&self) -> usize {
        size_of_val(&*self.runs)
    }
}
