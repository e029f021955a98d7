//! Opens a perf map again, if it is still the same file.

use std::fs::{self, File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::model::Tid;
use crate::target::{Root, Volume, open_regular};

/// A file's device, inode and birth. A new file may get the inode of a deleted one.
type MapIdentity = (u64, u64, Option<SystemTime>);

fn identity(metadata: &Metadata) -> MapIdentity {
    (metadata.dev(), metadata.ino(), metadata.created().ok())
}

/// What is needed to open one map again.
#[derive(Clone)]
pub(super) struct Reopener {
    /// A thread of its process.
    pub thread: Tid,
    volume: Volume,
    path: PathBuf,
    identity: MapIdentity,
    /// The writer's own descriptors of it, which are sought once it has been deleted.
    descriptors: Option<Vec<PathBuf>>,
}

impl Reopener {
    /// For the file at `path` in the mounts of `thread`, whose program is on `device`.
    pub fn new(thread: Tid, device: u64, path: PathBuf, metadata: &Metadata) -> Self {
        let (volume, identity) = (Volume::PerfMaps(device), identity(metadata));
        Self { thread, volume, path, identity, descriptors: None }
    }

    /// The map. It does not hang.
    pub fn open(&mut self) -> Option<File> {
        let mut copy = self.clone();
        let (file, copy) = self.volume.run(move || (copy.find(), copy))?;
        *self = copy;
        file
    }

    fn find(&mut self) -> Option<File> {
        let Self { thread, path, identity: wanted, descriptors, .. } = self;
        let is_same = |file: &File| file.metadata().is_ok_and(|it| identity(&it) == *wanted);
        // The other roots still lead to it when the process has ended.
        let roots = [&format!("/proc/{thread}/root"), "/", "/proc/1/root"];
        roots.into_iter().filter_map(|root| Root::at(root)?.open_unless_link(path)).find(is_same).or_else(
            || {
                let folder = PathBuf::from(format!("/proc/{thread}/fd"));
                let names = descriptors.get_or_insert_with(|| descriptors_of_deleted(&folder, path));
                names.iter().filter_map(|name| open_regular(folder.join(name))).find(is_same)
            },
        )
    }
}

fn descriptors_of_deleted(folder: &Path, path: &Path) -> Vec<PathBuf> {
    let deleted = PathBuf::from(format!("{} (deleted)", path.display()));
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let found = entries.filter(|entry| fs::read_link(entry.path()).is_ok_and(|link| link == deleted));
    found.map(|entry| entry.file_name().into()).take(2).collect()
}
