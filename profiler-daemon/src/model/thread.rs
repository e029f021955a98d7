//! One row of the list of threads.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::{Frame, Pid, Role, Tid};

/// A thread that lives, or that ended within history.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct ThreadSummary {
    /// Its process.
    pub pid: Pid,
    /// Its id, which an earlier or later thread may share.
    pub tid: Tid,
    /// Its latest name.
    pub name: Arc<str>,
    /// Whether that is only as much of a JVM's name for it as the kernel keeps.
    pub name_is_cut: bool,
    /// What it is for.
    pub role: Role,
    /// All the CPU time that the scheduler has charged to it.
    pub cpu: Duration,
    /// The CPU time that its samples in the requested range stand for.
    pub sampled: Duration,
    /// When it began.
    pub started_at: SystemTime,
    /// When it ended.
    pub ended_at: Option<SystemTime>,
    /// Who made it, if a hook saw that.
    pub creator: Option<Creator>,
    /// The address of the VM's own object for it.
    pub vm_thread: Option<u64>,
}

/// The call of `pthread_create` that made a thread.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Creator {
    /// The calling thread.
    pub tid: Tid,
    /// Its stack, root first. Threads that were made at one place share it.
    pub stack: Arc<[Arc<Frame>]>,
}

impl Creator {
    /// The role that the stack proves, for a thread that ended before its runtime could be asked.
    pub fn implied_role(&self) -> Option<Role> {
        let mut functions = self.stack.iter().rev().flat_map(|frame| &*frame.functions);
        functions.find_map(|function| Role::of_threads_made_by(&function.name))
    }
}
