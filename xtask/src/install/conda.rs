//! Packages of conda-forge, each in a folder of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::{Run, which};

/// Written last, so that an interrupted install is not taken for a whole one.
const STAMP: &str = ".xtask-installed";

/// A program that installs conda packages, if there is one.
pub fn client() -> Option<PathBuf> {
    ["micromamba", "mamba", "conda"].into_iter().find_map(which)
}

/// Whether [`install`] has finished in `prefix`.
pub fn is_installed(prefix: &Path) -> bool {
    prefix.join(STAMP).exists()
}

/// Makes `prefix` an environment from `args`: package specifications, and flags of `conda create`.
///
/// `remedy` says how else to get the packages, for a machine with no conda client.
pub fn install(prefix: &Path, args: &[&str], remedy: &str) -> Result<()> {
    let client = client()
        .with_context(|| format!("{remedy}, or put micromamba on PATH and xtask will use conda-forge"))?;
    if prefix.exists() {
        fs::remove_dir_all(prefix).with_context(|| format!("cannot clear {}", prefix.display()))?;
    }
    eprintln!("xtask: installing {} from conda-forge", prefix.display());
    Command::new(client)
        .args(["create", "--quiet", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"])
        .arg(prefix)
        .args(args)
        .run()?;
    fs::write(prefix.join(STAMP), "").with_context(|| format!("cannot write to {}", prefix.display()))
}
