//! The frames and unwind rules at the addresses of one binary that samples have had.

use std::cell::Cell;

use hashbrown::HashMap;

use crate::address::FileOffset;
use crate::budget::{Budget, Hold, Part};
use crate::trace::{FrameId, UnusedFrames, UpdateBuffer};
use crate::unwind::rule::Rule;
use crate::unwind::{Offsets, PackedOffsets};
use crate::unwind::{Position, Site};

/// What is cached for one address. Most look-ups miss the CPU's caches, so the usual one is small.
enum Entry {
    Cfi(FrameId, PackedOffsets),
    Other(Box<Site>),
    /// The address can have no frame.
    NoSite,
}

impl Entry {
    fn new(site: Option<Site>) -> Self {
        let Some(site) = site else { return Self::NoSite };
        let packed = if let Rule::Cfi(offsets) = &site.rule { PackedOffsets::new(offsets) } else { None };
        packed.map_or_else(|| Self::Other(site.clone().into()), |packed| Self::Cfi(site.frame, packed))
    }

    #[inline(always)]
    fn site(&self) -> Option<Site> {
        match self {
            &Self::Cfi(frame, packed) => Some(Site { frame, rule: Rule::Cfi(packed.unpack()) }),
            Self::Other(site) => Some(Site::clone(site)),
            Self::NoSite => None,
        }
    }

    fn frame(&self) -> Option<FrameId> {
        self.site().map(|site| site.frame)
    }

    /// What it takes outside its table.
    fn heap_bytes(&self) -> usize {
        if matches!(self, Self::Other(_)) { size_of::<Site>() } else { 0 }
    }
}

/// The cached sites, by offset.
pub struct Sites {
    /// Return addresses are few, and come again and again.
    calls: HashMap<FileOffset, Entry>,
    /// A large program keeps being interrupted at new ones. Each has whether it has come again.
    leaves: HashMap<FileOffset, (Entry, Cell<bool>)>,
    heap_bytes: usize,
    held: Hold,
}

impl Sites {
    pub fn new(budget: &Budget) -> Self {
        Self {
            calls: HashMap::new(),
            leaves: HashMap::new(),
            heap_bytes: 0,
            held: budget.hold(Part::Unwinding, 0),
        }
    }

    /// What was inserted at `offset`, if anything was.
    #[inline(always)]
    pub fn get(&self, offset: FileOffset, position: Position) -> Option<Option<Site>> {
        match position {
            Position::AfterCall => self.calls.get(&offset).map(Entry::site),
            Position::Interrupted => self.leaves.get(&offset).map(|(entry, has_come_again)| {
                has_come_again.set(true);
                entry.site()
            }),
        }
    }

    /// Like [`Sites::get`], for a return address with a CFI rule of the usual shape.
    #[inline(always)]
    pub fn cfi_site(&self, offset: FileOffset) -> Option<(FrameId, Offsets)> {
        if let Entry::Cfi(frame, packed) = *self.calls.get(&offset)? {
            Some((frame, packed.unpack()))
        } else {
            None
        }
    }

    /// No `site` is for an address that can have no frame.
    pub fn insert(&mut self, offset: FileOffset, position: Position, site: Option<Site>) {
        let entry = Entry::new(site);
        self.heap_bytes += entry.heap_bytes();
        match position {
            Position::AfterCall => _ = self.calls.insert(offset, entry),
            Position::Interrupted => _ = self.leaves.insert(offset, (entry, Cell::new(false))),
        }
        self.count_bytes();
    }

    pub fn count(&self) -> usize {
        self.calls.len() + self.leaves.len()
    }

    /// Forgets the sites whose frames are `unused`, and those without a frame.
    pub fn forget_unused(&mut self, unused: &UnusedFrames, updates: &mut UpdateBuffer) {
        let is_unused = |entry: &Entry| entry.frame().is_none_or(|frame| unused.contains(frame));
        let calls = self.calls.extract_if(|_, entry| is_unused(entry)).map(|(_, entry)| entry);
        let leaves = self.leaves.extract_if(|_, (entry, _)| is_unused(entry)).map(|(_, (entry, _))| entry);
        updates.release(calls.chain(leaves).filter_map(|entry| entry.frame()));
        self.shrink();
    }

    /// Forgets the leaves that have not come again since the last call.
    pub fn forget_rare_leaves(&mut self, updates: &mut UpdateBuffer) {
        let rare = self.leaves.extract_if(|_, (_, has_come_again)| !has_come_again.take());
        updates.release(rare.filter_map(|(_, (entry, _))| entry.frame()));
        self.shrink();
    }

    pub fn clear(&mut self, updates: &mut UpdateBuffer) {
        updates.release(self.entries().filter_map(Entry::frame));
        self.calls.clear();
        self.leaves.clear();
        self.shrink();
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.calls.values().chain(self.leaves.values().map(|(entry, _)| entry))
    }

    fn shrink(&mut self) {
        self.calls.shrink_to_fit();
        self.leaves.shrink_to_fit();
        self.heap_bytes = self.entries().map(Entry::heap_bytes).sum();
        self.count_bytes();
    }

    fn count_bytes(&mut self) {
        let bytes = self.calls.allocation_size() + self.leaves.allocation_size() + self.heap_bytes;
        if bytes != self.held.bytes() {
            self.held.set(bytes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::unwind::Saved;
    use crate::unwind::arch::{CALLEE_SAVED, Register};

    #[test]
    fn rule_of_any_shape_comes_back_as_it_went_in() {
        let (mut random, mut sites, mut packed) =
            (fastrand::Rng::with_seed(1), Sites::new(&Budget::unbounded()), 0);
        for number in 0..20_000 {
            let offsets = Offsets {
                base: Register(random.u8(..16)),
                offset: random.i32(..) >> random.u8(12..28),
                saved: CALLEE_SAVED.map(|_| match random.u8(..24) {
                    0 => Saved::Lost,
                    1 => Saved::At(random.i16(..) >> random.u8(..16)),
                    2..12 => Saved::At(8 * random.i16(-140..4)),
                    _ => Saved::Unchanged,
                }),
            };
            let (offset, frame) = (FileOffset(number.into()), FrameId(number));
            sites.insert(offset, Position::AfterCall, Some(Site { frame, rule: Rule::Cfi(offsets) }));
            let site = sites.get(offset, Position::AfterCall).flatten().unwrap();
            assert!(
                site.frame == frame && matches!(site.rule, Rule::Cfi(it) if it == offsets),
                "{offsets:?}"
            );
            packed +=
                sites.cfi_site(offset).inspect(|found| assert_eq!(*found, (frame, offsets))).iter().count();
        }
        assert!((5000..15_000).contains(&packed), "{packed}");
        assert_eq!(size_of::<Entry>(), 16);
    }
}
