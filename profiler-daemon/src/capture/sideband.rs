//! perf's records of new mappings, of `execve` and of the kernel's generated code, for one CPU.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::{
    PERF_COUNT_SW_DUMMY, PERF_RECORD_COMM, PERF_RECORD_KSYMBOL, PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER,
    PERF_RECORD_LOST, PERF_RECORD_MISC_COMM_EXEC, PERF_RECORD_MMAP2, PERF_SAMPLE_TIME, perf_event_mmap_page,
};

use super::event::{Event, EventKind};
use super::perf;
use crate::address::{FileOffset, ProcessAddress, page_size};
use crate::host::privileges;
use crate::model::{Pid, Tid};
use crate::target::{Inode, Mapping};
use crate::time::Monotonic;

/// A buffer with less room than this may have had none for a record with the longest path.
const SPARE_BYTES: usize = libc::PATH_MAX as usize + 256;
const HEADER_BYTES: usize = 8;

/// The size of each buffer on a host with `cpus` CPUs.
///
/// Each fork and exit takes 40 bytes too, and one thread can start thousands while the unwinder reads `/proc`
/// for one large process. The largest size holds 6,400 of them.
pub fn data_bytes(cpus: usize) -> usize {
    match cpus {
        ..=16 => 256 << 10,
        17..=32 => 128 << 10,
        _ => 64 << 10,
    }
}

/// One CPU's buffer.
pub struct Sideband {
    event: OwnedFd,
    memory: MmapRaw,
    record: Vec<u8>,
}

impl Sideband {
    /// The buffer of one of `cpus` CPUs. None if it is offline.
    ///
    /// A file has to be opened before its process or its name is gone. So unless the BPF programs watch mappings, each
    /// record wakes the daemon.
    pub fn open(cpu: u32, cpus: usize, are_mappings_watched: bool) -> io::Result<Option<Self>> {
        let mut attributes = perf::software_event(PERF_COUNT_SW_DUMMY);
        attributes.sample_type = PERF_SAMPLE_TIME.into();
        attributes.set_sample_id_all(1);
        attributes.set_mmap(1);
        attributes.set_mmap2(1);
        attributes.set_ksymbol(1);
        attributes.set_comm(1);
        attributes.set_comm_exec(1);
        attributes.set_use_clockid(1);
        attributes.clockid = libc::CLOCK_BOOTTIME;
        attributes.set_watermark(1);
        attributes.wakeup_watermark = if are_mappings_watched { data_bytes(cpus) as u32 / 4 } else { 1 };
        let Some(event) = perf::open_on_cpu(attributes, cpu)? else { return Ok(None) };
        let memory = MmapOptions::new().len(page_size() + data_bytes(cpus)).map_raw(&event);
        let memory = memory
            .map_err(|error| privileges::locked_memory_remedy(&error).map_or(error, io::Error::other))?;
        Ok(Some(Self { event, memory, record: Vec::new() }))
    }

    /// Appends all pending events, and returns how many records the kernel says that it had to drop.
    ///
    /// It says so only ahead of its next record, which may be long in coming. So if the buffer was full,
    /// `full_since` is lowered to the time from which records may be missing.
    pub fn drain(&mut self, events: &mut Vec<Event>, full_since: &mut Option<Monotonic>) -> u64 {
        let page = self.memory.as_mut_ptr().cast::<perf_event_mmap_page>();
        // SAFETY: the mapping begins with this struct, and the kernel accesses both fields atomically.
        let (head, tail) = unsafe {
            (AtomicU64::from_ptr(&raw mut (*page).data_head), AtomicU64::from_ptr(&raw mut (*page).data_tail))
        };
        let (end, mut position) = (head.load(Ordering::Acquire), tail.load(Ordering::Relaxed));
        let safe_bytes = (self.memory.len() - page_size() - SPARE_BYTES) as u64;
        let (start, mut lost, mut whole_until) = (position, 0, Monotonic(0));
        while position < end {
            self.copy(position, HEADER_BYTES);
            let size = usize::from(u16::from_ne_bytes([self.record[6], self.record[7]])).max(HEADER_BYTES);
            self.copy(position, size);
            if position - start <= safe_bytes {
                whole_until = time_of(&self.record).unwrap_or(whole_until);
            }
            position += size as u64;
            match field(&self.record, 0).map(u32::from_ne_bytes) {
                Some(PERF_RECORD_LOST) => lost += field(&self.record, 16).map_or(1, u64::from_ne_bytes),
                _ => events.extend(decode(&self.record)),
            }
        }
        tail.store(end, Ordering::SeqCst);
        if head.load(Ordering::SeqCst) - start > safe_bytes {
            *full_since = Some(full_since.map_or(whole_until, |other| other.min(whole_until)));
        }
        lost
    }

    /// Copies a record out, since it may wrap around the buffer's end.
    fn copy(&mut self, position: u64, bytes: usize) {
        let data_bytes = self.memory.len() - page_size();
        let start = position as usize % data_bytes;
        let first = bytes.min(data_bytes - start);
        self.record.clear();
        for (offset, length) in [(start, first), (0, bytes - first)] {
            // SAFETY: the range is in the data area, in the part that the kernel leaves alone until the
            // tail moves.
            let part =
                unsafe { std::slice::from_raw_parts(self.memory.as_ptr().add(page_size() + offset), length) };
            self.record.extend_from_slice(part);
        }
    }
}

impl AsFd for Sideband {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

fn field<const N: usize>(record: &[u8], offset: usize) -> Option<[u8; N]> {
    record.get(offset..)?.first_chunk().copied()
}

fn time_of(record: &[u8]) -> Option<Monotonic> {
    record.last_chunk().map(|&time| Monotonic(u64::from_ne_bytes(time)))
}

fn decode(record: &[u8]) -> Option<Event> {
    let word = |offset| field(record, offset).map(u32::from_ne_bytes);
    let long = |offset| field(record, offset).map(u64::from_ne_bytes);
    let misc = u32::from(u16::from_ne_bytes(field(record, 4)?));
    let kind = match word(0)? {
        PERF_RECORD_KSYMBOL => {
            let code = long(8)?..long(8)?.checked_add(word(16)?.into())?;
            let is_loaded = word(20)? >> 16 & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER == 0;
            let name = String::from_utf8_lossy(record.get(24..)?.split(|&byte| byte == 0).next()?);
            let kind = EventKind::KernelCode(Box::new((code, is_loaded.then(|| name.into()))));
            return Some(Event { time: time_of(record)?, pid: Pid(0), tid: Tid(0), kind });
        }
        PERF_RECORD_COMM if misc & PERF_RECORD_MISC_COMM_EXEC != 0 => EventKind::MemoryReplaced,
        PERF_RECORD_MMAP2 => EventKind::Mapped(
            Box::new(Mapping {
                start: ProcessAddress(long(16)?),
                end: ProcessAddress(long(16)?).checked_add(long(24)?)?,
                file_offset: FileOffset(long(32)?),
                inode: Inode { device: libc::makedev(word(40)?, word(44)?), number: long(48)? },
                path: OsStr::from_bytes(record.get(72..)?.split(|&byte| byte == 0).next()?).into(),
            }),
            None,
        ),
        _ => return None,
    };
    let time = time_of(record)?;
    // A process outside the daemon's pid namespace has the number 0.
    let pid = Some(word(8)?).filter(|&pid| pid != 0)?;
    Some(Event { time, pid: Pid(pid), tid: Tid(word(12)?), kind })
}
