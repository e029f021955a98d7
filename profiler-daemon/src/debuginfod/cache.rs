//! The folder of fetched debug files. The oldest make room for new ones.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::budget::Budget;
use crate::elf::Image;
use crate::target::open_regular;

const ENDING: &str = "debug";
/// That of a download. One that a crash has left behind is evicted like any file.
const PARTIAL_ENDING: &str = "partial";
/// What a file is taken to waste in its last block and in the folder.
const OVERHEAD: u64 = 8192;

/// A folder, and the most that it may take.
#[derive(Clone)]
pub struct Cache {
    pub folder: PathBuf,
    pub limit: u64,
}

/// A download. It is deleted unless it is kept.
pub struct Partial {
    pub file: File,
    path: PathBuf,
}

impl Cache {
    fn path(&self, id: &str) -> PathBuf {
        self.folder.join(format!("{id}.{ENDING}"))
    }

    /// The file of `id`, if it is here and sound.
    pub fn open(&self, id: &str, budget: &Budget) -> Option<Image> {
        Image::new(open_regular(self.path(id))?, budget).filter(|it| it.has_id(id) && it.has_names())
    }

    /// Its files with their ages and sizes.
    fn files(&self) -> Vec<(SystemTime, u64, PathBuf)> {
        let is_ours = |path: &Path| path.extension().is_some_and(|it| it == ENDING || it == PARTIAL_ENDING);
        let entries =
            fs::read_dir(&self.folder).into_iter().flatten().flatten().filter(|it| is_ours(&it.path()));
        let files = entries.filter_map(|entry| {
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.size() + OVERHEAD, entry.path()))
        });
        files.collect()
    }

    /// What it takes.
    pub fn bytes(&self) -> u64 {
        self.files().iter().map(|it| it.1).sum()
    }

    /// Deletes the oldest files, but not that of `spared`, until `partial` can grow to `bytes`. False if it cannot.
    pub fn make_room(&self, bytes: u64, partial: Option<&Partial>, spared: &str) -> bool {
        let mut files = self.files();
        files.retain(|file| partial.is_none_or(|it| it.path != file.2));
        let needed = bytes.saturating_add(OVERHEAD);
        let spared: u64 = files.extract_if(.., |it| it.2 == self.path(spared)).map(|it| it.1).sum();
        let Some(room) = self.limit.checked_sub(needed.saturating_add(spared)) else { return false };
        files.sort_unstable();
        let mut total: u64 = files.iter().map(|it| it.1).sum();
        for (_, bytes, path) in files {
            if total > room && fs::remove_file(path).is_ok() {
                total -= bytes;
            }
        }
        total <= room
    }

    /// An empty download. Several processes may share the folder.
    pub fn begin(&self) -> io::Result<Partial> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let path = self.folder.join(format!("{:016x}.{PARTIAL_ENDING}", fastrand::u64(..)));
        Ok(Partial {
            file: OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(&path)?,
            path,
        })
    }

    /// Makes `partial` the file of `id`.
    pub fn keep(&self, partial: &Partial, id: &str) -> io::Result<()> {
        partial.file.sync_data()?;
        fs::rename(&partial.path, self.path(id))
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
