//! Watches a daemon's DWARF workers. One may live for only a moment, and its figures end with it.

use std::collections::HashSet;
use std::fs;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use profiler_daemon::model::Pid;
use profiler_daemon::sync::lock;
use profiler_daemon::target::proc::all_pids;

use super::meter::field;

const LOOK_EVERY: Duration = Duration::from_millis(4);

/// The children of one daemon.
#[derive(Default)]
pub struct Workers {
    daemon: u64,
    /// The processes that there were at the last look.
    known: HashSet<Pid>,
    pub current: Option<Pid>,
    pub count: usize,
    /// The private bytes of the current one. What else it maps is the daemon's: the program and memory files.
    pub bytes: u64,
    /// The most that any has had.
    pub peak: u64,
}

impl Workers {
    /// Keeps looking until the result is dropped.
    pub fn watch(daemon: u32) -> Arc<Mutex<Self>> {
        let workers = Arc::new(Mutex::new(Self { daemon: daemon.into(), ..Self::default() }));
        let watched = Arc::downgrade(&workers);
        std::thread::spawn(move || {
            while watched.upgrade().map(|workers| lock(&workers).look()).is_some() {
                std::thread::sleep(LOOK_EVERY);
            }
        });
        workers
    }

    pub fn look(&mut self) {
        let status = |pid: Pid| fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        if self.current.is_none_or(|pid| field(&status(pid), "PPid:") != Some(self.daemon)) {
            let all: HashSet<Pid> = all_pids().into_iter().collect();
            let is_child = |&pid: &Pid| field(&status(pid), "PPid:") == Some(self.daemon);
            self.current = all.difference(&self.known).copied().find(is_child);
            self.count += usize::from(self.current.is_some());
            self.known = all;
        }
        // Until it has loaded its program, it shares the daemon's memory.
        let status = self.current.map(status).filter(|it| it.starts_with("Name:\tprofiler-dwarf"));
        let kibibytes = ["RssAnon:", "VmPTE:"].iter().filter_map(|name| field(status.as_ref()?, name));
        self.bytes = kibibytes.sum::<u64>() << 10;
        self.peak = self.peak.max(self.bytes);
    }
}
