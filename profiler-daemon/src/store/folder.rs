//! The folder that segments are kept in. It has one writer at a time, and only files with our names are touched.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use rustix::process::geteuid;

use super::index::{Header, VERSION};
use super::segment::{Home, Segment, is_damage};
use crate::sync::lock;
use crate::time::Monotonic;

/// It holds the format's version, so that a release can refuse a folder whose files it would not even recognise.
const MARKER: &str = "profiler-daemon.format";
const SEGMENT: &str = ".seg";
const TEMPORARY: &str = ".tmp";
const DATE: &str = "%Y%m%dT%H%M%SZ";
/// What a file system takes for the least file.
const PAGE: u64 = 4096;
/// For the folder itself, and its marker.
const OVERHEAD: u64 = 8 * PAGE;
/// A daemon that was just killed may hold its lock for a moment.
const LOCK_TRIES: u32 = 20;
const LOCK_PAUSE: Duration = Duration::from_millis(50);

/// What is to be done with a folder.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Access {
    /// Write it, and keep all others out.
    Write,
    /// Read it, and keep writers out.
    Read,
    /// List it, whoever has it.
    Inspect,
}

/// Why a folder was not opened.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// It must be left alone. The sentence has the remedy.
    #[error("{0}")]
    Refused(String),
    /// It may work later.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A file of ours that cannot be read.
#[derive(Clone, Debug)]
pub struct Unreadable {
    pub id: u64,
    /// The date of its start, to a second.
    pub date: Monotonic,
    pub bytes: u64,
}

/// What a folder had when it was opened.
#[derive(Default)]
pub struct Contents {
    pub segments: Vec<Segment>,
    pub unreadable: Vec<Unreadable>,
}

pub struct Folder {
    path: PathBuf,
    /// It holds the lock.
    handle: File,
    limit: u64,
    files: Mutex<Files>,
}

#[derive(Default)]
struct Files {
    /// By name: the segment's id, and what the file takes.
    all: BTreeMap<String, (u64, u64)>,
    /// More than the limit, while a folder that a larger limit has filled is being thinned.
    grace: u64,
}

impl Files {
    fn bytes(&self) -> u64 {
        OVERHEAD + self.all.values().map(|(_, bytes)| bytes).sum::<u64>()
    }
}

/// What a file of `length` takes.
pub fn on_disk(length: u64) -> u64 {
    length.div_ceil(PAGE) * PAGE
}

/// How far below `limit` the segments stay. Half is for the log that grows, and half for the file that a merge writes.
pub fn reserve(limit: u64) -> u64 {
    (limit / 16).max((limit / 4).min(1 << 20)).min(256 << 20)
}

/// What all segments but the growing log may take of `limit`.
pub fn room(limit: u64) -> u64 {
    limit.saturating_sub(reserve(limit) + OVERHEAD)
}

/// Such as `20260131T120000Z-0123456789abcdef`.
fn stem(header: &Header) -> String {
    let date = Timestamp::from_nanosecond(header.grid.saturating_add(header.from).into()).unwrap_or_default();
    format!("{}-{:016x}", date.strftime(DATE), header.id)
}

/// The date and the id in `stem`, if it is one of ours.
fn parse_stem(stem: &str) -> Option<(Monotonic, u64)> {
    let (date, digits) = stem.split_once('-')?;
    let id = u64::from_str_radix(digits, 16).ok().filter(|id| format!("{id:016x}") == digits)?;
    let date = Offset::UTC.to_timestamp(DateTime::strptime(DATE, date).ok()?).ok()?;
    Some((Monotonic(date.as_nanosecond().try_into().ok()?), id))
}

/// Each call that changes the folder comes after this, so that tests can fail it or look on.
#[cfg(not(test))]
fn before(_step: &'static str) -> io::Result<()> {
    Ok(())
}
#[cfg(test)]
use super::tests::before;

impl Folder {
    /// Locks the folder at `path` and lists its segments. Nothing in it is changed.
    pub fn open(path: &Path, access: Access) -> Result<(Self, Contents), OpenError> {
        let handle = OpenOptions::new().read(true).custom_flags(libc::O_DIRECTORY).open(path)?;
        let folder = Self { path: path.to_owned(), handle, limit: u64::MAX, files: Mutex::default() };
        if access != Access::Inspect
            && !(0..LOCK_TRIES).try_fold(false, |has, _| folder.lock_once(has, access))?
        {
            let remedy = if access == Access::Read {
                "ask that daemon, or open a copy"
            } else {
                "stop that one, or choose another folder with --data-dir, or --data-dir none"
            };
            return Err(OpenError::Refused(format!(
                "{} is in use by another profiler-daemon: {remedy}",
                path.display()
            )));
        }
        if folder.marked_version().is_some_and(|version| version > VERSION.into()) {
            return Err(folder.too_new());
        }
        let contents = folder.list()?;
        Ok((folder, contents))
    }

