//! Finds a process's perf map, and reads what is added to it.

use std::fmt;
use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::reopen::Reopener;
use crate::model::Tid;
use crate::target::{Root, Volume, mounts, proc};

/// The most that is read at a time.
const SLICE_BYTES: u64 = 512 << 10;
/// Of a longer backlog only the end is read, since later lines win.
const MAX_BACKLOG_BYTES: u64 = 64 << 20;
/// So much before the new bytes is read again, to see whether the file has been rewritten.
const OVERLAP_BYTES: usize = 256;
/// Files' times and processes' starts are both rounded to a tick.
const CLOCK_SLACK: Duration = Duration::from_millis(30);

/// Why a process has no map that can be used.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum MapError {
    /// There is no regular file of that name.
    Missing,
    /// It belongs to another user, or has a second name. Anybody can make a file in `/tmp`.
    Foreign,
    /// It is older than the process. Pids are reused.
    Stale,
    /// It is on a remote volume, so reading it could hang.
    Remote,
}

impl fmt::Display for MapError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Missing => "is missing, or is no regular file",
            Self::Foreign => "belongs to another user, or has a second name",
            Self::Stale => "is older than the process",
            Self::Remote => "is on a file system that depends on a server",
        })
    }
}

enum Access {
    Open(Arc<File>),
    /// It is open only while it is read, since it would keep its volume from being unmounted.
    Closed(Reopener),
}

/// A map, and how far it has been read.
pub struct MapFile {
    access: Access,
    position: u64,
    /// The bytes before `position`.
    overlap: Vec<u8>,
    /// Its size and its modification time, as last seen.
    seen: Option<(u64, SystemTime)>,
    /// Whether it has been deleted. Its writer may go on writing to it.
    pub(super) is_deleted: bool,
}

/// More of a map.
pub struct Slice {
    /// The bytes that follow the earlier slices.
    pub bytes: Vec<u8>,
    /// Whether the earlier slices no longer count.
    pub starts_over: bool,
    /// Whether it reaches the file's end.
    pub is_last: bool,
}

impl MapFile {
    /// Where the process of `thread` would write its map, in its own mounts.
    pub fn path(thread: Tid) -> Option<PathBuf> {
        Some(format!("/tmp/perf-{}.map", proc::status_field(thread, "NStgid:")?.last()?).into())
    }

    /// The map of the process of `thread`, whose program is on `device` and began at `started`. It does
    /// not hang.
    pub fn open(thread: Tid, device: u64, started: SystemTime) -> Result<Self, MapError> {
        let look = move || {
            let path = Self::path(thread).ok_or(MapError::Missing)?;
            let open = || Root::at(format!("/proc/{thread}/root"))?.open_unless_link(&path);
            let file = open().ok_or(MapError::Missing)?;
            if Volume::of_file(&file) != Some(Volume::Local) {
                return Err(MapError::Remote);
            }
            let metadata = file.metadata().map_err(|_| MapError::Missing)?;
            let users = proc::status_field(thread, "Uid:").ok_or(MapError::Missing)?;
            if !users.contains(&metadata.uid()) || metadata.nlink() > 1 {
                return Err(MapError::Foreign);
            }
            if !metadata.modified().is_ok_and(|modified| modified >= started - CLOCK_SLACK) {
                return Err(MapError::Stale);
            }
            Ok(Self::new(if mounts::is_on_root(&file, thread) {
                Access::Open(file.into())
            } else {
                Access::Closed(Reopener::new(thread, device, path, &metadata))
            }))
        };
        Volume::PerfMaps(device).run(look).unwrap_or(Err(MapError::Remote))
    }

    fn new(access: Access) -> Self {
        Self { access, position: 0, overlap: Vec::new(), seen: None, is_deleted: false }
    }

    /// Sets the living thread through which the file is opened again.
    pub(super) fn reach_through(&mut self, thread: Tid) {
        if let Access::Closed(reopener) = &mut self.access {
            reopener.thread = thread;
        }
    }

