//! Opens the very file that a process has mapped, wherever it is now.

use std::cell::OnceCell;
use std::fs::{File, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use super::{Region, proc};
use crate::elf::{Root, open_regular};
use crate::model::Tid;

/// The ways to a process's files.
pub struct Locator {
    /// A thread of the process, unless it has ended.
    pub thread: Option<Tid>,
    /// A thread of its parent, whose mounts are likely the same and outlive it.
    parent: Option<Tid>,
    roots: OnceCell<Vec<Root>>,
}

impl Locator {
    /// Looks through `thread`, then through `parent`, then in the daemon's own mounts.
    pub fn new(thread: Option<Tid>, parent: Option<Tid>) -> Self {
        Self { thread, parent, roots: OnceCell::new() }
    }

    /// Whether its thread is ending, though the report of that has not been read. Another may get further.
    pub fn has_lost_its_thread(&self) -> bool {
        self.thread.is_some_and(|tid| {
            std::fs::read_link(format!("/proc/{tid}/exe")).is_err_and(|it| it.kind() == ErrorKind::NotFound)
        })
    }

    /// The root folders to look in, likeliest first.
    pub fn roots(&self) -> &[Root] {
        self.roots.get_or_init(|| {
            let mut theirs = [self.thread, self.parent].into_iter().flatten();
            let nearest = theirs.find_map(|tid| Root::at(format!("/proc/{tid}/root")));
            nearest.into_iter().chain(Root::at("/")).collect()
        })
    }

    /// The file behind `region`, with the contents that it had at `mapped_at`.
    pub fn open(&self, region: &Region, mapped_at: Option<SystemTime>) -> Option<File> {
        // overlayfs may put its layer's number in the upper half.
        let is_inode = |metadata: &Metadata| metadata.ino() as u32 == region.inode.number as u32;
        let through_proc = |name: String| {
            let file = open_regular(format!("/proc/{}/{name}", self.thread?))?;
            let metadata = file.metadata().ok()?;
            (is_inode(&metadata) && !written_since(&metadata, mapped_at)).then_some(file)
        };
        let by_range =
            |region: &Region| through_proc(format!("map_files/{:x}-{:x}", region.start, region.end));
        let by_path = |root: &Root| {
            let file = root.open(&region.path)?;
            let metadata = file.metadata().ok()?;
            // A new file may have taken both the name and the number, and kept an old modification time.
            let is_newer = is_since((metadata.ctime(), metadata.ctime_nsec()), mapped_at);
            let is_device = metadata.dev() == region.inode.device || has_several_devices(&file);
            (is_inode(&metadata) && is_device && !is_newer).then_some(file)
        };
        by_range(region).or_else(|| self.roots().iter().find_map(by_path)).or_else(|| {
            // The mapping may have been split or merged since. Without the privilege for `map_files`,
            // the program itself is still to be had.
            let now = proc::executable_regions(self.thread?);
            by_range(now.iter().find(|other| other.inode == region.inode)?)
                .or_else(|| through_proc("exe".into()))
        })
    }
}

/// Whether the file was written to after `time`.
pub fn written_since(metadata: &Metadata, time: Option<SystemTime>) -> bool {
    is_since((metadata.mtime(), metadata.mtime_nsec()), time)
}

/// A stamp in the future comes from another machine's clock, and proves nothing.
fn is_since((seconds, nanos): (i64, i64), time: Option<SystemTime>) -> bool {
    let stamp = u64::try_from(seconds).ok().map(|seconds| Duration::new(seconds, nanos as u32));
    let stamp = stamp.and_then(|stamp| SystemTime::UNIX_EPOCH.checked_add(stamp));
    stamp.zip(time).is_some_and(|(stamp, time)| time < stamp && stamp <= SystemTime::now())
}

/// On these file systems, `stat` and a mapping give different device numbers for one file.
fn has_several_devices(file: &File) -> bool {
    let kinds = [libc::OVERLAYFS_SUPER_MAGIC, libc::BTRFS_SUPER_MAGIC];
    rustix::fs::fstatfs(file).is_ok_and(|info| kinds.contains(&info.f_type))
}