    /// Keeps what is written within `limit`. If it has more now, there is room to thin that.
    pub fn set_limit(&mut self, limit: u64) {
        let mut files = lock(&self.files);
        let largest = files.all.values().map(|(_, bytes)| *bytes).max().unwrap_or(0);
        files.grace = if files.bytes() > limit { files.bytes() + largest + reserve(limit) } else { 0 };
        self.limit = limit;
    }

    /// Makes the folder at `path` if it is missing, and with `parents`, those above it.
    pub fn create(path: &Path, parents: bool) -> io::Result<()> {
        match DirBuilder::new().recursive(parents).mode(0o700).create(path) {
            Err(_) if path.exists() => Ok(()),
            created => created,
        }
    }

    fn lock_once(&self, has_it: bool, access: Access) -> io::Result<bool> {
        let attempt =
            || if access == Access::Write { self.handle.try_lock() } else { self.handle.try_lock_shared() };
        match if has_it { Ok(()) } else { attempt() } {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => {
                std::thread::sleep(LOCK_PAUSE);
                Ok(false)
            }
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Whether a daemon has it open to write.
    pub fn has_writer(&self) -> bool {
        let is_taken = matches!(self.handle.try_lock_shared(), Err(TryLockError::WouldBlock));
        drop(self.handle.unlock());
        is_taken
    }

    /// None if the marker is missing or corrupt. The segments state their versions too.
    fn marked_version(&self) -> Option<u64> {
        let mut text = String::new();
        File::open(self.path.join(MARKER)).ok()?.take(64).read_to_string(&mut text).ok()?;
        text.trim().parse().ok()
    }

    fn too_new(&self) -> OpenError {
        OpenError::Refused(format!(
            "{} has history in a newer format than {VERSION}, which this release reads: upgrade, or choose another \
             folder with --data-dir",
            self.path.display()
        ))
    }

    fn list(&self) -> Result<Contents, OpenError> {
        let mut contents = Contents::default();
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            let Ok(name) = entry.file_name().into_string() else { continue };
            let stem = name.strip_suffix(SEGMENT).or(name.strip_suffix(TEMPORARY));
            let file = entry.metadata().ok().filter(fs::Metadata::is_file);
            let Some(((date, id), file)) = stem.and_then(parse_stem).zip(file) else { continue };
            if name.ends_with(SEGMENT) {
                match Segment::open(Home::File(entry.path().into()), file.len()) {
                    Ok(segment) if segment.id() == id => contents.segments.push(segment.unlisted()),
                    Err(error) if error.kind() == io::ErrorKind::Unsupported => return Err(self.too_new()),
                    // One that we may not read is no reason to delete it, nor to go on as if it were corrupt.
                    Err(error) if !is_damage(&error) && error.raw_os_error() != Some(libc::EIO) => {
                        return Err(error.into());
                    }
                    _ => contents.unreadable.push(Unreadable { id, date, bytes: on_disk(file.len()) }),
                }
            }
            lock(&self.files).all.insert(name, (id, on_disk(file.len())));
        }
        // A crash can leave a merged file beside those that it replaces.
        contents.segments.sort_by_key(|segment| std::cmp::Reverse(segment.header.replaces.len()));
        let mut covered = HashSet::new();
        contents.segments.retain(|segment| {
            let is_new = segment.ids().all(|id| !covered.contains(&id));
            covered.extend(segment.ids().filter(|_| is_new));
            is_new
        });
        contents.unreadable.retain(|file| !covered.contains(&file.id));
        Ok(contents)
    }

    /// Whether its path still leads to it.
    pub fn is_there(&self) -> io::Result<bool> {
        let (own, marker) = (self.handle.metadata()?, self.path.join(MARKER));
        match fs::metadata(&self.path) {
            Ok(found) => Ok((found.dev(), found.ino()) == (own.dev(), own.ino()) && marker.try_exists()?),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Writes the marker, unless it is there. A folder that is empty becomes private.
    pub fn mark(&self) -> io::Result<()> {
        if self.marked_version() != Some(VERSION.into()) {
            before("mark")?;
            // The kubelet makes it readable by all, and whoever can read it can hold its lock.
            if self.handle.metadata()?.uid() == geteuid().as_raw()
                && fs::read_dir(&self.path)?.next().is_none()
            {
                self.handle.set_permissions(Permissions::from_mode(0o700))?;
            }
            let mut marker = self.open_to_write(MARKER)?;
            marker.set_len(0)?;
            writeln!(marker, "{VERSION}")?;
        }
        Ok(())
    }

    fn open_to_write(&self, name: &str) -> io::Result<File> {
        let mut options = OpenOptions::new();
        options.write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW).open(self.path.join(name))
    }

    /// What our files take.
    pub fn bytes(&self) -> u64 {
        lock(&self.files).bytes()
    }

    /// Opens the file of the log with `header`. What it already has stays until it is written again.
    pub fn open_log(self: &Arc<Self>, header: &Header) -> io::Result<Output> {
        let output = self.output(stem(header) + SEGMENT, header.id)?;
        self.sync()?;
        Ok(output)
    }

    /// Begins the file of the segment `id`, which [`Output::publish`] ends. It begins at the date of `first`.
    pub fn open_temporary(self: &Arc<Self>, id: u64, first: &Header) -> io::Result<Output> {
        self.output(
            stem(&Header { id, grid: first.grid, from: first.from, ..Header::default() }) + TEMPORARY,
            id,
        )
    }

    fn output(self: &Arc<Self>, name: String, id: u64) -> io::Result<Output> {
        before("create")?;
        let file = self.open_to_write(&name)?;
        lock(&self.files).all.entry(name.clone()).or_insert((id, 0));
        Ok(Output { folder: Arc::clone(self), file, name, id, position: 0, spare: 0 })
    }

    fn sync(&self) -> io::Result<()> {
        before("sync folder")?;
        self.handle.sync_all()
    }

    /// Deletes our files whose segments are not `wanted`.
    pub fn delete_unless(&self, wanted: impl FnOnce() -> HashSet<u64>) -> io::Result<()> {
        // In this order, so that a file which is made meanwhile is not among them.
        let all = lock(&self.files).all.clone();
        let wanted = wanted();
        for name in all.into_iter().filter(|(_, (id, _))| !wanted.contains(id)).map(|(name, _)| name) {
            before("delete")?;
            match fs::remove_file(self.path.join(&name)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => drop(lock(&self.files).all.remove(&name)),
            }
        }
        let mut files = lock(&self.files);
        if files.bytes() <= self.limit - reserve(self.limit) {
            files.grace = 0;
        }
        Ok(())
    }
}

/// A file that is being written. It cannot take the folder past its limit.
pub struct Output {
    folder: Arc<Folder>,
    file: File,
    name: String,
    id: u64,
    position: u64,
    /// How far below the limit it stops.
    spare: u64,
}

/// Whether `error` is an [`Output`]'s for the folder's own limit.
pub fn is_over_limit(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::QuotaExceeded && error.raw_os_error().is_none()
}

impl Output {
    /// The same, but it leaves the room that a merge needs to make more.
    pub fn sparing_merges(self) -> Self {
        Self { spare: reserve(self.folder.limit) / 2, ..self }
    }

    /// How much has been written.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Whether somebody has deleted it.
    pub fn is_deleted(&self) -> io::Result<bool> {
        Ok(self.file.metadata()?.nlink() == 0)
    }

    pub fn sync(&self) -> io::Result<()> {
        before("sync")?;
        self.file.sync_data()
    }

    pub fn home(&self) -> Home {
        Home::File(self.folder.path.join(&self.name).into())
    }

    /// Makes a temporary file a segment, in a way that a crash cannot interrupt.
    pub fn publish(mut self) -> io::Result<Home> {
        self.sync()?;
        let (folder, name) = (&self.folder, self.name.replace(TEMPORARY, SEGMENT));
        before("rename")?;
        fs::rename(folder.path.join(&self.name), folder.path.join(&name))?;
        let mut files = lock(&folder.files);
        let entry = files.all.remove(&self.name).unwrap_or((self.id, 0));
        files.all.insert(name.clone(), entry);
        drop(files);
        folder.sync()?;
        self.name = name;
        Ok(self.home())
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (needed, mut files) = (on_disk(self.position + bytes.len() as u64), lock(&self.folder.files));
        let growth = needed.saturating_sub(files.all.get(&self.name).map_or(0, |(_, bytes)| *bytes));
        if growth > 0 && files.bytes() + growth + self.spare > self.folder.limit.max(files.grace) {
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, "--disk has no room left"));
        }
        files.all.entry(self.name.clone()).or_insert((self.id, 0)).1 += growth;
        drop(files);
        before("write")?;
        let written = self.file.write(bytes)?;
        self.position += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Output {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        self.position = self.file.seek(target)?;
        Ok(self.position)
    }
}
