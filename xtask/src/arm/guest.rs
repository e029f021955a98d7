//! The aarch64 guest. Its whole root is an initramfs, so its kernel needs no driver but the console's.

use std::ffi::OsString;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::Built;
use crate::arch::Arch;
use crate::command::Run;
use crate::dirs::Dirs;
use crate::install::debian::Debian;
use crate::scratch::Scratch;

/// With their dependencies, these are the guest's programs.
const PACKAGES: &[&str] = &[
    "busybox",
    "coreutils",
    "dash",
    "default-jre-headless",
    "musl-dev",
    "nodejs",
    "openssl",
    "python3",
    "ruby",
    "sqlite3",
    "xz-utils",
];

/// The guest's last line, if its tests have passed. See `init.sh`.
const PASSED: &str = "@@ 0";
/// It is only there to end a guest that hangs.
const PATIENCE: &str = "60m";

/// One of Debian's kernels.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Kernel {
    /// With pages of 4 KiB
    #[value(name = "6.1")]
    Linux6_1,
    /// With pages of 4 KiB, and addresses of 52 bits
    #[value(name = "6.12")]
    Linux6_12,
    /// With pages of 16 KiB
    #[value(name = "6.12-16k")]
    Linux6_12With16k,
}

impl Kernel {
    /// Every one.
    pub const ALL: [Self; 3] = [Self::Linux6_1, Self::Linux6_12, Self::Linux6_12With16k];

    fn series_and_flavour(self) -> (&'static str, &'static str) {
        match self {
            Self::Linux6_1 => ("6.1", "cloud-arm64"),
            Self::Linux6_12 => ("6.12", "cloud-arm64"),
            Self::Linux6_12With16k => ("6.12", "arm64-16k"),
        }
    }
}

/// The folder of the guest's Debian.
pub fn root(dirs: &Dirs) -> PathBuf {
    dirs.tools.join("guest-aarch64/root")
}

/// Fetches what is missing, and returns the path of `kernel`.
pub fn prepare(dirs: &Dirs, kernel: Kernel) -> Result<PathBuf> {
    let (root, (series, flavour)) = (root(dirs), kernel.series_and_flavour());
    let (file, mut debian) =
        (root.with_file_name(format!("vmlinuz-{series}-{flavour}")), Debian::new(Arch::Aarch64));
    debian.ensure_root(PACKAGES, &root)?;
    debian
        .ensure_kernel(series, flavour, &file)
        .with_context(|| format!("put a Linux {series} at {}", file.display()))?;
    Ok(file)
}

/// Boots `kernel`, and shows its console while the tests run with `args`.
pub fn run(dirs: &Dirs, kernel: Kernel, built: &Built, daemon: &Path, args: &[OsString]) -> Result<()> {
    let (image, scratch) = (prepare(dirs, kernel)?, Scratch::new("arm")?);
    let lines = args.iter().flat_map(|arg| arg.clone().into_vec().into_iter().chain([b'\n']));
    fs::write(scratch.0.join("arguments"), Vec::from_iter(lines))?;
    fs::write(scratch.0.join("init"), include_str!("init.sh"))?;
    Command::new("sh")
        .current_dir(&scratch.0)
        .args(["-ec", include_str!("initramfs.sh")])
        .envs([("ROOT", &*root(dirs)), ("CHECKOUT", &dirs.root), ("WORKLOADS", &built.workloads)])
        .envs([("TESTS", &*built.tests), ("DAEMON", &std::path::absolute(daemon)?), ("PLACE", &built.daemon)])
        .run()?;

    let mut qemu = Command::new("timeout")
        .args([
            "--foreground",
            PATIENCE,
            "qemu-system-aarch64",
            "-nodefaults",
            "-no-reboot",
            "-display",
            "none",
        ])
        // The architecture's own algorithm for signing addresses is several times as slow to emulate.
        .args(["-machine", "virt", "-cpu", "max,pauth-impdef=on", "-smp", "1", "-m", "3072"])
        // The guest's clock counts instructions. So a busy host does not change what the tests see, and a timer
        // interrupts any instruction, where otherwise it would wait for a branch.
        .args(["-icount", "shift=1,sleep=off"])
        .args(["-nic", "none", "-serial", "stdio", "-initrd", "initramfs"])
        .args(["-append", "console=ttyAMA0 quiet panic=-1 mitigations=off cryptomgr.notests", "-kernel"])
        .arg(&image)
        .current_dir(&scratch.0)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start QEMU")?;
    let mut has_passed = false;
    for line in
        qemu.stdout.take().into_iter().flat_map(|it| BufReader::new(it).split(b'\n').map_while(Result::ok))
    {
        let line = String::from_utf8_lossy(&line);
        has_passed |= line.trim_end() == PASSED;
        eprintln!("aarch64: {}", line.trim_end());
    }
    let status = qemu.wait()?;
    ensure!(has_passed && status.success(), "the tests failed in the guest with {}", image.display());
    Ok(())
}
