//! The executable parts of a process's address space.

use std::cell::{Cell, RefCell};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use goblin::elf::program_header::{PF_X, ProgramHeader};

use super::module::Module;
use crate::elf::Layout;
use crate::time::Monotonic;

/// A file, as the kernel numbers it in a mapping. The numbers are reused once the file is deleted.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
pub struct Inode {
    /// The file system.
    pub device: u64,
    /// The file in it, or 0 for anonymous memory.
    pub number: u64,
}

/// Executable memory, as the kernel reports it.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Region {
    /// Its first address.
    pub start: u64,
    /// The first address after it.
    pub end: u64,
    /// Where in the file it begins.
    pub file_offset: u64,
    /// The file.
    pub inode: Inode,
    /// The file's path, or a name such as `[vdso]`.
    pub path: PathBuf,
}

impl Region {
    /// The path without the kernel's remark on a deleted file.
    pub fn original_path(&self) -> &Path {
        let bytes = self.path.as_os_str().as_bytes();
        Path::new(OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)))
    }

    /// Whether `other` has the same file at the same place, be it in other pieces.
    pub fn is_same_load(&self, other: &Self) -> bool {
        // perf and `/proc` disagree about the device on some file systems.
        let place = |it: &Self| (it.inode.number, it.start.wrapping_sub(it.file_offset));
        place(self) == place(other)
    }

    /// What the loader has added to the addresses of its file, whose headers are `layout`.
    pub fn bias(&self, layout: &Layout) -> u64 {
        let is_mapped = |it: &&ProgramHeader| {
            it.p_flags & PF_X != 0 && self.file_offset < it.p_offset.saturating_add(it.p_filesz)
        };
        let shift = layout.loads().find(is_mapped).map_or(0, |it| it.p_offset.wrapping_sub(it.p_vaddr));
        self.start.wrapping_sub(self.file_offset).wrapping_add(shift)
    }

    /// Whether it is the kernel's own library.
    pub fn is_vdso(&self) -> bool {
        self.inode.number == 0 && self.path == Path::new("[vdso]")
    }

    /// Whether a file is behind it. Shared anonymous memory poses as a deleted `/dev/zero`.
    pub fn is_file(&self) -> bool {
        self.inode.number != 0 && self.original_path() != Path::new("/dev/zero")
    }

    /// Whether the process may have written it. .NET maps its code twice, through a file in memory.
    pub fn is_generated(&self) -> bool {
        let path = self.path.as_os_str().as_bytes();
        if self.is_file() {
            path.starts_with(b"/memfd:")
        } else {
            !path.starts_with(b"[v") && !path.starts_with(b"[uprobes")
        }
    }
}

/// What is known of the file behind a region.
#[derive(Clone, Default)]
pub enum Binding {
    /// It has not been looked for.
    #[default]
    Unbound,
    /// It was not to be had at this time.
    Failed(Monotonic),
    /// It was found.
    Bound(Rc<Module>),
}

/// One call of `mmap`. Forks share it, and so do the pieces that later mappings leave of it.
pub struct Mapped {
    pub region: Region,
    /// When it was made, if the daemon saw that.
    pub mapped_at: Option<SystemTime>,
    pub binding: RefCell<Binding>,
    /// When its module's file last failed to open again through it.
    pub reopen_failed: Cell<Option<Monotonic>>,
}

impl Mapped {
    pub fn new(region: Region, mapped_at: Option<SystemTime>) -> Rc<Self> {
        Rc::new(Self { region, mapped_at, binding: RefCell::default(), reopen_failed: Cell::default() })
    }

    /// The offset in the file of `address`.
    pub fn file_offset(&self, address: u64) -> u64 {
        address.wrapping_sub(self.region.start).wrapping_add(self.region.file_offset)
    }
}

/// The part of a mapping that is still in place.
#[derive(Clone)]
pub struct Piece {
    pub start: u64,
    pub end: u64,
    pub mapped: Rc<Mapped>,
}

/// The kernel does not report `munmap`, so a mapping stays until another takes its place or it is
/// pruned. That is harmless: no code runs there in between.
#[derive(Clone, Default)]
pub struct AddressSpace {
    /// Sorted and disjoint. A fork shares them until either side maps something.
    pieces: Rc<Vec<Piece>>,
    /// It changes with each mapping.
    checksum: u64,
    /// Whether any mapping has been of generated code.
    pub has_generated_code: bool,
    /// The stack pointer that the program began with, once known. It tells one `execve` from the next.
    pub initial_sp: Option<u64>,
}

impl AddressSpace {
    /// Adds a mapping, in place of whatever it overlaps.
    pub fn map(&mut self, mapped: Rc<Mapped>) {
        let (start, end) = (mapped.region.start, mapped.region.end);
        self.checksum = self.checksum.wrapping_mul(31).wrapping_add(end ^ mapped.region.inode.number);
        self.has_generated_code |= mapped.region.is_generated();
        let pieces = Rc::make_mut(&mut self.pieces);
        let first = pieces.partition_point(|piece| piece.end <= start);
        let overlapped = first..pieces.partition_point(|piece| piece.start < end).max(first);
        let old = &pieces[overlapped.clone()];
        let before = old
            .first()
            .filter(|piece| piece.start < start)
            .map(|piece| Piece { end: start, ..piece.clone() });
        let after =
            old.last().filter(|piece| piece.end > end).map(|piece| Piece { start: end, ..piece.clone() });
        pieces.splice(overlapped, before.into_iter().chain([Piece { start, end, mapped }]).chain(after));
    }

    /// Drops the pieces that `is_kept` refuses.
    pub fn retain(&mut self, is_kept: impl Fn(&Piece) -> bool) {
        if !self.pieces.iter().all(&is_kept) {
            self.pieces = Rc::new(self.pieces.iter().filter(|piece| is_kept(piece)).cloned().collect());
        }
    }

    /// Tells these mappings from earlier and later ones.
    pub fn version(&self) -> (usize, u64) {
        (self.pieces.len(), self.checksum)
    }

    /// All pieces, by address.
    pub fn pieces(&self) -> &[Piece] {
        &self.pieces
    }

    /// The piece that holds `address`.
    pub fn find(&self, address: u64) -> Option<&Piece> {
        self.pieces
            .get(self.pieces.partition_point(|piece| piece.end <= address))
            .filter(|piece| piece.start <= address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(space: &mut AddressSpace, start: u64, end: u64, path: &str) {
        space.map(Mapped::new(
            Region { start, end, file_offset: 0x100, inode: Inode::default(), path: path.into() },
            None,
        ));
    }

    fn at(space: &AddressSpace, address: u64) -> Option<(&str, u64)> {
        let mapped = &space.find(address)?.mapped;
        Some((mapped.region.path.to_str()?, mapped.file_offset(address)))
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
        assert_eq!(space.pieces.len(), 1);
    }
}
