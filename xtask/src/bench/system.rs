//! The system calls that the standard library lacks.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::time::Duration;

/// The CPU time of all children that have been waited for, and of theirs.
pub fn children_cpu_time() -> Duration {
    // SAFETY: zeros are a valid `rusage`, and the call writes only to it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let micros = |time: libc::timeval| time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64;
    Duration::from_micros(micros(usage.ru_utime) + micros(usage.ru_stime))
}

/// The CPU time of all threads that process `pid` has had.
pub fn process_cpu_time(pid: u32) -> io::Result<Duration> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: both calls write only through the references.
    let failed = unsafe {
        libc::clock_getcpuclockid(pid.cast_signed(), &mut clock) != 0
            || libc::clock_gettime(clock, &mut time) != 0
    };
    if failed {
        Err(io::ErrorKind::NotFound.into())
    } else {
        Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }
}

/// Has the kernel time BPF programs, until the descriptor is closed.
pub fn time_bpf_programs() -> io::Result<OwnedFd> {
    const BPF_ENABLE_STATS: libc::c_int = 32;
    const BPF_STATS_RUN_TIME: u32 = 0;
    // SAFETY: the command reads one `u32`, and gives a new descriptor.
    unsafe {
        match libc::syscall(libc::SYS_bpf, BPF_ENABLE_STATS, &BPF_STATS_RUN_TIME, size_of::<u32>()) {
            ..0 => Err(io::Error::last_os_error()),
            fd => Ok(OwnedFd::from_raw_fd(fd as i32)),
        }
    }
}

/// Has the orphans of this process's descendants become its children, so that their CPU time can be counted.
pub fn adopt_orphans() -> io::Result<()> {
    // SAFETY: it takes no pointers.
    if unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) } == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}

/// Waits for the child `pid` to end.
pub fn reap(pid: u32) {
    // SAFETY: the status may be null.
    unsafe { libc::waitpid(pid.cast_signed(), std::ptr::null_mut(), 0) };
}

/// The clock ticks in a second, which is the unit of times in `/proc/PID/stat`.
pub fn ticks_per_second() -> f64 {
    // SAFETY: it takes no pointers.
    unsafe { libc::sysconf(libc::_SC_CLK_TCK) as f64 }
}