    /// Goes back to the start.
    pub(super) fn rewind(&mut self) {
        (self.position, self.overlap, self.seen) = (0, Vec::new(), None);
    }

    /// What has been added since the last call, or the first part of that.
    pub fn read(&mut self) -> Option<Slice> {
        let file = match &mut self.access {
            Access::Open(file) => Some(Arc::clone(file)),
            Access::Closed(reopener) => reopener.open().map(Arc::new),
        };
        let metadata = file.as_ref().and_then(|file| file.metadata().ok());
        self.is_deleted = metadata.as_ref().is_none_or(|metadata| metadata.nlink() == 0);
        let (file, metadata) = file.zip(metadata)?;
        let starts_over = self.is_rewritten(&file, &metadata)?;
        if starts_over {
            (self.position, self.overlap) = (0, Vec::new());
        }
        let skips = metadata.len() - self.position > MAX_BACKLOG_BYTES;
        if skips {
            (self.position, self.overlap) = (metadata.len() - MAX_BACKLOG_BYTES / 2, Vec::new());
        }
        let mut bytes = vec![0; (metadata.len() - self.position).min(SLICE_BYTES) as usize];
        if file.read_exact_at(&mut bytes, self.position).is_err() {
            // It has shrunk, and the next call must start over too.
            self.position = u64::MAX;
            return None;
        }
        self.position += bytes.len() as u64;
        self.overlap.extend_from_slice(&bytes[bytes.len().saturating_sub(OVERLAP_BYTES)..]);
        self.overlap.drain(..self.overlap.len().saturating_sub(OVERLAP_BYTES));
        // The end of a line can parse as a whole line. This makes it invalid.
        if let Some(first) = bytes.first_mut().filter(|first| skips && **first != b'\n') {
            *first = b'?';
        }
        Some(Slice { bytes, starts_over: starts_over || skips, is_last: self.position == metadata.len() })
    }

    fn is_rewritten(&mut self, file: &File, metadata: &Metadata) -> Option<bool> {
        let now = (metadata.len(), metadata.modified().ok()?);
        let before = self.seen.replace(now);
        if now.0 < self.position || before.is_some_and(|before| before.0 > now.0) {
            return Some(true);
        }
        let mut again = vec![0; if before == Some(now) { 0 } else { self.overlap.len() }];
        let is_read = file.read_exact_at(&mut again, self.position - self.overlap.len() as u64).is_ok();
        Some(!is_read || !self.overlap.starts_with(&again))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(map: &mut MapFile) -> (String, bool) {
        let slice = map.read().unwrap();
        (String::from_utf8(slice.bytes).unwrap(), slice.starts_over)
    }

    #[test]
    fn growth_is_told_from_rewriting() {
        let file = tempfile::tempfile().unwrap();
        let map = &mut MapFile::new(Access::Open(file.try_clone().unwrap().into()));
        let write = |text: &str, at| file.write_all_at(text.as_bytes(), at).unwrap();
        write("1 1 a\n", 0);
        assert_eq!(next(map), ("1 1 a\n".into(), false));
        write("2 1 b\n", 6);
        assert_eq!(next(map), ("2 1 b\n".into(), false));
        assert_eq!(next(map), (String::new(), false));
        write("1 1 longer than both\n", 0);
        assert_eq!(next(map), ("1 1 longer than both\n".into(), true));
        file.set_len(3).unwrap();
        assert_eq!(next(map), ("1 1".into(), true));
    }

    #[test]
    fn only_the_end_of_a_huge_file_is_read() {
        let file = tempfile::tempfile().unwrap();
        file.write_all_at(b"\n1 1 last\n", 1 << 36).unwrap();
        let map = &mut MapFile::new(Access::Open(file.into()));
        let slices = (MAX_BACKLOG_BYTES / SLICE_BYTES) as usize;
        let last = std::iter::from_fn(|| map.read()).take(slices).find(|slice| slice.is_last).unwrap();
        assert!(last.bytes.ends_with(b"\n1 1 last\n"));
    }
}
