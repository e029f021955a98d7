//! The npm packages that check the web page. The page itself needs none.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::Run;
use crate::dirs::Dirs;

fn folder(dirs: &Dirs) -> PathBuf {
    dirs.root.join("profiler-daemon/page")
}

/// Installs the locked packages, unless they are there.
pub fn install_packages(dirs: &Dirs) -> Result<()> {
    let folder = folder(dirs);
    let lock = fs::read(folder.join("package-lock.json")).context("cannot read the page's lock file")?;
    let stamp = folder.join("node_modules/.xtask-installed");
    if fs::read(&stamp).is_ok_and(|installed| installed == lock) {
        return Ok(());
    }
    eprintln!("xtask: installing the npm packages that check the page");
    Command::new("npm")
        .args(["ci", "--ignore-scripts", "--no-audit", "--no-fund"])
        .current_dir(folder)
        .run()?;
    fs::write(&stamp, lock).with_context(|| format!("cannot write {}", stamp.display()))
}

/// The command that checks the page's scripts against their JSDoc types.
pub fn type_check(dirs: &Dirs) -> Command {
    let mut tsc = Command::new(folder(dirs).join("node_modules/.bin/tsc"));
    tsc.arg("--project").arg(folder(dirs));
    tsc
}

/// The command that runs ESLint on the files that are added to it, which are named from the checkout's root.
pub fn eslint(dirs: &Dirs) -> Command {
    let mut eslint = Command::new(folder(dirs).join("node_modules/.bin/eslint"));
    eslint.args(["--max-warnings", "0", "--config"]).arg(folder(dirs).join("eslint.config.js"));
    eslint
}
