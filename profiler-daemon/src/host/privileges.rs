//! The capabilities that the daemon uses, and what each is for.

use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use anyhow::{Result, bail};
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

/// One thing that the daemon needs permission to do.
pub struct Privilege {
    /// The least capability that gives it.
    pub name: &'static str,
    /// What it is for.
    pub purpose: &'static str,
    /// Whether no sample can be taken without it.
    pub required: bool,
    granted_by: CapabilitySet,
}

impl Privilege {
    /// Whether this process has it.
    pub fn is_held(&self) -> bool {
        holds(self.granted_by)
    }
}

/// Every privilege that the daemon always uses. `CAP_IPC_LOCK` matters only to [`locked_memory_remedy`].
pub const ALL: [Privilege; 7] = [
    Privilege {
        name: "CAP_BPF",
        purpose: "load BPF programs",
        required: true,
        granted_by: CapabilitySet::BPF.union(CapabilitySet::SYS_ADMIN),
    },
    Privilege {
        name: "CAP_PERFMON",
        purpose: "open per-CPU clocks",
        required: true,
        granted_by: CapabilitySet::PERFMON.union(CapabilitySet::SYS_ADMIN),
    },
    Privilege {
        name: "CAP_SYS_PTRACE",
        purpose: "read the mappings of other users' processes",
        required: false,
        granted_by: CapabilitySet::SYS_PTRACE,
    },
    Privilege {
        name: "CAP_DAC_READ_SEARCH",
        purpose: "read other users' programs and libraries",
        required: false,
        granted_by: CapabilitySet::DAC_READ_SEARCH.union(CapabilitySet::DAC_OVERRIDE),
    },
    Privilege {
        name: "CAP_CHECKPOINT_RESTORE",
        purpose: "read deleted files through /proc/PID/map_files",
        required: false,
        granted_by: CapabilitySet::CHECKPOINT_RESTORE.union(CapabilitySet::SYS_ADMIN),
    },
    Privilege {
        name: "CAP_SYSLOG",
        purpose: "name kernel frames",
        required: false,
        granted_by: CapabilitySet::SYSLOG,
    },
    Privilege {
        name: "CAP_SYS_ADMIN",
        purpose: "attach the thread hooks",
        required: false,
        granted_by: CapabilitySet::SYS_ADMIN,
    },
];

/// The advice to give when the kernel refuses a process that has the capabilities.
pub const CONFINED: &str = "the capabilities are there, so allow bpf and perf_event_open in this process's \
                            seccomp filter and its SELinux or AppArmor policy";

/// Fails if a required privilege is missing.
pub fn check_sampling() -> Result<()> {
    check_user_namespace()?;
    if let Some(missing) = ALL.iter().find(|privilege| privilege.required && !privilege.is_held()) {
        bail!(
            "cannot {} without {}: run as root, or grant the capabilities that `profiler-daemon doctor` lists",
            missing.purpose,
            missing.name
        );
    }
    Ok(())
}

/// Fails in a user namespace, where no capability counts.
pub fn check_user_namespace() -> Result<()> {
    /// The kernel's `PROC_USER_INIT_INO`.
    const HOST: u64 = 0xefff_fffd;
    if fs::metadata("/proc/self/ns/user").is_ok_and(|link| link.ino() != HOST) {
        bail!(
            "cannot load BPF programs in a user namespace, such as a rootless container's: run as the host's \
             root, in a container of root's with --userns=host, or in a pod with `hostUsers: true`"
        );
    }
    Ok(())
}

/// The cause and the remedy, if `perf_event_open` gave this `error` for want of `CAP_SYS_ADMIN`. Debian's and
/// Ubuntu's kernels start with a level of `kernel.perf_event_paranoid` at which `CAP_PERFMON` is not enough.
pub fn perf_remedy(error: &io::Error) -> Option<String> {
    let level: i32 = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").ok()?.trim().parse().ok()?;
    (error.raw_os_error() == Some(libc::EACCES) && level > 2 && !holds(CapabilitySet::SYS_ADMIN))
        .then(|| format!("lower kernel.perf_event_paranoid to 2 from {level}, or grant CAP_SYS_ADMIN"))
}

/// The cause and the remedy, if mapping a perf buffer gave this `error` for want of `CAP_IPC_LOCK`. All processes of a
/// user share perf's allowance of locked memory, and the rest counts against each one's own limit.
pub fn locked_memory_remedy(error: &io::Error) -> Option<String> {
    let kibibytes = getrlimit(Resource::Memlock).current? >> 10;
    (error.raw_os_error() == Some(libc::EPERM) && !holds(CapabilitySet::IPC_LOCK)).then(|| {
        format!(
            "this user's perf buffers exceed kernel.perf_event_mlock_kb and the limit of {kibibytes} KiB on \
             locked memory, so grant CAP_IPC_LOCK, or raise `ulimit -l`"
        )
    })
}

fn holds(any_of: CapabilitySet) -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.intersects(any_of))
}
