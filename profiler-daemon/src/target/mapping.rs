//! Executable memory, as perf and `/proc` report it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::address::{FileOffset, ProcessAddress};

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
pub struct Mapping {
    /// Its first address.
    pub start: ProcessAddress,
    /// The first address after it.
    pub end: ProcessAddress,
    /// Where in the file it begins.
    pub file_offset: FileOffset,
    /// The file.
    pub inode: Inode,
    /// The file's path, or a name such as `[vdso]`.
    pub path: PathBuf,
}

impl Mapping {
    /// The path without the kernel's remark on a deleted file.
    pub fn original_path(&self) -> &Path {
        let bytes = self.path.as_os_str().as_bytes();
        Path::new(OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes)))
    }

    /// The last part of [`Mapping::original_path`].
    pub fn file_name(&self) -> &[u8] {
        let path = self.original_path().as_os_str().as_bytes();
        &path[memchr::memrchr(b'/', path).map_or(0, |slash| slash + 1)..]
    }

    /// Its length in bytes.
    pub fn length(&self) -> u64 {
        self.end.bytes_since(self.start)
    }

    /// The offset in the file of `address`.
    #[inline]
    pub fn offset_of(&self, address: ProcessAddress) -> FileOffset {
        self.file_offset.wrapping_add(address.bytes_since(self.start))
    }

    /// Where the byte at `offset` in the file would be.
    pub fn address_of(&self, offset: FileOffset) -> ProcessAddress {
        self.start.wrapping_add(offset.bytes_since(self.file_offset))
    }

    /// Whether `other` belongs to the same load of the same file, even if it covers another range.
    pub fn is_same_load(&self, other: &Self) -> bool {
        // perf and `/proc` disagree about the device on some file systems.
        let place = |it: &Self| (it.inode.number, it.address_of(FileOffset(0)));
        place(self) == place(other)
    }

    /// Whether it is the kernel's own library.
    pub fn is_vdso(&self) -> bool {
        self.inode.number == 0 && self.path.as_os_str() == "[vdso]"
    }

    /// Whether a file is behind it. Shared anonymous memory poses as a deleted `/dev/zero`.
    pub fn is_file(&self) -> bool {
        self.inode.number != 0 && self.original_path().as_os_str() != "/dev/zero"
    }

    /// Whether it is of the kinds of memory that give huge pages: anonymous, or a file that was deleted at once.
    pub fn may_be_copy(&self) -> bool {
        self.is_generated() || self.original_path() != self.path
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
