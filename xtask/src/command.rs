//! Finding and running other programs.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Ways to run a command to its end.
pub trait Run {
    /// Runs it in view of the user, and fails if it does.
    fn run(&mut self) -> Result<()>;

    /// Runs it silently, and returns its trimmed output if it exists and succeeds.
    fn probe(&mut self) -> Option<String>;

    /// Becomes it, so that signals and the exit status need no forwarding. Returns only on failure.
    fn become_it(&mut self) -> Result<()>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| format!("cannot start `{}`", describe(self)))?;
        ensure!(status.success(), "`{}` failed ({status})", describe(self));
        Ok(())
    }

    fn probe(&mut self) -> Option<String> {
        let output = self.stdin(Stdio::null()).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }

    fn become_it(&mut self) -> Result<()> {
        Err(self.exec()).with_context(|| format!("cannot start `{}`", describe(self)))
    }
}

fn describe(command: &Command) -> String {
    let program = Path::new(command.get_program()).file_name();
    let words: Vec<_> = program.into_iter().chain(command.get_args()).map(OsStr::to_string_lossy).collect();
    words.join(" ")
}

/// The folders on `PATH`.
pub fn path() -> Vec<PathBuf> {
    env::var_os("PATH").map(|path| env::split_paths(&path).collect()).unwrap_or_default()
}

/// A value for `PATH` that searches `first` before the present folders.
pub fn path_with(first: impl IntoIterator<Item = PathBuf>) -> Result<OsString> {
    env::join_paths(first.into_iter().chain(path())).context("cannot put a folder with a colon on PATH")
}

/// Finds a program on `PATH`.
pub fn which(program: &str) -> Option<PathBuf> {
    path().into_iter().map(|folder| folder.join(program)).find(|file| is_executable(file))
}

/// Whether `file` is a program, or a link to one.
pub fn is_executable(file: &Path) -> bool {
    file.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
}

/// The cargo that started xtask.
pub fn cargo() -> Command {
    builder(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}

/// A program that builds crates.
pub fn builder(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    // These describe xtask. ring's build script watches them, and would be run again after each plain cargo.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|start| name.to_string_lossy().starts_with(start)) {
            command.env_remove(name);
        }
    }
    command
}
