//! The executable parts of a process's address space.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::time::SystemTime;

use super::Module;
use super::moved_text::MovedText;
use crate::address::ProcessAddress;
use crate::target::Mapping;
use crate::time::Monotonic;

/// What is known of the file behind a mapping.
#[derive(Clone, Default)]
pub enum Binding {
    /// It has not been looked for.
    #[default]
    Unbound,
    /// It could not be opened at this time.
    Failed(Monotonic),
    /// It was found.
    Bound(Rc<Module>),
}

/// One call of `mmap`. Forks share it, and so do the ranges that later mappings leave of it.
pub struct MmapCall {
    pub mapping: Mapping,
    /// When it was made, if the daemon saw that.
    pub mapped_at: Option<SystemTime>,
    pub binding: RefCell<Binding>,
    /// When its module's file last failed to open again through it.
    pub reopen_failed: Cell<Option<Monotonic>>,
    /// Set if it may hold a copy of a file's code.
    pub(super) moved_text: OnceCell<Box<MovedText>>,
}

impl MmapCall {
    pub fn new(mapping: Mapping, mapped_at: Option<SystemTime>) -> Rc<Self> {
        let (binding, reopen_failed, moved_text) = Default::default();
        Rc::new(Self { mapping, mapped_at, binding, reopen_failed, moved_text })
    }

    /// Says that it may hold a copy of the code of a file that one of `mappings` is of.
    pub fn suspect(&self, mappings: Vec<Mapping>) {
        if !mappings.is_empty() {
            self.moved_text.get_or_init(|| MovedText::new(mappings));
        }
    }

    /// Mappings of the files whose code it is, or may be a copy of.
    fn sources(&self) -> &[Mapping] {
        match self.moved_text.get() {
            Some(moved) => &moved.suspects,
            None if self.mapping.is_file() => std::slice::from_ref(&self.mapping),
            None => &[],
        }
    }

    /// Its module, if that has been found.
    pub fn module(&self) -> Option<Rc<Module>> {
        if let Binding::Bound(module) = &*self.binding.borrow() { Some(Rc::clone(module)) } else { None }
    }

    /// Says at `now` that it is of `module`.
    pub fn bind_to(&self, module: Rc<Module>, now: Monotonic) {
        module.last_used.set(now);
        self.binding.replace(Binding::Bound(module));
    }
}

/// The part of an mmap call that is still in place.
#[derive(Clone)]
pub struct AddressRange {
    pub start: ProcessAddress,
    pub end: ProcessAddress,
    pub mmap: Rc<MmapCall>,
}

/// The kernel does not report `munmap`, so a mapping stays until another takes its place or it is
/// pruned. That is harmless: no code runs there in between.
#[derive(Clone, Default)]
pub struct AddressSpace {
    /// Sorted and disjoint. A fork shares them until either side maps something.
    ranges: Rc<Vec<AddressRange>>,
    /// It changes with each mapping.
    checksum: u64,
    /// Whether any mapping has been of generated code.
    pub has_generated_code: bool,
    /// The stack pointer that the program began with, once known. It tells one `execve` from the next.
    pub initial_sp: Option<u64>,
}

impl AddressSpace {
    /// Adds a mapping, in place of whatever it overlaps.
    pub fn map(&mut self, mmap: Rc<MmapCall>) {
        let (start, end) = (mmap.mapping.start, mmap.mapping.end);
        self.checksum = self.checksum.wrapping_mul(31).wrapping_add(end.0 ^ mmap.mapping.inode.number);
        self.has_generated_code |= mmap.mapping.is_generated();
        let ranges = Rc::make_mut(&mut self.ranges);
        let first = ranges.partition_point(|range| range.end <= start);
        let overlapped = first..ranges.partition_point(|range| range.start < end).max(first);
        let old = &ranges[overlapped.clone()];
        if mmap.mapping.may_be_copy() {
            let replaced =
                old.iter().flat_map(|it| it.mmap.sources()).filter(|it| it.inode != mmap.mapping.inode);
            mmap.suspect(replaced.take(2).cloned().collect());
        }
        let before = old
            .first()
            .filter(|range| range.start < start)
            .map(|range| AddressRange { end: start, ..range.clone() });
        let after = old
            .last()
            .filter(|range| range.end > end)
            .map(|range| AddressRange { start: end, ..range.clone() });
        ranges.splice(overlapped, before.into_iter().chain([AddressRange { start, end, mmap }]).chain(after));
    }

    /// Drops the ranges that `is_kept` refuses.
    pub fn retain(&mut self, is_kept: impl Fn(&AddressRange) -> bool) {
        if !self.ranges.iter().all(&is_kept) {
            self.ranges = Rc::new(self.ranges.iter().filter(|range| is_kept(range)).cloned().collect());
        }
    }

    /// A value that changes whenever the mappings do.
    pub fn version(&self) -> (usize, u64) {
        (self.ranges.len(), self.checksum)
    }

    /// All ranges, by address.
    pub fn ranges(&self) -> &[AddressRange] {
        &self.ranges
    }

    /// The calls that have mapped files, by address. The program's comes first.
    pub fn files(&self) -> impl Iterator<Item = &Rc<MmapCall>> {
        self.ranges.iter().map(|range| &range.mmap).filter(|mmap| mmap.mapping.is_file())
    }

    /// The range that holds `address`.
    pub fn find(&self, address: ProcessAddress) -> Option<&AddressRange> {
        self.ranges
            .get(self.ranges.partition_point(|range| range.end <= address))
            .filter(|range| range.start <= address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::FileOffset;
    use crate::target::Inode;

    fn map(space: &mut AddressSpace, start: u64, end: u64, path: &str) {
        space.map(MmapCall::new(
            Mapping {
                start: ProcessAddress(start),
                end: ProcessAddress(end),
                file_offset: FileOffset(0x100),
                inode: Inode::default(),
                path: path.into(),
            },
            None,
        ));
    }

    fn at(space: &AddressSpace, address: u64) -> Option<(&str, u64)> {
        let address = ProcessAddress(address);
        let mmap = &space.find(address)?.mmap;
        Some((mmap.mapping.path.to_str()?, mmap.mapping.offset_of(address).0))
    }

    #[test]
    fn later_mapping_replaces_only_what_it_overlaps() {
        let mut space = AddressSpace::default();
        map(&mut space, 10, 50, "old");
        let forked = space.clone();
        map(&mut space, 20, 30, "new");
        let found = [9, 10, 19, 20, 29, 30, 49, 50].map(|address| at(&space, address));
        let (old, new) =
            (|offset: u64| Some(("old", 0x100 + offset)), |offset: u64| Some(("new", 0x100 + offset)));
        assert_eq!(found, [None, old(0), old(9), new(0), new(9), old(20), old(39), None]);
        assert_eq!(at(&forked, 25), old(15));

        map(&mut space, 0, 60, "wide");
        assert_eq!(space.ranges.len(), 1);
    }
}
