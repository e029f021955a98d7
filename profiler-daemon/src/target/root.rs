//! Opens files at paths that a target chose.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{Dir, FileType, Mode, OFlags, ResolveFlags, fstat, open, openat2};

const LOOK_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
const STAY_INSIDE: ResolveFlags = ResolveFlags::IN_ROOT.union(ResolveFlags::NO_MAGICLINKS);

/// A root folder, usually a target's. No `..` or symbolic link leads out of it.
pub struct Root(OwnedFd);

impl Root {
    /// The folder at `path`, such as `/proc/PID/root`.
    pub fn at(path: impl AsRef<Path>) -> Option<Self> {
        open(path.as_ref(), LOOK_ONLY | OFlags::DIRECTORY, Mode::empty()).ok().map(Self)
    }

    /// The regular file at `path` below this root.
    pub fn open(&self, path: &Path) -> Option<File> {
        reopen_if_regular(&openat2(&self.0, path, LOOK_ONLY, Mode::empty(), STAY_INSIDE).ok()?)
    }

    /// Like [`Root::open`], but None if the last part of `path` is a symbolic link.
    pub fn open_unless_link(&self, path: &Path) -> Option<File> {
        let flags = LOOK_ONLY | OFlags::NOFOLLOW;
        reopen_if_regular(&openat2(&self.0, path, flags, Mode::empty(), STAY_INSIDE).ok()?)
    }

    /// The entries of the folder at `path` below this root.
    pub fn list(&self, path: &Path) -> Option<Dir> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Dir::new(openat2(&self.0, path, flags, Mode::empty(), STAY_INSIDE).ok()?).ok()
    }
}

/// A file that has been found, but not opened.
pub struct Handle(OwnedFd);

impl Handle {
    /// Whatever is at `path`.
    pub fn at(path: impl AsRef<Path>) -> Option<Self> {
        open(path.as_ref(), LOOK_ONLY, Mode::empty()).ok().map(Self)
    }

    /// The file, if it is a regular one.
    pub fn open_regular(&self) -> Option<File> {
        reopen_if_regular(&self.0)
    }
}

/// The regular file at `path`.
pub fn open_regular(path: impl AsRef<Path>) -> Option<File> {
    Handle::at(path)?.open_regular()
}

/// Opening a FIFO would block, and opening a device may act on it, so the type is checked first.
fn reopen_if_regular(handle: &OwnedFd) -> Option<File> {
    if FileType::from_raw_mode(fstat(handle).ok()?.st_mode) != FileType::RegularFile {
        return None;
    }
    // Without NONBLOCK, a lease on the file would hold the call up.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    open(format!("/proc/self/fd/{}", handle.as_raw_fd()), flags, Mode::empty()).ok().map(File::from)
}
