//! A real process's memory, but for a few damaged bytes. They are laid over what is read, so the process stays
//! as it is.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use crate::model::Tid;
use crate::target::{LiveMemory, PageSource, RemoteMemory};

/// A change is the number of a read, an offset in it, a kind and a value.
pub type Change = [u8; 6];
/// The address and length of each read.
pub type Reads = Vec<(u64, usize)>;

thread_local! {
    pub static NOTED: RefCell<Option<Reads>> = const { RefCell::new(None) };
    pub static OVERLAY: RefCell<BTreeMap<u64, u8>> = const { RefCell::new(BTreeMap::new()) };
}

/// Records the read of `bytes` at `address`, and applies the overlay to them.
pub fn tamper(address: u64, bytes: &mut [u8]) {
    NOTED.with_borrow_mut(|noted| noted.iter_mut().for_each(|reads| reads.push((address, bytes.len()))));
    OVERLAY.with_borrow(|overlay| {
        for (at, &byte) in overlay.range(address..address.saturating_add(bytes.len() as u64)) {
            bytes[(at - address) as usize] = byte;
        }
    });
}

pub fn reads_of(work: impl FnOnce()) -> Reads {
    NOTED.set(Some(Vec::new()));
    work();
    let (mut reads, mut seen) = (NOTED.take().unwrap(), HashSet::new());
    reads.retain(|&read| read.1 > 0 && seen.insert(read));
    reads
}

pub fn overlay(changes: &[Change], reads: &Reads) -> BTreeMap<u64, u8> {
    let mut overlay = BTreeMap::new();
    for &[a, b, c, d, kind, value] in changes {
        let index = usize::from(u16::from_le_bytes([a, b]));
        let (start, length) = reads[index % reads.len()];
        let at = start + u64::from(u16::from_le_bytes([c, d])) % length as u64;
        let small = i64::from(value.cast_signed()).cast_unsigned();
        let (width, value) = match kind % 8 {
            0 => continue,
            1 | 2 => (1, small),
            3 => (2, small),
            4 => (4, small),
            5 => (4, small.rotate_left(24)),
            6 => (8, small.rotate_left(u32::from(kind / 8) * 2)),
            // A pointer to something nearby, or to itself.
            _ => (8, reads[index.wrapping_add(small as usize) % reads.len()].0),
        };
        overlay.extend((at / width * width..).zip(value.to_le_bytes()).take(width as usize));
    }
    overlay
}

struct Tampered(LiveMemory);

impl RemoteMemory for Tampered {
    fn read(&self, address: u64, buffer: &mut [u8], source: PageSource) -> usize {
        let count = self.0.read(address, buffer, source);
        tamper(address, &mut buffer[..count]);
        count
    }
}

/// The memory of the process of `thread`, whose reads are noted and overlaid.
pub fn tampered(thread: Tid) -> Option<Rc<dyn RemoteMemory>> {
    Some(Rc::new(Tampered(LiveMemory::open(thread)?)))
}
