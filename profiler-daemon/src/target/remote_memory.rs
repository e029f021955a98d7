//! Reads a process's memory. What comes back is untrusted, and may be newer than any sample.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytemuck::Pod;

use super::Volume;
use super::residency::Residency;
use crate::model::Tid;

/// Where a page that is not resident has to come from.
#[derive(Clone, Copy, Debug)]
pub enum PageSource {
    /// As far as is known, from this host.
    Local,
    /// Perhaps from a file on this remote volume.
    MaybeRemote(Volume),
    /// Certainly from a file on this remote volume.
    Remote(Volume),
}

impl PageSource {
    /// The source of the pages of a file on `volume`.
    pub fn file_on(volume: Volume) -> Self {
        if volume == Volume::Local { Self::Local } else { Self::Remote(volume) }
    }
}

/// The memory of one program: a living one's, or a recording of it.
pub trait RemoteMemory {
    /// Fills `buffer` from `address` as far as possible, and returns how far that is. It does not hang.
    fn read(&self, address: u64, buffer: &mut [u8], source: PageSource) -> usize;

    /// Whether every read fails once the program has exited or called `execve`, so that none can reach another.
    fn is_pinned(&self) -> bool {
        true
    }

    /// Whether it was opened through a thread that has ended. Another thread may do better.
    fn needs_reopening(&self) -> bool {
        false
    }
}

impl dyn RemoteMemory + '_ {
    /// Up to `length` bytes at `address`.
    pub fn bytes(&self, address: u64, length: usize, source: PageSource) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let count = self.read(address, &mut bytes, source);
        bytes.truncate(count);
        bytes
    }

    /// The value at `address`, if all of it can be read.
    pub fn value<T: Pod>(&self, address: u64) -> Option<T> {
        let mut value = T::zeroed();
        let count = self.read(address, bytemuck::bytes_of_mut(&mut value), PageSource::Local);
        (count == size_of::<T>()).then_some(value)
    }
}

/// The memory of a living process, through its `/proc/PID/mem`, which stays open.
pub struct LiveMemory {
    thread: Tid,
    /// None without `CAP_DAC_READ_SEARCH`, for another user's process. `process_vm_readv` serves then.
    file: Option<Arc<File>>,
    residency: Residency,
    has_answered: Cell<bool>,
    is_gone: Cell<bool>,
}

impl LiveMemory {
    /// The memory of the process of `thread`. None if that has ended, or hangs in `execve`.
    pub fn open(thread: Tid) -> Option<Self> {
        let open = move |name| File::open(format!("/proc/{thread}/{name}"));
        let (file, pagemap) = Volume::Exec(thread).run(move || (open("mem"), open("pagemap")))?;
        let file = match file {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => None,
            file => Some(file.ok()?.into()),
        };
        let residency = Residency::new(pagemap.ok());
        Some(Self { thread, file, residency, has_answered: false.into(), is_gone: false.into() })
    }

    /// Reads on a thread that can be abandoned. None if that hangs.
    ///
    /// The file fails at a page that a userfaultfd has yet to fill, where the system call would ask for it and
    /// wait. But the system call lets go of the process's mmap lock while it waits for a server.
    #[cold]
    fn read_with_timeout(
        &self,
        address: u64,
        buffer: &mut [u8],
        source: PageSource,
    ) -> Option<io::Result<usize>> {
        let file = match source {
            PageSource::MaybeRemote(volume) | PageSource::Remote(volume) if volume.refuses_jobs() => {
                return None;
            }
            PageSource::Remote(_) => None,
            _ => self.file.clone(),
        };
        let (thread, mut bytes) = (self.thread, buffer.to_vec());
        let (count, bytes) = Volume::Memory(thread).run(move || match file {
            Some(file) => (file.read_at(&mut bytes, address), bytes),
            None => (process_vm_readv(thread, address, &mut bytes), bytes),
        })?;
        buffer.copy_from_slice(&bytes);
        Some(count)
    }
}

impl RemoteMemory for LiveMemory {
    fn read(&self, address: u64, buffer: &mut [u8], source: PageSource) -> usize {
        if address == 0 || buffer.is_empty() {
            return 0;
        }
        let is_quick =
            || Volume::Memory(self.thread).has_just_answered() && self.residency.holds(address, buffer.len());
        let outcome = match &self.file {
            Some(file) if is_quick() => {
                let count = file.read_at(buffer, address);
                Volume::Memory(self.thread).note_answer();
                Some(count)
            }
            _ => self.read_with_timeout(address, buffer, source),
        };
        match outcome {
            // An address that is not mapped gives an error. No bytes mean that there is no memory at all.
            Some(Ok(0)) => self.is_gone.set(true),
            Some(Ok(count)) => {
                self.has_answered.set(true);
                return count;
            }
            Some(Err(error)) if error.raw_os_error() == Some(libc::ESRCH) => self.is_gone.set(true),
            _ => {}
        }
        0
    }

    fn is_pinned(&self) -> bool {
        self.file.is_some()
    }

    fn needs_reopening(&self) -> bool {
        self.is_gone.get() && !(self.is_pinned() && self.has_answered.get())
    }
}

fn process_vm_readv(thread: Tid, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut libc::c_void, iov_len: buffer.len() };
    // SAFETY: `local` describes `buffer`, and the kernel checks `remote`.
    let count = unsafe { libc::process_vm_readv(thread.0.cast_signed(), &local, 1, &remote, 1, 0) };
    count.try_into().map_err(|_| io::Error::last_os_error())
}
