//! What the QEMU guests boot: Debian's kernels, and a small Debian to be their root.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::Run;
use crate::dirs::Dirs;
use crate::install::apt;
use crate::scratch::Scratch;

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

/// Unpacks the packages in the working folder into `$1`, with /usr merged as Debian's installer leaves it.
const UNPACK: &str = r#"
    for name in bin lib lib64 sbin; do mkdir -p "$1/usr/$name"; ln -s "usr/$name" "$1/$name"; done
    for deb in *.deb; do
        dpkg-deb --fsys-tarfile "$deb" >files.tar
        tar -xf files.tar -C "$1" --keep-directory-symlink --exclude ./usr/share/doc --exclude ./usr/share/locale
    done"#;

/// Fetches what is missing, and returns the folder of `vmlinuz-SERIES` and `root`.
pub fn prepare(dirs: &Dirs) -> Result<PathBuf> {
    let folder = dirs.tools.join("guest");
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let kernels = KERNELS.map(|series| (series, folder.join(format!("vmlinuz-{series}"))));
    let (stamp, wanted) = (folder.join("packages"), PACKAGES.join("\n"));
    let has_root = fs::read_to_string(&stamp).is_ok_and(|found| found == wanted);
    if !has_root || kernels.iter().any(|(_, file)| !file.exists()) {
        apt::update("the guests' packages")?;
    }
    for (series, file) in kernels.iter().filter(|(_, file)| !file.exists()) {
        fetch_kernel(series, file).with_context(|| {
            format!("put a Linux {series} with NVMe and ext4 built in at {}", file.display())
        })?;
    }
    if !has_root {
        fetch_root(&folder.join("root")).context("the guests need the packages of Debian 12")?;
        fs::write(&stamp, wanted)?;
    }
    Ok(folder)
}

fn fetch_kernel(series: &str, file: &Path) -> Result<()> {
    let pattern = format!(r"^linux-image-{}\..*-cloud-amd64-unsigned$", series.replace('.', r"\."));
    let found =
        Command::new("apt-cache").args(["search", "--names-only", &pattern]).probe().unwrap_or_default();
    let package = newest(&found).with_context(|| format!("apt has no cloud kernel of Linux {series}"))?;
    eprintln!("xtask: fetching {package}");
    let scratch = Scratch::new("kernel")?;
    let script = r#"apt-get -qq download "$1"
        dpkg-deb --fsys-tarfile *.deb | tar -xO --wildcards './boot/vmlinuz-*' >"$2.part"; mv "$2.part" "$2""#;
    Command::new("sh").current_dir(&scratch.0).args(["-ec", script, "sh", package]).arg(file).run()
}

/// The package with the highest numbers in its name, among the lines of `apt-cache search`.
fn newest(found: &str) -> Option<&str> {
    let numbers = |name: &&str| -> Vec<u32> {
        name.split(|letter: char| !letter.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
    };
    found.lines().filter_map(|line| line.split(' ').next()).max_by_key(numbers)
}

fn fetch_root(root: &Path) -> Result<()> {
    eprintln!("xtask: fetching the guests' programs");
    let scratch = Scratch::new("guest")?;
    fs::create_dir(scratch.0.join("partial"))?;
    // Told that nothing is installed, apt fetches every dependency too.
    Command::new("apt-get")
        .args(["-qq", "install", "--yes", "--download-only", "--no-install-recommends"])
        .args(["-o", "Dir::State::status=/dev/null", "-o", "Debug::NoLocking=1"])
        .args(["-o", "Dir::Cache::pkgcache=", "-o", "Dir::Cache::srcpkgcache=", "-o"])
        .arg(format!("Dir::Cache::archives={}", scratch.0.display()))
        .args(PACKAGES)
        .run()?;
    if root.exists() {
        fs::remove_dir_all(root).with_context(|| format!("cannot clear {}", root.display()))?;
    }
    Command::new("sh").current_dir(&scratch.0).args(["-ec", UNPACK, "sh"]).arg(root).run()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_are_compared_by_number() {
        let found =
            "linux-image-6.1.0-9-cloud-amd64 - Linux 6.1\nlinux-image-6.1.0-47-cloud-amd64 - Linux 6.1\n";
        assert_eq!((newest(found), newest("")), (Some("linux-image-6.1.0-47-cloud-amd64"), None));
    }
}
