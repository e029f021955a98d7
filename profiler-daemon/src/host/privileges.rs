//! The capabilities that the daemon uses, and what each is for.

use std::os::unix::fs::MetadataExt;

use anyhow::{Result, bail};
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
        capabilities(None).is_ok_and(|sets| sets.effective.intersects(self.granted_by))
    }
}

/// Every privilege that the daemon uses.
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

/// The advice to give when the kernel refuses permission.
pub const REMEDY: &str = "run as root, or grant the capabilities that `profiler-daemon doctor` lists";

/// Fails if a required privilege is missing.
pub fn check_sampling() -> Result<()> {
    if let Some(missing) = ALL.iter().find(|privilege| privilege.required && !privilege.is_held()) {
        bail!("cannot {} without {}: {REMEDY}", missing.purpose, missing.name);
    }
    if is_in_user_namespace() {
        bail!("cannot load BPF programs in a user namespace (a rootless container?): run as the host's root");
    }
    Ok(())
}

/// Whether a refusal by perf may be for want of `CAP_SYS_ADMIN`. Debian's kernels start with a level of
/// `kernel.perf_event_paranoid` at which `CAP_PERFMON` is not enough.
pub fn perf_may_need_sys_admin() -> bool {
    let level = std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
    level.trim().parse().is_ok_and(|level: i32| level > 2)
        && capabilities(None).is_ok_and(|sets| !sets.effective.contains(CapabilitySet::SYS_ADMIN))
}

fn is_in_user_namespace() -> bool {
    /// The kernel's `PROC_USER_INIT_INO`.
    const HOST: u64 = 0xefff_fffd;
    std::fs::metadata("/proc/self/ns/user").is_ok_and(|link| link.ino() != HOST)
}
