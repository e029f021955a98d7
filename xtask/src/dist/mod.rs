//! `dist`: the static binary, the Kokkos Tools library, and a tarball, a Debian package and an rpm of both.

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
use crate::scratch::Scratch;
use crate::setup;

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
    setup::for_dist(dirs)?;
    let built = [(build(dirs)?, NAME), (kokkos_library(dirs)?, KOKKOS_LIBRARY)];
    let dist = dirs.target.join("dist");
    if dist.exists() {
        fs::remove_dir_all(&dist).with_context(|| format!("cannot clear {}", dist.display()))?;
    }
    for (file, name) in &built {
        tree::copy(file, &dist.join(name))?;
        tree::copy(file, &dist.join(Arch::HOST.debian()).join(name))?;
    }
    package(dirs, &dist, &[Arch::HOST])?;
    eprintln!("xtask: the packages are in {}", dist.display());
    Ok(dist)
}

/// Makes the packages of each of `architectures`, from its folder in `dist`.
fn package(dirs: &Dirs, dist: &Path, architectures: &[Arch]) -> Result<()> {
    // Times in the archives are the commit's, so that they depend on nothing but their contents.
    let mut git = Command::new("git");
    let time = git.current_dir(&dirs.root).args(["log", "-1", "--format=%ct"]).probe().unwrap_or("0".into());
    for &arch in architectures {
        let scratch = Scratch::new("dist")?;
        let contents = Contents { arch, checkout: &dirs.root, dist, time: &time };
        tarball::make(&contents, &scratch.0)?;
        deb::make(&contents, &scratch.0.join("deb"))?;
        rpm::make(&contents, &scratch.0.join("rpm"))?;
    }
    Ok(())
}

fn build(dirs: &Dirs) -> Result<PathBuf> {
    cargo()
        .current_dir(&dirs.root)
        .args(["rustc", "--release", "--locked", "--package", NAME, "--bin", NAME])
        // Only the link depends on this. In RUSTFLAGS, it would have every dependency built anew.
        .args(["--", "-C", "target-feature=+crt-static"])
        .run()?;
    Ok(dirs.target.join("release").join(NAME))
}

/// Builds the Kokkos Tools library, and returns its path.
pub fn kokkos_library(dirs: &Dirs) -> Result<PathBuf> {
    cargo()
        .current_dir(&dirs.root)
        .args(["rustc", "--locked", "--package", "profiler-kokkos", "--profile", "kokkos"])
        .args(["--crate-type", "cdylib"])
        .run()?;
    Ok(dirs.target.join("kokkos").join(KOKKOS_LIBRARY))
}
