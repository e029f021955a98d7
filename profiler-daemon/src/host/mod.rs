//! What this host allows: its kernel, and the daemon's privileges.

pub mod btf;
pub mod features;
pub mod freeze;
pub mod hardware;
pub mod kernel;
pub mod privileges;
pub mod resolver;
pub mod verifier;

use std::fs;

use anyhow::{Result, bail};

/// Refuses, with the remedy, a host on which sampling would fail or do harm.
pub fn check(allow_unsafe_kernel: bool) -> Result<()> {
    let version = kernel::Version::running()?;
    // Reading BTF would slow every start. A later kernel lacks only what its builder left out, which the next
    // check finds.
    if version < kernel::Version(5, 15, 0) {
        features::check(version)?;
    }
    privileges::check_sampling()?;
    features::check_access(version)?;
    if !allow_unsafe_kernel {
        freeze::check(version)?;
    }
    check_proc()
}

/// Pids are looked up in `/proc`, so it has to number them as the daemon's own namespace does.
pub fn check_proc() -> Result<()> {
    let own_number = fs::read_link("/proc/self").ok().and_then(|link| link.to_str()?.parse::<u32>().ok());
    if own_number != Some(std::process::id()) {
        bail!("/proc does not show this pid namespace: mount it with `mount -t proc proc /proc`");
    }
    Ok(())
}
