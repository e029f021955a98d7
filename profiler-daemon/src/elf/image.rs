//! An open ELF file.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::SystemTime;

use memmap2::Mmap;
use rustix::fs::{AtFlags, MemfdFlags, Mode, OFlags, StatxFlags, StatxTimestamp, memfd_create, statx};

use super::debug_file::{self, Links, Search, SplitSearch};
use super::{DebugSources, Layout, SplitUnit, sigbus};
use crate::address::{ElfAddress, FileOffset, page_size};
use crate::budget::{Budget, Hold, Part};
use crate::model::Binary;
use crate::target::{Root, Volume};

/// A file that has not changed for this long is unlikely to in the next moment.
const SETTLED_AFTER_SECONDS: i64 = 600;

/// A file's timestamp, since 1970.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct FileTime {
    /// The whole seconds.
    pub seconds: i64,
    /// The nanoseconds beyond them.
    pub nanos: i64,
}

/// Identifies one version of one file.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct FileIdentity {
    /// Its file system.
    pub device: u64,
    inode: u64,
    size: u64,
    /// When it was last written to.
    pub modified: FileTime,
}

/// Identifies one version of a file and its debug files, across closing and opening.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub struct Fingerprint(Vec<(FileIdentity, FileTime)>);

/// The identity and the `ctime` of `file`. No server is asked: what the kernel has cached is what is mapped.
fn status(file: impl AsFd) -> Option<(FileIdentity, FileTime)> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    let status = statx(file, c"", flags, StatxFlags::BASIC_STATS).ok()?;
    let stamp = |time: StatxTimestamp| FileTime { seconds: time.tv_sec, nanos: time.tv_nsec.into() };
    let device = libc::makedev(status.stx_dev_major, status.stx_dev_minor);
    let (inode, size, modified) = (status.stx_ino, status.stx_size, stamp(status.stx_mtime));
    Some((FileIdentity { device, inode, size, modified }, stamp(status.stx_ctime)))
}

/// An ELF file, mapped, with the debug files that belong to it.
#[derive(Debug)]
pub struct Image {
    file: OwnedFd,
    memory: Arc<Mmap>,
    identity: FileIdentity,
    status_changed: FileTime,
    /// The count of SIGBUS faults up to which none is known to have been in this file.
    faults_seen: AtomicUsize,
    /// Set if `file` is a copy in memory of the one that `identity` describes.
    copy: Option<Hold>,
    pub(super) links: Links,
    /// Whether it may be closed while processes still run it, and then be opened again.
    pub is_closed_early: bool,
    /// Whether it keeps a volume from being unmounted, and so must be closed as soon as it has been read.
    pub is_brief: bool,
    /// The volume that it is on; or that of one of its debug files, if that one is remote.
    pub volume: Volume,
    /// What its pages, and all that is read from it, count against.
    pub budget: Budget,
    /// Its headers.
    pub layout: Layout,
    /// The file that its debug information was split off to.
    pub debug: Option<Box<Image>>,
    /// The file that `dwz` moved shared parts of its debug information to.
    pub supplement: Option<Box<Image>>,
    /// Its path, if it is a debug file.
    pub found_at: Option<Box<Path>>,
    /// Set if its units may be skeletons.
    split: Option<Box<SplitSearch>>,
}

impl Image {
    /// None if `file`, which is local, is not ELF.
    pub fn new(file: File, budget: &Budget) -> Option<Self> {
        Self::on(Volume::Local, file, budget)
    }

