//! The copy of a thread's stack.

use std::fmt;
use std::ops::Range;

use profiler_common::{MAX_STACK_BYTES, PAGE};
use smallvec::SmallVec;

use super::Buffers;
use crate::model::Stop;
use crate::target::{PageSource, RemoteMemory};

/// Pieces of a thread's memory: one as a rule, more if pages were absent or a signal stack is in use.
#[derive(Clone, Default)]
pub struct Stack {
    pieces: SmallVec<[(u64, Vec<u8>); 1]>,
    missing: Vec<Range<u64>>,
    buffers: Buffers,
}

/// One piece of a [`Stack`], for loops that read many words of it.
#[derive(Clone, Copy, Default)]
pub struct Window<'a> {
    start: u64,
    bytes: &'a [u8],
}

impl Window<'_> {
    /// The word at `address`, if this piece has it.
    #[inline(always)]
    pub fn read(&self, address: u64) -> Option<u64> {
        let word = self.bytes.get(address.wrapping_sub(self.start) as usize..)?.first_chunk()?;
        Some(u64::from_le_bytes(*word))
    }
}

impl Stack {
    /// An empty copy, which borrows its memory from `buffers`.
    pub fn new(buffers: &Buffers) -> Self {
        Self { pieces: SmallVec::new(), missing: Vec::new(), buffers: buffers.clone() }
    }

    /// Adds the memory that was at `address`.
    pub fn add(&mut self, address: u64, bytes: &[u8]) {
        let joined = |old: &[u8]| {
            let mut buffer = self.buffers.take(old.len() + bytes.len());
            buffer.extend_from_slice(old);
            buffer.extend_from_slice(bytes);
            buffer
        };
        match self
            .pieces
            .last_mut()
            .filter(|(start, piece)| start.wrapping_add(piece.len() as u64) == address)
        {
            Some((_, piece)) if piece.len() + bytes.len() <= piece.capacity() => {
                piece.extend_from_slice(bytes)
            }
            Some((_, piece)) => {
                let longer = joined(piece);
                self.buffers.give_back(std::mem::replace(piece, longer));
            }
            None if bytes.is_empty() => {}
            None => self.pieces.push((address, joined(&[]))),
        }
    }

    /// Adds the part `range` of `memory`, as the BPF programs would have copied it.
    pub fn read_from(&mut self, memory: &dyn RemoteMemory, range: Range<u64>) {
        let length = range.end.saturating_sub(range.start).min(MAX_STACK_BYTES);
        let bytes = memory.bytes(range.start, length as usize, PageSource::Local);
        self.add(range.start, &bytes);
        if !bytes.is_empty() || length == 0 {
            return;
        }
        // The red zone may reach into a page that is not mapped.
        let skipped = (PAGE - range.start % PAGE).min(length);
        let start = range.start.wrapping_add(skipped);
        let bytes = memory.bytes(start, (length - skipped) as usize, PageSource::Local);
        self.add_missing(range.start, if bytes.is_empty() { length } else { skipped });
        self.add(start, &bytes);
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
        self.windows().find_map(|window| window.read(address)).ok_or_else(|| self.why_absent(address))
    }

    /// Changes the word at `address`, if the copy has it.
    pub fn write(&mut self, address: u64, value: u64) {
        let words = self.pieces.iter_mut().filter_map(|(start, bytes)| {
            bytes.get_mut(address.wrapping_sub(*start) as usize..)?.first_chunk_mut()
        });
        words.for_each(|word| *word = value.to_le_bytes());
    }

    /// The piece that has the word at `address`, or an empty one.
    #[inline]
    pub fn window(&self, address: u64) -> Window<'_> {
        self.windows().find(|window| window.read(address).is_some()).unwrap_or_default()
    }

    #[inline(always)]
    fn windows(&self) -> impl Iterator<Item = Window<'_>> {
        self.pieces.iter().map(|(start, bytes)| Window { start: *start, bytes })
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

impl Drop for Stack {
    fn drop(&mut self) {
        self.pieces.drain(..).for_each(|(_, buffer)| self.buffers.give_back(buffer));
    }
}

/// A stack may hold secrets, so its contents never reach a log.
impl fmt::Debug for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stack({} bytes)", self.bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reused_memory_shows_nothing_of_the_stack_before() {
        let buffers = Buffers::default();
        let mut long = Stack::new(&buffers);
        (0..9).for_each(|page| long.add(4096 * (1 + u64::from(page)), &[page; 4096]));
        assert_eq!([4096, 9 * 4096 - 4].map(|at| long.read(at)), [Ok(0), Ok(0x0808_0808_0707_0707)]);
        drop(long);
        let mut short = Stack::new(&buffers);
        short.add(4096, &[0xff; 3000]);
        assert_eq!([7088, 7096].map(|at| short.read(at)), [Ok(u64::MAX), Err(Stop::CopyEnded)]);
    }
}
