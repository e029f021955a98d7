//! Tells which pages of a process can be read without a page fault, which might wait for a server or for swap.

use std::cell::RefCell;
use std::fs::File;
use std::ops::RangeInclusive;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use hashbrown::HashSet;

use crate::address::page_size;
use crate::time::Monotonic;

/// In an entry of `/proc/PID/pagemap`.
const IS_PRESENT: u64 = 1 << 63;
/// The kernel does not evict a page this soon after it was read.
const TRUST_FOR: Duration = Duration::from_secs(5);
const MAX_KNOWN: usize = 3584;

/// The pages of one process that were lately found in memory.
pub(super) struct Residency {
    pagemap: Option<File>,
    /// When this set was begun, and the numbers of the pages.
    known: RefCell<(Monotonic, HashSet<u64>)>,
}

impl Residency {
    /// Without the process's `pagemap`, no page counts as resident.
    pub fn new(pagemap: Option<File>) -> Self {
        Self { pagemap, known: RefCell::default() }
    }

    /// Whether all `length` bytes at `address` are in memory. It takes the process's mmap lock, as a read does.
    pub fn holds(&self, address: u64, length: usize) -> bool {
        let page = page_size() as u64;
        let pages = address / page..=address.saturating_add(length.max(1) as u64 - 1) / page;
        let ((since, known), now) = (&mut *self.known.borrow_mut(), Monotonic::now());
        if now - *since > TRUST_FOR || known.len() >= MAX_KNOWN {
            (*since, *known) = (now, HashSet::new());
        }
        pages.clone().all(|page| known.contains(&page))
            || self.are_present(&pages).then(|| known.extend(pages)).is_some()
    }

    fn are_present(&self, pages: &RangeInclusive<u64>) -> bool {
        let mut entries = vec![0_u64; (pages.end() - pages.start() + 1) as usize];
        let read =
            |file: &File| file.read_exact_at(bytemuck::cast_slice_mut(&mut entries), pages.start() * 8);
        self.pagemap.as_ref().map(read).is_some_and(|read| read.is_ok())
            && entries.iter().all(|entry| entry & IS_PRESENT != 0)
    }
}