    /// Like [`Image::new`], for a file on `volume`. It may hang, so call it through [`Volume::run`].
    pub fn on(volume: Volume, file: File, budget: &Budget) -> Option<Self> {
        let (identity, status_changed) = status(&file)?;
        let faults_seen = sigbus::count().into();
        let memory = map(&file, budget)?;
        let layout = Layout::parse(&memory)?;
        let links = Links::new(&layout, &memory, identity);
        budget.limit_pages();
        // Closing a file waits for its server, also when the process ends. Closing a mere path does not.
        let file = match volume {
            Volume::Local => file.into(),
            _ => rustix::fs::open(path_of(&file), OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?,
        };
        let (debug, supplement) = (None, None);
        Some(Self {
            file,
            memory,
            identity,
            status_changed,
            faults_seen,
            copy: None,
            is_closed_early: false,
            is_brief: false,
            links,
            volume,
            budget: budget.clone(),
            layout,
            debug,
            supplement,
            found_at: None,
            split: None,
        })
    }

    /// An image that has no file of its own.
    pub fn from_bytes(bytes: &[u8], budget: &Budget) -> Option<Self> {
        let mut file = memory_file().ok()?;
        file.write_all(bytes).ok()?;
        Self::new(file, budget)
    }

    /// Looks below `roots` for the debug files of this image, which is at `path` there.
    pub fn find_debug_files(
        &mut self,
        path: &Path,
        sources: &DebugSources,
        roots: impl Fn() -> Vec<Root> + Send + Sync + 'static,
    ) {
        let later = SplitSearch { path: path.to_owned(), sources: sources.clone(), roots: Arc::new(roots) };
        if self.links.has_candidates() {
            let (links, budget, SplitSearch { path, sources, roots }) =
                (self.links.clone(), self.budget.clone(), later.clone());
            let search = move || links.follow(&path, &Search { roots: roots(), budget, sources });
            (self.debug, self.supplement) = self.volume_of_paths().run(search).unwrap_or_default();
        }
        self.settle(later);
    }

    /// The debug file of `binary`, on this host or among `sources`, to be read in its place. It has no code.
    pub fn debug_file_of(binary: &Binary, sources: &DebugSources, budget: &Budget) -> Option<Self> {
        let roots = || Vec::from_iter(Root::at("/"));
        // A stored id becomes a part of a path.
        let id =
            Some(Arc::clone(&binary.build_id)).filter(|id| id.bytes().all(|it| it.is_ascii_hexdigit()))?;
        let (code, search) =
            (binary.code?, Search { roots: roots(), budget: budget.clone(), sources: sources.clone() });
        let mut image = *Volume::DebugPaths(0).run(move || search.by_build_id(&id))??;
        image.layout.stand_in_for(code);
        image.settle(SplitSearch {
            path: (*binary.path).into(),
            sources: sources.clone(),
            roots: Arc::new(roots),
        });
        Some(image)
    }

    /// Whether it is a file from which functions get names.
    pub fn has_names(&self) -> bool {
        [".debug_info", ".symtab", ".debug_str"].iter().any(|name| self.layout.section(name).is_some())
    }

    /// The file that has its DWARF, if that can be used.
    pub fn dwarf_file(&self) -> Option<&Self> {
        let file = self.debug.as_deref().unwrap_or(self);
        let lacks_supplement = file.supplement.is_none() && file.supplement_id().is_some();
        (file.layout.section(".debug_info").is_some() && !lacks_supplement).then_some(file)
    }

    /// The build id or the checksum of the supplement that it needs, in hexadecimal.
    pub fn supplement_id(&self) -> Option<String> {
        self.links.supplement_id()
    }

    /// Whether that is its build id, or its checksum as a supplement.
    pub fn has_id(&self, id: &str) -> bool {
        self.links.has_id(id)
    }

    /// The `.dwp` and `.dwo` files that may have `unit`, likeliest first.
    pub fn split_files(&self, unit: &SplitUnit) -> Vec<Self> {
        let Some(search) = self.split.clone() else { return Vec::new() };
        let (unit, budget) = (unit.clone(), self.budget.clone());
        self.volume_of_paths().run(move || search.candidates(&unit, &budget)).unwrap_or_default()
    }

    /// What is charged if a path to one of its debug files hangs.
    fn volume_of_paths(&self) -> Volume {
        if self.volume == Volume::Local { Volume::DebugPaths(self.identity.device) } else { self.volume }
    }

    /// Takes note of the debug files that have been found. `later` finds its split units.
    fn settle(&mut self, later: SplitSearch) {
        let may_be_split = self.dwarf_file().is_some_and(|it| it.layout.section(".debug_addr").is_some());
        self.split = may_be_split.then(|| later.into());
        let remote = self.with_companions().map(|file| file.volume).find(|it| *it != Volume::Local);
        self.volume = remote.unwrap_or(Volume::Local);
    }

    /// Replaces those of its files that `may_stay` refuses by copies in memory. None if they exceed `room`.
    pub fn copy_to_memory(&mut self, may_stay: &impl Fn(&Self) -> bool, room: usize) -> Option<()> {
        let needed = self.with_companions().filter(|it| !may_stay(it)).map(|it| it.bytes().len()).sum();
        let _reservation = (needed <= room).then(|| self.budget.reserve(needed))??;
        for companion in self.debug.iter_mut().chain(&mut self.supplement) {
            companion.copy_to_memory(may_stay, room)?;
        }
        if !may_stay(self) {
            let (original, mut file) = (File::from(self.file.try_clone().ok()?), memory_file().ok()?);
            let length = std::io::copy(&mut original.take(self.identity.size), &mut file).ok()?;
            (length == self.identity.size && self.is_unchanged()).then_some(())?;
            self.memory = map(&file, &self.budget)?;
            (self.file, self.copy) = (file.into(), Some(self.budget.hold(Part::Copies, length as usize)));
        }
        Some(())
    }

    /// The bytes that its in-memory copies take.
    pub fn copied_bytes(&self) -> usize {
        self.with_companions().filter_map(|it| it.copy.as_ref()).map(Hold::bytes).sum()
    }

    /// Whether its file exists only in memory.
    pub fn is_in_memory(&self) -> bool {
        self.copy.is_some() || Volume::is_memory_file(self.identity.device)
    }

    /// This image and its debug files.
    pub fn with_companions(&self) -> impl Iterator<Item = &Self> {
        let files = std::iter::once(self).chain(self.debug.as_deref());
        files.flat_map(|file| std::iter::once(file).chain(file.supplement.as_deref()))
    }

    /// The result of `job`, which reads this image. None if its file system hangs, or its files have changed.
    pub fn read<T: Send + 'static>(
        self: &Arc<Self>,
        job: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Option<T> {
        let image = Arc::clone(self);
        self.volume.run(move || {
            let result = job(&image);
            image.budget.limit_pages();
            image.is_unchanged().then_some(result)
        })?
    }

    /// Reads the loaded segments of a remote file into the page cache, for a reader that cannot go through
    /// [`Image::read`]. False if its file system hangs.
    pub fn prefetch(self: &Arc<Self>) -> bool {
        let touch = |image: &Self| {
            let parts = image.layout.loads().filter_map(|it| image.bytes_from(ElfAddress(it.p_vaddr)));
            for chunk in parts.flat_map(|part| part.chunks(512 << 10)) {
                chunk.iter().step_by(page_size()).for_each(|byte| _ = std::hint::black_box(*byte));
                image.budget.limit_pages();
            }
        };
        self.volume == Volume::Local || self.read(touch).is_some()
    }

    /// The whole file. Unless it is local, reading it may hang: see [`Image::read`].
    pub fn bytes(&self) -> &[u8] {
        &self.memory
    }

    /// Fills `buffer` from `offset` in a local file. A system call costs less than a page fault, and leaves nothing
    /// resident.
    pub fn copy_at(&self, offset: FileOffset, buffer: &mut [u8]) -> Option<()> {
        (self.volume == Volume::Local
            && rustix::io::pread(&self.file, &mut *buffer, offset.0) == Ok(buffer.len()))
        .then_some(())
    }

    /// The bytes from `address` to the end of its segment.
    pub fn bytes_from(&self, address: ElfAddress) -> Option<&[u8]> {
        self.layout.bytes_from(&self.memory, address)
    }

    /// The bytes of the section called `name`, as they are in the file.
    pub fn section(&self, name: &str) -> Option<&[u8]> {
        self.memory.get(self.layout.section(name)?.range.clone())
    }

    /// The file's state when it was opened.
    pub fn identity(&self) -> FileIdentity {
        self.identity
    }

    /// The state of all its files when they were opened.
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint(self.with_companions().map(|it| (it.identity, it.status_changed)).collect())
    }

