//! `run`: from a fresh checkout to a running daemon.

use std::ffi::OsString;

use anyhow::Result;

use crate::command::{Run, cargo};
use crate::dirs::Dirs;
use crate::{root, setup};

/// Builds the daemon and becomes `profiler-daemon serve ARGS`.
pub fn run(dirs: &Dirs, args: &[OsString]) -> Result<()> {
    let as_root = root::cargo_args()?;
    setup::for_daemon(dirs)?;
    // The working folder stays the user's, for the sake of relative paths in `args`.
    cargo()
        .args(["run", "--release", "--locked", "--package", "profiler-daemon", "--bin", "profiler-daemon"])
        .arg("--manifest-path")
        .arg(dirs.root.join("Cargo.toml"))
        .args(as_root)
        .args(["--", "serve"])
        .args(args)
        .become_it()
}
