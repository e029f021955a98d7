//! A cgroup of the test's own.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Target, eventually, require_root};

/// A cgroup, which is removed with those below it once their processes have gone.
pub struct Cgroup {
    /// As `/proc/PID/cgroup` has it.
    pub name: String,
    pub folder: PathBuf,
}

impl Cgroup {
    /// A cgroup v2.
    pub fn new(label: &str) -> Self {
        require_root();
        let mounts = fs::read_to_string("/proc/mounts").expect("the mounts");
        let root = mounts.lines().find_map(|line| line.split_once(" cgroup2 ")?.0.split(' ').nth(1));
        Self::below(Path::new(root.expect("a cgroup v2 mount")), label)
    }

    /// A cgroup in the hierarchy that is mounted at `root`.
    pub fn below(root: &Path, label: &str) -> Self {
        // The thread tells tests apart that run side by side.
        let name = format!("/profiler-test-{}-{label}", rustix::thread::gettid().as_raw_nonzero());
        let folder = root.join(&name[1..]);
        fs::create_dir(&folder).expect("a new cgroup");
        Self { name, folder }
    }

    /// Moves `target` into a cgroup below this one.
    pub fn admit(&self, target: &Target) {
        self.admit_to("inner", target.pid());
    }

    /// Moves process `pid` to `path` below this cgroup.
    pub fn admit_to(&self, path: &str, pid: u32) {
        fs::write(self.door(path), pid.to_string()).expect("a move");
    }

    /// Makes `path` below this cgroup, and returns the file by which processes enter it.
    pub fn door(&self, path: &str) -> PathBuf {
        fs::create_dir_all(self.folder.join(path)).expect("a new cgroup");
        self.folder.join(path).join("cgroup.procs")
    }
}

fn remove(folder: &Path) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.filter(|path| path.is_dir()).for_each(|path| remove(&path));
    eventually("an empty cgroup", || fs::remove_dir(folder).ok());
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        remove(&self.folder);
    }
}