    /// The file's `ctime` when it was opened. No tool can set that back, as `cp -p` does the modification
    /// time, but renaming or deleting the file moves it too.
    pub fn status_changed(&self) -> FileTime {
        self.status_changed
    }

    /// Whether it is unlikely to be overwritten or closed in the next moment.
    pub fn is_settled(&self) -> bool {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().cast_signed();
        !self.is_brief && self.status_changed.seconds <= now - SETTLED_AFTER_SECONDS
    }

    /// Whether not even its `ctime` has changed. Always false for an in-memory copy.
    pub fn is_untouched(&self) -> bool {
        status(&self.file) == Some((self.identity, self.status_changed))
    }

    /// Whether nobody has written to the file or its debug files since they were opened, and no read of them
    /// has faulted.
    pub fn is_unchanged(&self) -> bool {
        self.with_companions().all(|it| {
            it.copy.is_some()
                || (status(&it.file).is_some_and(|(identity, _)| identity == it.identity)
                    && !sigbus::has_faulted(&it.memory, &it.faults_seen))
        })
    }

    /// A path that leads to this very file for as long as the image lives.
    pub fn handle_path(&self) -> PathBuf {
        path_of(&self.file)
    }

    /// The build id in hexadecimal, or nothing.
    pub fn build_id(&self) -> String {
        debug_file::hex(&self.layout.build_id)
    }
}

impl AsFd for Image {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// All of `file`, read-only.
fn map(file: &File, budget: &Budget) -> Option<Arc<Mmap>> {
    sigbus::install();
    // SAFETY: the file may change under the mapping. It is only ever parsed as untrusted bytes,
    // truncation is handled by `sigbus`, and results count only if the file is unchanged afterwards.
    let memory = Arc::new(unsafe { Mmap::map(file) }.ok()?);
    budget.add_mapped_file(&memory);
    Some(memory)
}

fn path_of(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// An empty file that exists only in memory.
pub fn memory_file() -> std::io::Result<File> {
    Ok(memfd_create("elf", MemfdFlags::CLOEXEC)?.into())
}
