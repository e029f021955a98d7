//! `dist`: the static binary, the Kokkos Tools library, and a tarball, a Debian package and an rpm of both, for
//! each architecture.

mod deb;
mod rpm;
mod tarball;
mod tree;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::arch::Arch;
use crate::command::{Run, cargo};
use crate::dirs::Dirs;
use crate::install::rust::Toolchain;
use crate::scratch::Scratch;
use crate::{cross, setup};

const NAME: &str = "profiler-daemon";
const KOKKOS_LIBRARY: &str = "libprofiler_kokkos.so";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What the packages of one architecture are made from.
struct Contents<'a> {
    arch: Arch,
    checkout: &'a Path,
    /// It has the host's binary and a folder for each architecture, and gets the packages.
    dist: &'a Path,
    /// The time of every file, in seconds since 1970.
    time: &'a str,
}

/// Makes them all, and returns their folder.
pub fn run(dirs: &Dirs) -> Result<PathBuf> {
    assemble(dirs, dirs.target.join("dist"), |arch| daemon(dirs, arch))
}

/// The same from the builds that the tests have made, in a folder that nobody would publish. `library` is the host's
/// build of the daemon's library, and `for_arm` the binary for aarch64.
pub fn for_tests(dirs: &Dirs, library: &Path, for_arm: &Path) -> Result<PathBuf> {
    let daemon_for = |arch| if arch == Arch::HOST { link(dirs, library) } else { Ok(for_arm.to_owned()) };
    assemble(dirs, dirs.target.join("test-dist"), daemon_for)
}

/// Links a static binary from `library` as a release is linked. `cargo rustc` would build most crates anew, since it
/// leaves out the features that the tests ask for.
fn link(dirs: &Dirs, library: &Path) -> Result<PathBuf> {
    let (package, binary) = (dirs.root.join(NAME), dirs.target.join("test-static"));
    Command::new("rustc")
        .current_dir(&dirs.root)
        .args(["--edition=2024", "-Copt-level=1", "-Ctarget-feature=+crt-static", "-Cstrip=debuginfo"])
        .arg(format!("-Clink-arg=-T{}", package.join("cold.ld").display()))
        .arg(format!("-Ldependency={}", dirs.target.join("debug/deps").display()))
        .arg(format!("--extern=profiler_daemon={}", library.display()))
        .arg(package.join("src/main.rs"))
        .arg("-o")
        .arg(&binary)
        .run()?;
    Ok(binary)
}

fn assemble(dirs: &Dirs, dist: PathBuf, daemon: impl Fn(Arch) -> Result<PathBuf>) -> Result<PathBuf> {
    setup::for_dist(dirs)?;
    if dist.exists() {
        fs::remove_dir_all(&dist).with_context(|| format!("cannot clear {}", dist.display()))?;
    }
    for arch in Arch::ALL {
        for (file, name) in [(daemon(arch)?, NAME), (kokkos_library(dirs, arch)?, KOKKOS_LIBRARY)] {
            tree::copy(&file, &dist.join(arch.debian()).join(name))?;
            if arch == Arch::HOST {
                tree::copy(&file, &dist.join(name))?;
            }
        }
    }
    package(dirs, &dist)?;
    eprintln!("xtask: the packages are in {}", dist.display());
    Ok(dist)
}

/// Makes the packages of each architecture, from its folder in `dist`.
fn package(dirs: &Dirs, dist: &Path) -> Result<()> {
    // Times in the archives are the commit's, so that they depend on nothing but their contents.
    let mut git = Command::new("git");
    let time = git.current_dir(&dirs.root).args(["log", "-1", "--format=%ct"]).probe().unwrap_or("0".into());
    for arch in Arch::ALL {
        let scratch = Scratch::new("dist")?;
        let contents = Contents { arch, checkout: &dirs.root, dist, time: &time };
        tarball::make(&contents, &scratch.0)?;
        deb::make(&contents, &scratch.0.join("deb"))?;
        rpm::make(&contents, &scratch.0.join("rpm"))?;
    }
    Ok(())
}

/// Builds the static binary, and returns its path.
fn daemon(dirs: &Dirs, arch: Arch) -> Result<PathBuf> {
    let (mut rustc, folder) = rustc_for(dirs, arch)?;
    rustc
        .args(["--release", "--package", NAME, "--bin", NAME])
        // Only the link depends on this. In RUSTFLAGS, it would have every dependency built anew.
        .args(["--", "-C", "target-feature=+crt-static"])
        .run()?;
    Ok(folder.join("release").join(NAME))
}

/// Builds the Kokkos Tools library, and returns its path.
pub fn kokkos_library(dirs: &Dirs, arch: Arch) -> Result<PathBuf> {
    let (mut rustc, folder) = rustc_for(dirs, arch)?;
    rustc.args(["--package", "profiler-kokkos", "--profile", "kokkos", "--crate-type", "cdylib"]).run()?;
    Ok(folder.join("kokkos").join(KOKKOS_LIBRARY))
}

/// `cargo rustc`, and the folder that has its profiles' folders.
fn rustc_for(dirs: &Dirs, arch: Arch) -> Result<(Command, PathBuf)> {
    if arch == Arch::HOST {
        let mut command = cargo();
        command.current_dir(&dirs.root).args(["rustc", "--locked"]);
        return Ok((command, dirs.target.clone()));
    }
    let command = cross::cargo(dirs, &Toolchain::pinned(dirs)?, arch, ["cargo", "rustc"])?;
    Ok((command, dirs.target.join(arch.rust_target())))
}
