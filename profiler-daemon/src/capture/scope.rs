//! Which processes the profiler may look at.

use std::collections::HashSet;
use std::fs;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, bail};
use aya::maps::{Array, HashMap, IterableMap, MapData};
use memmap2::MmapOptions;
use profiler_common::{member, scope};

use super::refusal::refusal;
use crate::host;
use crate::model::Pid;
use crate::target::proc;

const CGROUP_ROOTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];

/// The union of some process trees and cgroups. With none of either, it is the whole host.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pids: Vec<Pid>,
    cgroups: Vec<PathBuf>,
    pub(super) own_children: bool,
    /// Whether isolated CPUs are sampled too.
    pub(super) isolated_cpus: bool,
}

impl Scope {
    /// A text that is the same for the same pids and cgroups, and empty for the whole host.
    pub fn identity(&self) -> String {
        let cgroups = self.cgroups.iter().map(|path| format!("cgroup {}\n", path.display()));
        let lines: std::collections::BTreeSet<_> =
            self.pids.iter().map(|pid| format!("pid {pid}\n")).chain(cgroups).collect();
        lines.into_iter().collect()
    }

    /// These processes with their descendants, and these cgroups with theirs.
    pub fn new(pids: &[Pid], cgroups: &[PathBuf]) -> Result<Self> {
        for &pid in pids {
            // Another namespace's `/proc` would lack the pid, and the user would be told the wrong remedy.
            host::check_proc()?;
            match proc::process_of(pid.main_thread()) {
                Some(owner) if owner == pid => {}
                Some(owner) => bail!("{pid} is a thread, not a process: use --pid {owner}"),
                None => bail!("there is no process {pid}: find the right pid with `ps` or `pgrep`"),
            }
        }
        let cgroups = cgroups.iter().map(|path| find_cgroup(path)).collect::<Result<_>>()?;
        Ok(Self { pids: pids.to_vec(), cgroups, ..Self::default() })
    }

    /// The programs that this process's main thread starts from now on, with their descendants.
    pub fn own_children() -> Self {
        Self { own_children: true, ..Self::default() }
    }

    /// Has isolated and `nohz_full` CPUs sampled too, or left out as they are by default.
    pub fn with_isolated_cpus(self, isolated_cpus: bool) -> Self {
        Self { isolated_cpus, ..self }
    }

    /// Whether nothing narrows the scope.
    pub fn is_whole_host(&self) -> bool {
        self.bits() == 0
    }

    /// Whether `parent` is in the scope, given that its new child is.
    pub fn covers_parent(&self, parent: Pid) -> bool {
        !(self.own_children && parent.0 == std::process::id())
    }

    /// The processes that are in the scope by where they are now, rather than by their descent.
    pub fn residents(&self) -> Vec<Pid> {
        if self.is_whole_host() {
            return proc::all_pids();
        }
        let mut pids = Vec::new();
        let mut folders = self.cgroups.clone();
        while let Some(folder) = folders.pop() {
            let list = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
            pids.extend(list.lines().filter_map(|line| line.parse().ok()).filter(|&pid| pid != 0).map(Pid));
            let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
            folders.extend(
                entries
                    .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                    .map(|entry| entry.path()),
            );
        }
        pids
    }

    /// Whether a process that is not among the [`Scope::residents`] has left the scope.
    pub fn is_cgroups_only(&self) -> bool {
        self.bits() == scope::CGROUPS
    }

    /// Fills the map of cgroups.
    pub(super) fn watch_cgroups(&self, map: HashMap<MapData, u64, u32>) -> CgroupIds {
        let mut ids = CgroupIds { folders: self.cgroups.clone(), listed: HashSet::new(), map };
        ids.refresh();
        ids
    }

    pub(super) fn bits(&self) -> u32 {
        let by_pid = if self.pids.is_empty() && !self.own_children { 0 } else { scope::PIDS };
        by_pid | if self.cgroups.is_empty() { 0 } else { scope::CGROUPS }
    }

    /// The sizes of the two maps.
    pub(super) fn map_sizes(&self) -> (u32, u32) {
        (if self.bits() & scope::PIDS == 0 { 1 } else { member::WORDS }, self.cgroups.len().max(1) as u32)
    }

    /// Fills the map of processes, and returns the processes that it listed. The fork program must be running: a
    /// process is listed before its children are looked for, so none slips through.
    pub(super) fn install(&self, pids: &Array<MapData, u64>) -> Result<Vec<Pid>> {
        let words = self.map_sizes().0 as usize;
        let memory = MmapOptions::new().len(words * 8).map_raw(pids.map().fd().as_fd().as_raw_fd());
        let memory = memory.map_err(refusal("map the BPF programs' list of processes"))?;
        // SAFETY: the mapping is aligned and this long, and the programs too change it only atomically.
        let words = unsafe { std::slice::from_raw_parts(memory.as_ptr().cast::<AtomicU64>(), words) };
        let list = |pid: u32, value: u32| {
            let (word, shift) = member::place(pid);
            if let Some(word) = words.get(word as usize) {
                word.fetch_or(u64::from(value) << shift, Ordering::SeqCst);
            }
        };
        if self.own_children {
            list(std::process::id(), member::LAUNCHER);
        }
        let mut listed = HashSet::new();
        let mut generation = self.pids.clone();
        while !generation.is_empty() {
            generation.retain(|&pid| listed.insert(pid));
            generation.iter().for_each(|pid| list(pid.0, member::SAMPLED));
            generation = proc::children_of(&generation);
        }
        Ok(listed.into_iter().collect())
    }
}

/// Keeps the BPF programs' list of cgroups true. systemd makes a unit's cgroup anew when it restarts the
/// unit, with the same path and another id.
pub struct CgroupIds {
    folders: Vec<PathBuf>,
    listed: HashSet<u64>,
    map: HashMap<MapData, u64, u32>,
}

impl CgroupIds {
    pub fn refresh(&mut self) {
        // A cgroup's id is the inode number of its folder.
        let ids: HashSet<u64> =
            self.folders.iter().filter_map(|it| Some(fs::metadata(it).ok()?.ino())).collect();
        self.listed.retain(|id| ids.contains(id) || self.map.remove(id).is_err());
        for id in ids {
            if !self.listed.contains(&id) && self.map.insert(id, 1, 0).is_ok() {
                self.listed.insert(id);
            }
        }
    }
}

/// Takes a cgroup's folder, or its name as `/proc/PID/cgroup` gives it.
fn find_cgroup(path: &Path) -> Result<PathBuf> {
    let name = path.strip_prefix("/").unwrap_or(path);
    let mut candidates =
        [path.to_owned()].into_iter().chain(CGROUP_ROOTS.map(|root| Path::new(root).join(name)));
    let is_cgroup = |folder: &PathBuf| {
        folder.is_dir()
            && rustix::fs::statfs(folder).is_ok_and(|info| info.f_type == libc::CGROUP2_SUPER_MAGIC)
    };
    candidates.find(is_cgroup).with_context(|| {
        format!(
            "{} is not a cgroup v2 folder: pass the path that follows `0::` in /proc/PID/cgroup",
            path.display()
        )
    })
}
