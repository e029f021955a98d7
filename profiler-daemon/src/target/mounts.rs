//! Tells which mount a file is on, and so whether holding it open could keep a volume from being unmounted.

use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

use super::Volume;
use crate::model::Tid;

/// The mount of an open file.
pub fn mount_of(file: impl AsFd) -> Option<u64> {
    mount_id(file, "")
}

/// The mount at the daemon's own root.
pub fn own_root() -> Option<u64> {
    mount_id(CWD, "/")
}

fn mount_id(folder: impl AsFd, path: &str) -> Option<u64> {
    let status = statx(folder, path, AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC, StatxFlags::MNT_ID);
    Some(status.ok()?.stx_mnt_id)
}

/// Whether `file` is on the daemon's root or on that of `thread`, so that it may stay open while that lives.
pub fn is_on_root(file: impl AsFd, thread: Tid) -> bool {
    mount_of(file).is_some_and(|id| Some(id) == own_root() || Some(id) == root_mount([thread]))
}

/// The mount at the root of the threads' namespace. None after `chroot`: others can unmount such a root.
pub fn root_mount(threads: impl IntoIterator<Item = Tid>) -> Option<u64> {
    threads.into_iter().find_map(|tid| {
        let link = format!("/proc/{tid}/root");
        let look = move || {
            std::fs::read_link(&link).ok().map(|it| mount_id(CWD, &link).filter(|_| it == Path::new("/")))
        };
        Volume::Exec(tid).run(look)?
    })?
}
