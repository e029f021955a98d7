//! Tells the file systems that depend on a server from those that do not, without touching either.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};

use super::mounts::{self, Mount};
use crate::model::Tid;
use crate::sync::lock;
use crate::time::Monotonic;

/// The kinds that have neither a block device's number nor a server.
const LOCAL_KINDS: [&str; 7] = ["btrfs", "erofs", "hugetlbfs", "ramfs", "rootfs", "tmpfs", "zfs"];
/// The local file systems, as `statfs` numbers them: btrfs, erofs, ext4, f2fs, overlay, squashfs, tmpfs, xfs
/// and zfs.
const LOCAL_MAGICS: [u32; 9] = [
    0x9123_683e,
    0xe0f5_e1e2,
    0xef53,
    0xf2f5_2010,
    0x794c_7630,
    0x7371_7368,
    0x0102_1994,
    0x5846_5342,
    0x2fc1_2fc1,
];
/// Another mount may take a device's number.
const TRUST_FOR: Duration = Duration::from_secs(10);

/// One for the process, since device numbers are the kernel's and mean the same to every caller.
static KNOWN: LazyLock<Mutex<HashMap<u64, (Volume, Monotonic)>>> = LazyLock::new(Mutex::default);
/// Memory files and shared anonymous memory are on a tmpfs that is mounted nowhere.
static MEMORY_FILES: LazyLock<Option<u64>> =
    LazyLock::new(|| Some(File::from(memfd_create("", MemfdFlags::CLOEXEC).ok()?).metadata().ok()?.dev()));

/// What some blocking work depends on, and so what is charged if it hangs. Each `u64` is a device's number.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Volume {
    /// A disk or memory of this host.
    Local,
    /// FUSE, a network file system, or one that is unknown.
    Remote(u64),
    /// The path to a local binary, which may lead through any mount.
    PathTo(u64),
    /// The paths to a local binary's debug files.
    DebugPaths(u64),
    /// The paths to the perf maps of a binary's processes.
    PerfMaps(u64),
    /// The paths below the home of the user with this id.
    Home(u32),
    /// The memory and the mappings of a thread's process. They are behind its mmap lock, which it can hold for
    /// ever, and a page may have to come from a server.
    Memory(Tid),
    /// What `/proc` shows of a thread's process only between its calls of `execve`, which may never end.
    Exec(Tid),
}

impl Volume {
    /// The volume of `device`, as a mapping numbers it, by the mounts of one of `threads` or else the daemon's.
    pub fn of(device: u64, threads: &[Option<Tid>]) -> Self {
        if device == 0 || Self::is_memory_file(device) {
            return Self::Local;
        }
        let now = Monotonic::now();
        if let Some(&(volume, _)) = lock(&KNOWN).get(&device).filter(|(_, when)| now - *when < TRUST_FOR) {
            return volume;
        }
        let processes = threads.iter().flatten().map(Tid::to_string).chain(["self".into()]);
        let found =
            processes.into_iter().find_map(|it| is_local(device, &mounts::read(&it), || mounts::read("1")));
        let volume =
            if found.unwrap_or(libc::major(device) != 0) { Self::Local } else { Self::Remote(device) };
        let mut known = lock(&KNOWN);
        known.retain(|_, (_, when)| now - *when < TRUST_FOR);
        known.insert(device, (volume, now));
        volume
    }

    /// Whether the files on `device` exist only in memory, and are mounted nowhere.
    pub fn is_memory_file(device: u64) -> bool {
        Some(device) == *MEMORY_FILES
    }

    /// The volume of an open file. Asking may hang.
    pub fn of_file(file: &File) -> Option<Self> {
        let is_local = LOCAL_MAGICS.contains(&(rustix::fs::fstatfs(file).ok()?.f_type as u32));
        Some(if is_local { Self::Local } else { Self::Remote(file.metadata().ok()?.dev()) })
    }
}

fn has_server(mount: &Mount<'_>) -> bool {
    let is_local =
        libc::major(mount.device) != 0 || mount.kind == "overlay" || LOCAL_KINDS.contains(&mount.kind);
    !is_local || mount.kind.starts_with("fuse")
}

/// None if `mountinfo` lacks `device`. An overlay is as local as its layers, which are among the host's mounts.
fn is_local(device: u64, mountinfo: &str, host: impl FnOnce() -> String) -> Option<bool> {
    let mount = mounts::parse(mountinfo).find(|mount| mount.device == device)?;
    if mount.kind != "overlay" {
        return Some(!has_server(&mount));
    }
    let host = host();
    let host: Vec<Mount<'_>> = mounts::parse(&host).collect();
    let mut layers = mount.options.split([',', '=', ':']).filter(|word| word.starts_with('/'));
    Some(!layers.any(|layer| {
        let above = host.iter().filter(|mount| Path::new(layer).starts_with(mount.point));
        above.max_by_key(|mount| mount.point.len()).is_some_and(has_server)
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn servers_are_seen_through_overlays() {
        let mounts = "1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n\
                      2 1 0:30 / /lazy rw - fuse.rawBridge stargz rw\n\
                      3 1 0:31 / /a rw - overlay overlay rw,lowerdir=/lazy2/1:/l/2,upperdir=/u\n\
                      4 1 0:32 / /b rw - overlay overlay rw,lowerdir=/l/1:/lazy/2,upperdir=/u\n\
                      5 1 0:33 / /home rw - nfs4 filer:/home rw\n\
                      6 1 8:2 / /windows rw - fuseblk /dev/sda2 rw\n\
                      7 1 0:34 / /tmp rw - tmpfs tmpfs rw\n";
        let found = [(8, 1), (0, 30), (0, 31), (0, 32), (0, 33), (8, 2), (0, 34), (0, 35)]
            .map(|(major, minor)| is_local(libc::makedev(major, minor), mounts, || mounts.into()));
        let (local, remote) = (Some(true), Some(false));
        assert_eq!(found, [local, remote, local, remote, remote, remote, local, None]);
    }
}
