//! The mounts of a process, and which of them a file is on.

use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

use super::Volume;
use crate::model::Tid;

/// A line of `mountinfo`.
pub struct Mount<'a> {
    /// Its file system's device.
    pub device: u64,
    /// The folder of that file system which is mounted.
    pub root: &'a str,
    /// The mount point.
    pub point: &'a str,
    /// The type of the file system.
    pub kind: &'a str,
    /// The file system's options.
    pub options: &'a str,
}

/// The `mountinfo` of `process`, which is a name in `/proc`. Empty if it cannot be read.
pub fn read(process: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(format!("/proc/{process}/mountinfo")).unwrap_or_default())
        .into_owned()
}

/// The mounts in the text of a `mountinfo`.
pub fn parse(mountinfo: &str) -> impl Iterator<Item = Mount<'_>> {
    mountinfo.lines().filter_map(|line| {
        let (mount, file_system) = line.split_once(" - ")?;
        let (mut mount, mut file_system) = (mount.split(' '), file_system.split(' '));
        let (major, minor) = mount.nth(2)?.split_once(':')?;
        let device = libc::makedev(major.parse().ok()?, minor.parse().ok()?);
        let (root, point) = (mount.next()?, mount.next()?);
        Some(Mount { device, root, point, kind: file_system.next()?, options: file_system.nth(1)? })
    })
}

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
