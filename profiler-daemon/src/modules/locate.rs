//! Opens the very file that a process has mapped, wherever it is now.

use std::fs::{File, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use crate::budget::Budget;
use crate::elf::{FileTime, Image};
use crate::model::Tid;
use crate::target::{Handle, Mapping, Root, Volume, proc};

/// Finds a process's files, through its threads in `/proc`.
#[derive(Clone, Copy)]
pub struct Locator {
    /// A thread of the process, unless it has ended.
    pub thread: Option<Tid>,
    /// A thread of its parent, whose mounts are likely the same and outlive it.
    parent: Option<Tid>,
}

impl Locator {
    /// Looks through `thread`, then through `parent`, then in the daemon's own mounts.
    pub fn new(thread: Option<Tid>, parent: Option<Tid>) -> Self {
        Self { thread, parent }
    }

    /// Whether its thread is ending, though that exit has not been read from the ring. Another thread may
    /// succeed.
    pub fn has_lost_its_thread(&self) -> bool {
        self.thread.is_some_and(|tid| {
            Volume::Exec(tid).run(move || is_missing(format!("/proc/{tid}/exe"))) == Some(true)
        })
    }

    /// Whether `mapping` is no longer mapped as it was, or its thread has ended.
    pub fn has_unmapped(&self, mapping: &Mapping) -> bool {
        let name = range_name(mapping);
        self.thread.is_none_or(|tid| {
            Volume::Memory(tid).run(move || is_missing(format!("/proc/{tid}/{name}"))) == Some(true)
        })
    }

    /// The threads to look through, likeliest first.
    pub fn threads(&self) -> impl Iterator<Item = Tid> {
        [self.thread, self.parent].into_iter().flatten()
    }

    /// The root folders to look in, likeliest first.
    pub fn roots(&self) -> Vec<Root> {
        let root = |tid| Volume::Exec(tid).run(move || Root::at(format!("/proc/{tid}/root")))?;
        let nearest = self.threads().find_map(root);
        nearest.into_iter().chain(Root::at("/")).collect()
    }

    /// Where the file behind `mapping` is.
    pub fn volume(&self, mapping: &Mapping) -> Volume {
        Volume::of(mapping.inode.device, &[self.thread, self.parent])
    }

    /// The ELF file behind `mapping`, with the contents that it had at `mapped_at`. It does not hang.
    pub fn image(&self, mapping: &Mapping, mapped_at: Option<SystemTime>, budget: &Budget) -> Option<Image> {
        let (this, volume, mapping) = (*self, self.volume(mapping), mapping.clone());
        if volume != Volume::Local {
            let budget = budget.clone();
            return volume.run(move || Image::on(volume, this.open(&mapping, mapped_at)?, &budget))?;
        }
        let by_range = self.through_proc(&range_name(&mapping), &mapping, mapped_at);
        let by_path = || Volume::PathTo(mapping.inode.device).run(move || this.open(&mapping, mapped_at))?;
        Image::new(by_range.or_else(by_path)?, budget)
    }

    fn through_proc(&self, name: &str, mapping: &Mapping, mapped_at: Option<SystemTime>) -> Option<File> {
        let (tid, path) = (self.thread?, format!("/proc/{}/{name}", self.thread?));
        // Finding the file waits for the process. Opening it waits for its volume.
        let file = Volume::Memory(tid).run(move || Handle::at(path))??.open_regular()?;
        let metadata = file.metadata().ok()?;
        let is_written =
            is_since(FileTime { seconds: metadata.mtime(), nanos: metadata.mtime_nsec() }, mapped_at);
        (is_inode(&metadata, mapping) && !is_written).then_some(file)
    }

    /// The file behind `mapping`, with the contents that it had at `mapped_at`. It may hang.
    pub fn open(&self, mapping: &Mapping, mapped_at: Option<SystemTime>) -> Option<File> {
        let by_range = |range: &Mapping| self.through_proc(&range_name(range), mapping, mapped_at);
        let by_path = |root: &Root| {
            let file = root.open(&mapping.path)?;
            let metadata = file.metadata().ok()?;
            // A new file may have taken both the name and the number, and kept an old modification time.
            let is_newer =
                is_since(FileTime { seconds: metadata.ctime(), nanos: metadata.ctime_nsec() }, mapped_at);
            let is_device = metadata.dev() == mapping.inode.device || has_several_devices(&file);
            (is_inode(&metadata, mapping) && is_device && !is_newer).then_some(file)
        };
        by_range(mapping).or_else(|| self.roots().iter().find_map(by_path)).or_else(|| {
            // The mapping may have been split or merged since. Without the privilege for `map_files`, the
            // program itself is still available through `exe`.
            let now = proc::executable_mappings(self.thread?);
            by_range(now.iter().find(|other| other.inode == mapping.inode)?)
                .or_else(|| self.through_proc("exe", mapping, mapped_at))
        })
    }
}

fn is_missing(link: String) -> bool {
    std::fs::read_link(link).is_err_and(|it| it.kind() == ErrorKind::NotFound)
}

fn range_name(mapping: &Mapping) -> String {
    format!("map_files/{:x}-{:x}", mapping.start, mapping.end)
}

/// overlayfs may put its layer's number in the upper half.
fn is_inode(metadata: &Metadata, mapping: &Mapping) -> bool {
    metadata.ino() as u32 == mapping.inode.number as u32
}

/// Whether a file's timestamp is after `time`. One in the future comes from another machine's clock, and
/// proves nothing.
pub fn is_since(FileTime { seconds, nanos }: FileTime, time: Option<SystemTime>) -> bool {
    let stamp = u64::try_from(seconds).ok().map(|seconds| Duration::new(seconds, nanos as u32));
    let stamp = stamp.and_then(|stamp| SystemTime::UNIX_EPOCH.checked_add(stamp));
    stamp.zip(time).is_some_and(|(stamp, time)| time < stamp && stamp <= SystemTime::now())
}

/// On these file systems, `stat` and a mapping give different device numbers for one file.
fn has_several_devices(file: &File) -> bool {
    let kinds = [libc::OVERLAYFS_SUPER_MAGIC, libc::BTRFS_SUPER_MAGIC];
    rustix::fs::fstatfs(file).is_ok_and(|info| kinds.contains(&info.f_type))
}
