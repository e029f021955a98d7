//! Temporary folders.

use std::path::PathBuf;
use std::{env, fs, process};

use anyhow::{Context, Result};

/// A new temporary folder, removed on drop.
pub struct Scratch(pub PathBuf);

impl Scratch {
    /// `name` tells it from this process's others.
    pub fn new(name: &str) -> Result<Self> {
        let path = env::temp_dir().join(format!("profiler-xtask-{name}-{}", process::id()));
        fs::create_dir(&path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self(path))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir_all(&self.0) {
            eprintln!("xtask: cannot remove {}: {error}", self.0.display());
        }
    }
}
