//! `dist`: the static binary, the Kokkos Tools library, and a tarball and a Debian package of both.

mod deb;
mod tree;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::{Run, cargo};
use crate::dirs::Dirs;
use crate::scratch::Scratch;
use crate::setup;

const NAME: &str = "profiler-daemon";
const KOKKOS_LIBRARY: &str = "libprofiler_kokkos.so";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Makes them all, and returns their folder.
pub fn run(dirs: &Dirs) -> Result<PathBuf> {
    setup::for_dist(dirs)?;
    let built = build(dirs)?;
    let dist = dirs.target.join("dist");
    if dist.exists() {
        fs::remove_dir_all(&dist).with_context(|| format!("cannot clear {}", dist.display()))?;
    }
    let binary = dist.join(NAME);
    tree::copy(&built, &binary)?;
    tree::copy(&kokkos_library(dirs)?, &dist.join(KOKKOS_LIBRARY))?;

    let scratch = Scratch::new("dist")?;
    // Times in the archives are the commit's, so that they depend on nothing but their contents.
    let mut git = Command::new("git");
    let time = git.current_dir(&dirs.root).args(["log", "-1", "--format=%ct"]).probe().unwrap_or("0".into());
    tarball(dirs, &binary, &scratch.0, &time)?;
    deb::make(dirs, &binary, &scratch.0.join("deb"), &time)?;
    eprintln!("xtask: the packages are in {}", dist.display());
    Ok(dist)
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

fn tarball(dirs: &Dirs, binary: &Path, scratch: &Path, time: &str) -> Result<()> {
    let name = format!("{NAME}-{VERSION}-x86_64-linux");
    tree::fill(dirs, binary, &scratch.join(&name), "share/zsh/site-functions")?;
    Command::new("tar")
        .args(["--create", "--gzip", "--sort=name", "--owner=0", "--group=0", "--numeric-owner"])
        .arg(format!("--mtime=@{time}"))
        .arg("--file")
        .arg(binary.with_file_name(format!("{name}.tar.gz")))
        .arg("--directory")
        .arg(scratch)
        .arg(name)
        .run()
}
