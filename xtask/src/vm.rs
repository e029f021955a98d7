//! What the x86-64 guests boot: Debian's kernels, and a small Debian to be their root.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::arch::Arch;
use crate::dirs::Dirs;
use crate::install::debian::Debian;

/// The series of Linux that are tested.
const KERNELS: [&str; 2] = ["6.1", "6.12"];

/// With their dependencies, these are the guest's programs.
const PACKAGES: &[&str] = &[
    "apparmor",
    "bpftool",
    "busybox",
    "containerd",
    "coreutils",
    "dash",
    "default-jre-headless",
    "diffutils",
    "dpkg",
    "grep",
    "libc-bin",
    "systemd",
    "util-linux",
];

/// Fetches what is missing, and returns the folder of `vmlinuz-SERIES` and `root`.
pub fn prepare(dirs: &Dirs) -> Result<PathBuf> {
    let (folder, mut debian) = (dirs.tools.join("guest"), Debian::new(Arch::X86_64));
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    for series in KERNELS {
        let file = folder.join(format!("vmlinuz-{series}"));
        debian.ensure_kernel(series, "cloud-amd64", &file).with_context(|| {
            format!("put a Linux {series} with NVMe and ext4 built in at {}", file.display())
        })?;
    }
    debian.ensure_root(PACKAGES, &folder.join("root"))?;
    Ok(folder)
}
