//! One row of the list of processes.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::{Labels, Pid, Subject};

/// What runs in a process that has no known runtime.
pub const NATIVE_RUNTIME: &str = "native";
/// What runs in a kernel thread.
pub const KERNEL_RUNTIME: &str = "kernel";

/// A process that lives, or that ended within history.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct ProcessSummary {
    /// Its id, which an earlier or later process may share.
    pub pid: Pid,
    /// The process that forked it; for one that is older than the daemon, its parent when first seen.
    pub ppid: Option<Pid>,
    /// Its latest name, of those that the filter and the range choose.
    pub comm: Arc<str>,
    /// The path of its executable, and after a space, the jar, main class, script or module that a runtime runs.
    pub program: Option<Arc<str>>,
    /// What runs in it: `native`, `hotspot`, `cpython`, `go`, `jit` or `kernel`.
    pub runtime: &'static str,
    /// The CPU time that its samples in the requested range stand for.
    pub cpu: Duration,
    /// When it began.
    pub started_at: SystemTime,
    /// When its last thread ended.
    pub ended_at: Option<SystemTime>,
    /// `attached`, or why the thread hooks are not.
    pub hooks: Arc<str>,
    /// The labels that it had with that name.
    pub labels: Labels,
    /// The parts of `cpu` that it used under other names or labels, largest first.
    pub earlier: Vec<EarlierCpu>,
}

/// CPU time that a process used before it changed its name or labels.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct EarlierCpu {
    /// Its name then.
    pub comm: Arc<str>,
    /// Its labels then.
    pub labels: Labels,
    /// The time that those samples stand for.
    pub cpu: Duration,
}

impl ProcessSummary {
    /// The process, for conditions on labels.
    pub fn subject(&self) -> Subject<'_> {
        Subject { pid: self.pid, comm: &self.comm, labels: &self.labels }
    }
}
