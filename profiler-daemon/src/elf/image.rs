//! An open ELF file.

use std::fs::{File, Metadata};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use rustix::fs::{MemfdFlags, memfd_create};

use super::{Layout, Root, debug_file, sigbus};

/// Tells one state of one file from every other.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Identity {
    device: u64,
    inode: u64,
    size: u64,
    modified: (i64, i64),
}

impl From<&Metadata> for Identity {
    fn from(metadata: &Metadata) -> Self {
        let modified = (metadata.mtime(), metadata.mtime_nsec());
        Self { device: metadata.dev(), inode: metadata.ino(), size: metadata.size(), modified }
    }
}

/// An ELF file, mapped, with the debug files that belong to it.
#[derive(Debug)]
pub struct Image {
    file: File,
    memory: Mmap,
    identity: Identity,
    status_changed: (i64, i64),
    /// Its headers.
    pub layout: Layout,
    /// The file that its debug information was split off to.
    pub debug: Option<Box<Image>>,
    /// The file that `dwz` moved shared parts of its debug information to.
    pub supplement: Option<Box<Image>>,
}

impl Image {
    /// None if `file` is not ELF.
    pub fn new(file: File) -> Option<Self> {
        sigbus::install();
        let metadata = file.metadata().ok()?;
        let (identity, status_changed) =
            (Identity::from(&metadata), (metadata.ctime(), metadata.ctime_nsec()));
        // SAFETY: the file may change under the mapping. It is only ever parsed as untrusted bytes,
        // truncation is handled by `sigbus`, and results count only if `is_unchanged` holds afterwards.
        let memory = unsafe { Mmap::map(&file) }.ok()?;
        let layout = Layout::parse(&memory)?;
        Some(Self { file, memory, identity, status_changed, layout, debug: None, supplement: None })
    }

    /// An image that has no file of its own.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let mut file = File::from(memfd_create("elf", MemfdFlags::CLOEXEC).ok()?);
        file.write_all(bytes).ok()?;
        Self::new(file)
    }

    /// Looks below `roots` for the debug files of this image, which is at `path` there.
    pub fn find_debug_files(&mut self, path: &Path, roots: &[Root]) {
        if self.layout.section(".debug_info").is_some() {
            self.supplement = debug_file::find_supplement(self, path, roots).map(Box::new);
        } else if let Some((mut debug, path)) = debug_file::find(self, path, roots) {
            debug.supplement = debug_file::find_supplement(&debug, &path, roots).map(Box::new);
            self.debug = Some(Box::new(debug));
        }
    }

    /// The whole file.
    pub fn bytes(&self) -> &[u8] {
        &self.memory
    }

    /// The bytes of the section called `name`, as they are in the file.
    pub fn section(&self, name: &str) -> Option<&[u8]> {
        self.memory.get(self.layout.section(name)?.range.clone())
    }

    /// The file's state when it was opened.
    pub fn identity(&self) -> Identity {
        self.identity
    }

    /// The file's `ctime` when it was opened. No tool can set that back, as `cp -p` does the modification
    /// time, but renaming or deleting the file moves it too.
    pub fn status_changed(&self) -> (i64, i64) {
        self.status_changed
    }

    /// The file's state now, if nobody has written to it since it was opened.
    pub fn metadata_if_unchanged(&self) -> Option<Metadata> {
        self.file.metadata().ok().filter(|metadata| Identity::from(metadata) == self.identity)
    }

    /// Whether nobody has written to the file or its debug files since they were opened.
    pub fn is_unchanged(&self) -> bool {
        let companions = [&self.debug, &self.supplement];
        self.metadata_if_unchanged().is_some()
            && companions.into_iter().flatten().all(|file| file.is_unchanged())
    }

    /// A path that leads to this very file for as long as the image lives.
    pub fn handle_path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.file.as_raw_fd()).into()
    }

    /// The build id in hexadecimal, or nothing.
    pub fn build_id(&self) -> String {
        debug_file::hex(&self.layout.build_id)
    }
}
