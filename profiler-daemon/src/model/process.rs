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
    /// Its latest name.
    pub comm: Arc<str>,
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
    /// Its latest labels.
    pub labels: Labels,
}

impl ProcessSummary {
    /// The process, for conditions on labels.
    pub fn subject(&self) -> Subject<'_> {
        Subject { pid: self.pid, comm: &self.comm, labels: &self.labels }
    }
}
