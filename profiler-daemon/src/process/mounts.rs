//! Keeps the daemon's open files from holding up a volume that no target uses any more.
//!
//! An open or mapped file makes `umount` fail, and the kernel reports an exit too late to close it in time, and
//! `dlclose` not at all. So such a file is copied to memory, or else is open only while it is read.

use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::{Rc, Weak};
use std::sync::LazyLock;

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

use super::locate::Locator;
use super::space::MmapCall;
use crate::elf::{Image, Volume};
use crate::model::Tid;

static OWN_ROOT: LazyLock<Option<u64>> = LazyLock::new(|| mount_id(CWD, "/"));
/// The file system at the root of process 1, which stays mounted, whatever other mounts show it.
static HOST_DEVICE: LazyLock<Option<u64>> =
    LazyLock::new(|| Some(std::fs::metadata("/proc/1/root").ok()?.dev()));

fn mount_id(folder: impl AsFd, path: &str) -> Option<u64> {
    let status = statx(folder, path, AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, StatxFlags::MNT_ID);
    Some(status.ok()?.stx_mnt_id)
}

/// How long a file may stay open.
pub(super) enum Tenure {
    /// As long as it is of use: it is in memory, or on the root of the daemon or of the host.
    Harmless,
    /// As long as the process lives that has this mapping. It is on that process's root, as in a container.
    Root(Weak<MmapCall>),
    /// As long as that process has this mapping. Opening it again would take a server's time.
    Remote(Weak<MmapCall>, Locator),
    /// Until the present batch of samples is unwound.
    Brief,
}

impl Tenure {
    /// Takes `image`, which is behind `mmap`, off its volume if that has to be and `room` bytes will do.
    pub fn settle(image: &mut Image, mmap: &Rc<MmapCall>, locator: &Locator, room: usize) -> Self {
        let is_harmless = |file: &Image| file.is_in_memory() || mount_id(file, "") == *OWN_ROOT;
        if image.with_companions().all(is_harmless) {
            return Self::Harmless;
        }
        let root = root_mount(locator.threads());
        let stays = |file: &Image| is_harmless(file) || (root.is_some() && mount_id(file, "") == root);
        let tenure = if image.with_companions().all(stays) {
            if image.with_companions().all(|it| is_harmless(it) || Some(it.identity().device) == *HOST_DEVICE)
            {
                return Self::Harmless;
            }
            Self::Root(Rc::downgrade(mmap))
        } else if image.volume != Volume::Local {
            Self::Remote(Rc::downgrade(mmap), *locator)
        } else if image.copy_to_memory(&is_harmless, room).is_some() {
            return Self::Harmless;
        } else {
            Self::Brief
        };
        (image.is_closed_early, image.is_brief) = (true, matches!(tenure, Self::Brief));
        tenure
    }

    /// Whether the file has to be closed by now.
    pub fn has_ended(&self) -> bool {
        match self {
            Self::Harmless => false,
            Self::Root(mmap) => mmap.strong_count() == 0,
            Self::Remote(mmap, locator) => mmap.upgrade().is_none_or(|it| locator.has_unmapped(&it.mapping)),
            Self::Brief => true,
        }
    }
}

/// Whether `file` is on the daemon's root or on that of `thread`, so that it may stay open while that lives.
pub fn is_on_root(file: impl AsFd, thread: Tid) -> bool {
    mount_id(file, "").is_some_and(|id| Some(id) == *OWN_ROOT || Some(id) == root_mount([thread]))
}

/// The mount at the root of the threads' namespace. None after `chroot`: others can unmount such a root.
fn root_mount(threads: impl IntoIterator<Item = Tid>) -> Option<u64> {
    threads.into_iter().find_map(|tid| {
        let link = format!("/proc/{tid}/root");
        let look = move || {
            std::fs::read_link(&link).ok().map(|it| mount_id(CWD, &link).filter(|_| it == Path::new("/")))
        };
        Volume::Exec(tid).run(look)?
    })?
}
