//! The copy of a thread's stack.

use std::fmt;
use std::ops::Range;

use crate::model::Stop;

/// Pieces of a thread's memory: one as a rule, more if pages were absent or a signal stack is in use.
#[derive(Default)]
pub struct Stack {
    pieces: Vec<(u64, Vec<u8>)>,
    missing: Vec<Range<u64>>,
}

impl Stack {
    /// Adds the memory that was at `address`.
    pub fn add(&mut self, address: u64, bytes: &[u8]) {
        match self.pieces.last_mut() {
            Some((start, piece)) if start.wrapping_add(piece.len() as u64) == address => {
                piece.extend_from_slice(bytes)
            }
            _ if bytes.is_empty() => {}
            _ => self.pieces.push((address, bytes.into())),
        }
    }

    /// Notes that `length` bytes at `address` could not be read.
    pub fn add_missing(&mut self, address: u64, length: u64) {
        self.missing.push(address..address.saturating_add(length));
    }

    /// How much was copied.
    pub fn bytes(&self) -> usize {
        self.pieces.iter().map(|(_, bytes)| bytes.len()).sum()
    }

    /// The word at `address`, or why the copy lacks it.
    #[inline]
    pub fn read(&self, address: u64) -> Result<u64, Stop> {
        for (start, bytes) in &self.pieces {
            if let Some(word) =
                bytes.get(address.wrapping_sub(*start) as usize..).and_then(<[u8]>::first_chunk)
            {
                return Ok(u64::from_le_bytes(*word));
            }
        }
        Err(self.why_absent(address))
    }

    #[cold]
    fn why_absent(&self, address: u64) -> Stop {
        /// No thread's stack is this long, so an address farther off is not part of it.
        const FARTHEST: u64 = 1 << 30;
        if self.missing.iter().any(|range| range.contains(&address)) {
            Stop::PageMissing
        } else if self.pieces.iter().any(|(start, _)| address.wrapping_sub(*start) < FARTHEST) {
            Stop::CopyEnded
        } else {
            Stop::BadFrame
        }
    }
}

/// A stack may hold secrets, so its contents never reach a log.
impl fmt::Debug for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stack({} bytes)", self.bytes())
    }
}
