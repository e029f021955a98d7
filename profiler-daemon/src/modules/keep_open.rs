//! Keeps the daemon's open files from blocking the unmount of a volume that no target uses any more.
//!
//! An open or mapped file makes `umount` fail, and the kernel reports an exit too late to close it in time, and
//! `dlclose` not at all. So such a file is copied to memory, or else is open only while it is read.

use std::os::unix::fs::MetadataExt;
use std::rc::{Rc, Weak};

use super::{Locator, MmapCall};
use crate::elf::Image;
use crate::target::Volume;
use crate::target::mounts::{mount_of, own_root, root_mount};

/// The file system at the root of process 1, which stays mounted, whatever other mounts show it.
fn host_device() -> Option<u64> {
    Some(std::fs::metadata("/proc/1/root").ok()?.dev())
}

/// How long a file may stay open.
pub(super) enum KeepOpen {
    /// It blocks nothing: it is in memory, or on the root of the daemon or of the host.
    WhileUseful,
    /// It is on the root of the process that has this mapping, as in a container.
    WhileProcessLives(Weak<MmapCall>),
    /// It is remote, so opening it again for each batch would be slow.
    WhileMapped { mmap: Weak<MmapCall>, locator: Locator },
    /// Until the present batch of samples is unwound.
    ForOneBatch,
}

impl KeepOpen {
    /// Chooses for `image`, which is behind `mmap`. Copies it to memory if it would block an unmount and fits
    /// in `room` bytes.
    pub fn choose(image: &mut Image, mmap: &Rc<MmapCall>, locator: &Locator, room: usize) -> Self {
        let is_harmless = |file: &Image| file.is_in_memory() || mount_of(file) == own_root();
        if image.with_companions().all(is_harmless) {
            return Self::WhileUseful;
        }
        let root = root_mount(locator.threads());
        let stays = |file: &Image| is_harmless(file) || (root.is_some() && mount_of(file) == root);
        let keep_open = if image.with_companions().all(stays) {
            if image
                .with_companions()
                .all(|it| is_harmless(it) || Some(it.identity().device) == host_device())
            {
                return Self::WhileUseful;
            }
            Self::WhileProcessLives(Rc::downgrade(mmap))
        } else if image.volume != Volume::Local {
            Self::WhileMapped { mmap: Rc::downgrade(mmap), locator: *locator }
        } else if image.copy_to_memory(&is_harmless, room).is_some() {
            return Self::WhileUseful;
        } else {
            Self::ForOneBatch
        };
        (image.is_closed_early, image.is_brief) = (true, matches!(keep_open, Self::ForOneBatch));
        keep_open
    }

    /// Whether the file has to be closed by now.
    pub fn must_close(&self) -> bool {
        match self {
            Self::WhileUseful => false,
            Self::WhileProcessLives(mmap) => mmap.strong_count() == 0,
            Self::WhileMapped { mmap, locator } => {
                mmap.upgrade().is_none_or(|it| locator.has_unmapped(&it.mapping))
            }
            Self::ForOneBatch => true,
        }
    }
}
