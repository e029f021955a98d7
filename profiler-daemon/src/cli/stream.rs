//! Opens an output that must be written to rather than replaced: a FIFO, a device or an open descriptor.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{self, Path};

use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};

use super::say;

/// The kernel's own limit.
const MOST_LINKS: usize = 40;

/// None if `path` leads to a regular file, or to nothing.
///
/// Another user's symbolic link is not followed: this may be root, and the link may be a trap.
pub fn open(path: &Path) -> io::Result<Option<File>> {
    let (mut path, own_user) = (path::absolute(path)?, rustix::process::geteuid().as_raw());
    for _ in 0..MOST_LINKS {
        let Ok(found) = fs::symlink_metadata(&path) else { break };
        if let Some(number) = own_descriptor(&path) {
            return duplicate(number).map(Some);
        } else if found.is_symlink() && [0, own_user].contains(&found.uid()) {
            path = path.with_file_name(fs::read_link(&path)?);
        } else if found.is_symlink() || found.is_file() {
            break;
        } else {
            return open_special(&path, &found).map(Some);
        }
    }
    Ok(None)
}

/// Where `/dev/stdout` and `/dev/fd/3` lead.
fn own_descriptor(path: &Path) -> Option<RawFd> {
    let is_own = fs::canonicalize(path.parent()?).ok()? == fs::canonicalize("/proc/self/fd").ok()?;
    path.file_name()?.to_str()?.parse().ok().filter(|_| is_own)
}

/// Opening it anew would fail for a socket, and in a file would overwrite what the command has printed.
fn duplicate(number: RawFd) -> io::Result<File> {
    // SAFETY: `/proc` has just shown it to be open, and no other thread runs yet that could close it.
    let descriptor = unsafe { BorrowedFd::borrow_raw(number) };
    if fcntl_getfl(descriptor)? & OFlags::RWMODE == OFlags::RDONLY {
        return Err(io::Error::other("it is open only for reading"));
    }
    Ok(descriptor.try_clone_to_owned()?.into())
}

fn open_special(path: &Path, found: &Metadata) -> io::Result<File> {
    let kind = found.file_type();
    if !kind.is_fifo() && !kind.is_char_device() {
        return Err(io::Error::other("it is a disk or a socket"));
    }
    let open = |flags| {
        OpenOptions::new().write(true).custom_flags(flags | libc::O_NOFOLLOW | libc::O_NOCTTY).open(path)
    };
    let file = match open(libc::O_NONBLOCK) {
        Err(error) if kind.is_fifo() && error.raw_os_error() == Some(libc::ENXIO) => {
            say(format_args!("Waiting for a reader of {}", path.display()));
            open(0)?
        }
        opened => opened?,
    };
    if file.metadata()?.file_type() != kind {
        return Err(io::Error::other("it has just been replaced"));
    }
    fcntl_setfl(&file, OFlags::empty())?;
    Ok(file)
}
