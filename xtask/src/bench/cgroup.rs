//! A cgroup that holds a whole load, so that the benchmark samples nothing but its own processes.

use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};

use super::Bench;

const ROOTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];

/// It ends with all that runs in it.
pub struct Cgroup {
    pub folder: PathBuf,
    children: Vec<Child>,
}

impl Cgroup {
    pub fn new() -> Result<Self> {
        let root = ROOTS.into_iter().map(Path::new).find(|root| root.join("cgroup.controllers").exists());
        let root = root.context("the benchmark needs cgroup v2: mount it on /sys/fs/cgroup")?;
        Self::at(root.join(format!("profiler-bench-{}", std::process::id())))
    }

    /// A cgroup below this one, which has to be dropped first.
    pub fn part(&self, name: &str) -> Result<Self> {
        Self::at(self.folder.join(name))
    }

    fn at(folder: PathBuf) -> Result<Self> {
        fs::create_dir(&folder).with_context(|| format!("cannot make the cgroup {}", folder.display()))?;
        Ok(Self { folder, children: Vec::new() })
    }

    /// Starts `script` in it, and returns the pid of its shell.
    pub fn start(&mut self, bench: &Bench<'_>, script: &str) -> Result<u32> {
        let mut shell = bench.shell(&format!(r#"echo $$ >"$CGROUP/cgroup.procs"; {script}"#))?;
        let child = shell.env("CGROUP", &self.folder).stdout(Stdio::null()).spawn()?;
        Ok(self.children.push_mut(child).id())
    }

    /// Whether all that was started still runs.
    pub fn is_whole(&mut self) -> bool {
        self.children.iter_mut().all(|child| matches!(child.try_wait(), Ok(None)))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::write(self.folder.join("cgroup.kill"), "1");
        for child in &mut self.children {
            // It may not have got as far as moving in.
            let _ = child.kill().and_then(|()| child.wait());
        }
        // The folder can go once the children's children have.
        for _ in 0..100 {
            if fs::remove_dir(&self.folder).is_ok() {
                return;
            }
            thread::sleep(Duration::from_millis(50));
        }
        eprintln!("xtask: cannot remove the cgroup {}", self.folder.display());
    }
}
