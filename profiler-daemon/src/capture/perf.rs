//! The `perf_event_open` system call.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{fs, io};

use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, PERF_TYPE_SOFTWARE, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};

/// The attributes of a software event, to be completed.
pub fn software_event(config: u32) -> perf_event_attr {
    let size = size_of::<perf_event_attr>() as u32;
    perf_event_attr { type_: PERF_TYPE_SOFTWARE, size, config: config.into(), ..Default::default() }
}

/// Opens an event for all that runs on `cpu`. None if the CPU is offline.
pub fn open_on_cpu(mut attributes: perf_event_attr, cpu: u32) -> io::Result<Option<OwnedFd>> {
    // SAFETY: the attributes are valid, and state their own size.
    let fd =
        unsafe { perf_event_open(&mut attributes, -1, cpu.cast_signed(), -1, PERF_FLAG_FD_CLOEXEC.into()) };
    if fd >= 0 {
        // SAFETY: the descriptor is new, and nothing else owns it.
        return Ok(Some(unsafe { OwnedFd::from_raw_fd(fd) }));
    }
    match io::Error::last_os_error() {
        error if error.raw_os_error() == Some(libc::ENODEV) => Ok(None),
        error => Err(error),
    }
}

/// Makes `event` run `program`, and starts it. Closing the event undoes both.
pub fn start_with_program(event: &OwnedFd, program: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: both descriptors are open, and neither request takes a pointer.
    let failed = unsafe {
        ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd().cast_unsigned()) < 0
            || ioctls::ENABLE(event.as_raw_fd(), 0) < 0
    };
    if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// What `event` has counted. A clock counts nanoseconds, on an idle CPU too.
pub fn count(event: &OwnedFd) -> Option<u64> {
    let mut bytes = [0; 8];
    (rustix::io::read(event, &mut bytes) == Ok(8)).then(|| u64::from_ne_bytes(bytes))
}

/// Gives a clock another period. Its timer starts over.
pub fn set_period(event: &OwnedFd, period: u64) -> io::Result<()> {
    // SAFETY: the descriptor is open, and the request reads one word at the address.
    let failed = unsafe { ioctls::PERIOD(event.as_raw_fd(), &raw const period as u64) < 0 };
    if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// The inode of this process's pid namespace, or 0 if it is the host's.
pub fn pid_namespace() -> io::Result<u32> {
    use std::os::unix::fs::MetadataExt;
    /// The kernel's `PROC_PID_INIT_INO`.
    const HOST: u32 = 0xefff_fffc;
    match fs::metadata("/proc/self/ns/pid") {
        Ok(link) => Ok(Some(link.ino() as u32).filter(|&inode| inode != HOST).unwrap_or(0)),
        // A kernel without CONFIG_PID_NS.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(0),
        Err(error) => Err(error),
    }
}
