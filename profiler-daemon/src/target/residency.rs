//! Tells which pages of a process can be read without a page fault, which might wait for a server or for swap.

use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use hashbrown::HashMap;

use crate::address::page_size;
use crate::time::Monotonic;

/// In an entry of `/proc/PID/pagemap`.
const IS_PRESENT: u64 = 1 << 63;
const IS_OF_FILE: u64 = 1 << 61;
/// The kernel does not evict a page this soon after it was read.
const TRUST_FOR: Duration = Duration::from_secs(5);
/// Without swap it never evicts an anonymous one, but the process may map a file in its place.
const TRUST_ANONYMOUS_FOR: Duration = Duration::from_secs(60);
/// Pages are looked up in groups of this many.
const GROUP: u64 = u16::BITS as u64;
const MAX_GROUPS: usize = 3584;

/// A bit for each page of a group that was found in memory.
#[derive(Clone, Copy, Default)]
struct Group {
    present: u16,
    anonymous: u16,
}

#[derive(Default)]
struct Known {
    groups: HashMap<u64, Group>,
    /// When the pages that can be evicted were last forgotten, and when all were.
    aged: Monotonic,
    emptied: Monotonic,
}

/// The pages of one process that were lately found in memory.
pub(super) struct Residency {
    pagemap: Option<File>,
    known: RefCell<Known>,
}

impl Known {
    fn age(&mut self, now: Monotonic) {
        if now - self.aged <= TRUST_FOR && self.groups.len() < MAX_GROUPS {
            return;
        }
        let has_swap = rustix::system::sysinfo().totalswap > 0;
        if has_swap || now - self.emptied > TRUST_ANONYMOUS_FOR || self.groups.len() >= MAX_GROUPS {
            (self.groups, self.emptied) = (HashMap::new(), now);
        }
        self.groups.values_mut().for_each(|group| group.present = group.anonymous);
        self.aged = now;
    }
}

impl Residency {
    /// Without the process's `pagemap`, no page counts as resident.
    pub fn new(pagemap: Option<File>) -> Self {
        Self { pagemap, known: RefCell::default() }
    }

    /// Whether all `length` bytes at `address` are in memory. It takes the process's mmap lock, as a read does.
    pub fn holds(&self, address: u64, length: usize) -> bool {
        let (page, known) = (page_size() as u64, &mut *self.known.borrow_mut());
        known.age(Monotonic::now());
        (address / page..=address.saturating_add(length.max(1) as u64 - 1) / page).all(|page| {
            let (group, bit) = (known.groups.entry(page / GROUP).or_default(), 1 << (page % GROUP));
            if group.present & bit == 0 {
                *group = self.look_up(page / GROUP).unwrap_or_default();
            }
            group.present & bit != 0
        })
    }

    fn look_up(&self, group: u64) -> Option<Group> {
        let mut entries = [0_u64; GROUP as usize];
        self.pagemap
            .as_ref()?
            .read_exact_at(bytemuck::cast_slice_mut(&mut entries), group * GROUP * 8)
            .ok()?;
        let bits = |mask: u64| {
            entries.iter().rev().fold(0, |bits, it| bits << 1 | u16::from(it & mask == IS_PRESENT))
        };
        Some(Group { present: bits(IS_PRESENT), anonymous: bits(IS_PRESENT | IS_OF_FILE) })
    }
}
