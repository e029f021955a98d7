//! Where things are on this machine.

use std::env;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result};

/// The folders that the tasks work in. All are absolute.
#[derive(Debug)]
pub struct Dirs {
    /// The checkout.
    pub root: PathBuf,
    /// Cargo's build folder.
    pub target: PathBuf,
    /// Cargo's downloads.
    pub cargo_home: PathBuf,
    /// The tools that xtask installs, shared by all checkouts.
    pub tools: PathBuf,
}

impl Dirs {
    /// Reads the folders from the environment.
    pub fn from_env() -> Result<Self> {
        // The value at run time comes first, as checkouts that share a build folder share this binary.
        let xtask = variable("CARGO_MANIFEST_DIR").unwrap_or_else(|| env!("CARGO_MANIFEST_DIR").into());
        let root = xtask.parent().context("xtask is not inside a checkout")?.to_owned();
        let tools = variable("PROFILER_TOOLS")
            .or_else(|| Some(variable("XDG_CACHE_HOME").or_else(|| home(".cache"))?.join("profiler-xtask")))
            .context("there is no home folder to keep tools in: set PROFILER_TOOLS")?;
        let cargo_home = variable("CARGO_HOME")
            .or_else(|| home(".cargo"))
            .context("there is no home folder: set CARGO_HOME")?;
        let target = variable("CARGO_TARGET_DIR").unwrap_or_else(|| root.join("target"));
        Ok(Self { root, target, cargo_home, tools })
    }
}

/// The path in an environment variable. An empty value counts as none.
fn variable(name: &str) -> Option<PathBuf> {
    path::absolute(Path::new(&env::var_os(name)?)).ok()
}

fn home(folder: &str) -> Option<PathBuf> {
    Some(env::home_dir()?.join(folder))
}
