//! What this host allows: its kernel, and the daemon's privileges.

pub mod btf;
pub mod hardware;
pub mod kernel;
pub mod privileges;
pub mod resolver;

use std::fs;

use anyhow::{Result, bail};

/// Refuses, with the remedy, a host on which sampling would fail or do harm.
pub fn check(allow_unsafe_kernel: bool) -> Result<()> {
    kernel::Version::running()?.check(allow_unsafe_kernel)?;
    privileges::check_sampling()?;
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
