//! Reads a runtime's structures in a living process. Every pointer and length in them is untrusted.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use super::Context;
use crate::target::{PageSource, RemoteMemory, Volume};
use crate::time::Monotonic;

/// The longest single read.
const MAX_BYTES: usize = 1 << 20;
/// What one process may cost in a second. A read costs one, and one more for each page: about 1 µs each.
const BUDGET: usize = 300_000;
const BUDGET_PERIOD: Duration = Duration::from_secs(1);
/// So much costs little more to read than a word. It divides every size of page.
const BLOCK_BYTES: usize = 1024;
const MAX_BLOCKS: usize = 16;

/// Blocks of memory, with their addresses.
type Blocks = Vec<(u64, [u8; BLOCK_BYTES])>;

thread_local! {
    /// Room for the next blocks, which is likely to be in the CPU's cache.
    static SPARE_BLOCKS: Cell<Blocks> = const { Cell::new(Vec::new()) };
}

/// One program's memory. After it has exited or called `execve`, every read fails; none can ever reach
/// another process that has taken its pid.
pub struct Memory {
    remote: Rc<dyn RemoteMemory>,
    source: PageSource,
    budget: Cell<usize>,
    refilled: Cell<Monotonic>,
    /// What has been read within [`Memory::at_one_moment`].
    blocks: RefCell<Option<Blocks>>,
}

impl Memory {
    /// A reader for a runtime whose own files are on `volume`. None unless `remote` is pinned to its program.
    pub fn new(remote: Rc<dyn RemoteMemory>, volume: Volume) -> Option<Self> {
        let source =
            if volume == Volume::Local { PageSource::Local } else { PageSource::MaybeRemote(volume) };
        let (budget, refilled) = (BUDGET.into(), Monotonic::now().into());
        remote.is_pinned().then_some(Self { remote, source, budget, refilled, blocks: RefCell::default() })
    }

    /// Like [`Memory::new`], for the process of `cx`.
    pub fn of(cx: &Context<'_>, volume: Volume) -> Option<Self> {
        Self::new(cx.remote_memory()?, volume)
    }

    /// Runs `job`, whose reads may be answered by earlier ones of its own. So it cannot tell that anything has changed.
    pub fn at_one_moment<T>(&self, job: impl FnOnce() -> T) -> T {
        let outer = self.blocks.replace(Some(SPARE_BLOCKS.take()));
        let result = job();
        let mut used = self.blocks.replace(outer).unwrap_or_default();
        used.clear();
        SPARE_BLOCKS.set(used);
        result
    }

    /// Fills `buffer` from `address` as far as possible, and returns how far that is.
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        self.read_from_block(address, buffer).unwrap_or_else(|| self.read_now(address, buffer))
    }

    fn read_from_block(&self, address: u64, buffer: &mut [u8]) -> Option<usize> {
        let (mut blocks, into) = (self.blocks.borrow_mut(), address as usize % BLOCK_BYTES);
        let blocks = blocks.as_mut().filter(|_| into + buffer.len() <= BLOCK_BYTES)?;
        let start = address - into as u64;
        let place = blocks.iter().position(|(known, _)| *known == start).or_else(|| {
            let mut block = [0; BLOCK_BYTES];
            (blocks.len() < MAX_BLOCKS && self.read_now(start, &mut block) == BLOCK_BYTES).then_some(())?;
            blocks.push((start, block));
            Some(blocks.len() - 1)
        })?;
        buffer.copy_from_slice(&blocks[place].1[into..][..buffer.len()]);
        Some(buffer.len())
    }

    fn read_now(&self, address: u64, buffer: &mut [u8]) -> usize {
        let cost = 1 + buffer.len() / 4096;
        if self.budget.get() < cost {
            let now = Monotonic::now();
            if now - self.refilled.get() < BUDGET_PERIOD {
                return 0;
            }
            self.refilled.set(now);
            self.budget.set(BUDGET);
        }
        self.budget.set(self.budget.get() - cost);
        self.remote.read(address, buffer, self.source)
    }

    /// Up to `length` bytes at `address`, or fewer if the mapping ends before.
    pub fn some_bytes(&self, address: u64, length: u64) -> Vec<u8> {
        let mut bytes = vec![0; (length as usize).min(MAX_BYTES)];
        let count = self.read(address, &mut bytes);
        bytes.truncate(count);
        bytes
    }

    /// Exactly `length` bytes at `address`.
    pub fn record(&self, address: u64, length: u64) -> Option<Record> {
        Some(Record(self.some_bytes(address, length))).filter(|record| record.0.len() as u64 == length)
    }

    /// The unsigned integer of `width` bytes at `base + offset`.
    pub fn integer(&self, base: u64, offset: u64, width: usize) -> Option<u64> {
        let mut bytes = [0; 8];
        let is_whole = base != 0 && self.read(base.checked_add(offset)?, bytes.get_mut(..width)?) == width;
        is_whole.then(|| u64::from_le_bytes(bytes))
    }

    /// The word at `base + offset`.
    pub fn word(&self, base: u64, offset: u64) -> Option<u64> {
        self.integer(base, offset, 8)
    }

    /// The C string at `address`, if it is short and printable ASCII, as a runtime's own names are.
    pub fn label(&self, address: u64) -> Option<String> {
        let bytes = self.some_bytes(address, 128);
        let text = std::ffi::CStr::from_bytes_until_nul(&bytes).ok()?.to_str().ok()?;
        (!text.is_empty() && text.bytes().all(|byte| (b' '..=b'~').contains(&byte))).then(|| text.to_owned())
    }
}

/// A structure that was read in one piece.
pub struct Record(pub Vec<u8>);

impl Record {
    /// The unsigned integer of `width` bytes at `offset`.
    pub fn integer(&self, offset: u64, width: usize) -> Option<u64> {
        let mut bytes = [0; 8];
        bytes.get_mut(..width)?.copy_from_slice(self.0.get(offset as usize..)?.get(..width)?);
        Some(u64::from_le_bytes(bytes))
    }

    /// The word at `offset`.
    pub fn word(&self, offset: u64) -> Option<u64> {
        self.integer(offset, 8)
    }
}
