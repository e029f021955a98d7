//! Packages of Debian and its relatives.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::{Run, which};
use crate::root::{is_root, sudo};

/// Installs `packages`, or names them if this distribution has no apt.
pub fn install(packages: &[&str]) -> Result<()> {
    if packages.is_empty() {
        return Ok(());
    }
    let names = packages.join(", ");
    ensure!(
        which("apt-get").is_some(),
        "install your distribution's equivalents of these Debian packages, then try again: {names}"
    );
    eprintln!("xtask: installing {names}");
    // One dead source fails the update, although the others may well have the packages.
    if let Err(error) = apt_get(&names)?.arg("update").run() {
        eprintln!("xtask: going on although {error:#}");
    }
    apt_get(&names)?
        .args(["install", "--yes", "--no-install-recommends"])
        .args(packages)
        .run()
        .with_context(|| format!("install {names} by hand, then try again"))
}

fn apt_get(names: &str) -> Result<Command> {
    let mut command = Command::new("env");
    if !is_root() {
        command = Command::new(sudo(&format!("install {names}"))?);
        command.arg("env");
    }
    // A machine that has just booted often holds the lock for its own upgrades.
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300"]);
    Ok(command)
}
