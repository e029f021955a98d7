//! What history is told about one process.

use std::sync::{Arc, LazyLock};

use profiler_common::Comm;

use crate::model::{Binary, KERNEL_RUNTIME, Labels, NATIVE_RUNTIME, Pid, Uid, comm_text};
use crate::runtime::HOOKED_LIBRARY;
use crate::time::Monotonic;
use crate::trace::{Parent, ProcessKey, ProcessRecord, Update, UpdateBuffer};

/// A process's record. Each change is published as it is made.
pub struct Summary {
    pub record: ProcessRecord,
    /// Its name, as the kernel has it.
    pub comm: Comm,
    /// Its executable, once that is identified.
    pub program: Option<Arc<Binary>>,
    /// Whether history may know of it. An excluded process is followed, but never read, probed or reported.
    pub is_shown: bool,
}

/// The status of the hooks in a process that needs none.
pub fn no_hooks() -> Arc<str> {
    static STATUS: LazyLock<Arc<str>> = LazyLock::new(|| format!("no {HOOKED_LIBRARY}").into());
    Arc::clone(&STATUS)
}

impl Summary {
    /// The summary of a process that is not shown yet.
    pub fn new(key: ProcessKey, pid: Pid, comm: Comm, is_kernel_thread: bool, started: Monotonic) -> Self {
        let record = ProcessRecord {
            key,
            pid,
            parent: None,
            ppid: None,
            comm: comm_text(&comm),
            program: None,
            runtime: if is_kernel_thread { KERNEL_RUNTIME } else { NATIVE_RUNTIME },
            started,
            ended: None,
            needs_hooks: false,
            hooks: no_hooks(),
            labels: Labels::default(),
            user: Uid::ROOT,
        };
        Self { record, comm, program: None, is_shown: false }
    }

    /// Call it before the process is shown. A parent outside the daemon's pid namespace has the id 0.
    pub fn set_parent(&mut self, parent: Parent) {
        (self.record.parent, self.record.ppid) = (Some(parent), Some(parent.pid).filter(|pid| pid.0 != 0));
    }

    pub fn is_kernel_thread(&self) -> bool {
        self.record.runtime == KERNEL_RUNTIME
    }

    /// Tells history about the process as it is now.
    pub fn publish(&self, updates: &mut UpdateBuffer) {
        if self.is_shown {
            updates.push(Update::Process(self.record.clone()));
        }
    }

    /// True if `comm` is a new name.
    pub fn rename(&mut self, comm: Comm, updates: &mut UpdateBuffer) -> bool {
        let is_new = std::mem::replace(&mut self.comm, comm) != comm;
        if is_new {
            self.record.comm = comm_text(&comm);
            self.publish(updates);
        }
        is_new
    }

    /// None stands for a user who is unknown, and changes nothing.
    pub fn set_user(&mut self, user: Option<Uid>, updates: &mut UpdateBuffer) {
        if let Some(user) = user.filter(|&user| user != self.record.user) {
            self.record.user = user;
            self.publish(updates);
        }
    }

    /// None leaves the name that it has: a runtime is dropped before its process is forgotten.
    pub fn set_runtime(&mut self, name: Option<&'static str>, updates: &mut UpdateBuffer) {
        if let Some(name) = name.filter(|&name| name != self.record.runtime) {
            self.record.runtime = name;
            self.publish(updates);
        }
    }

    /// None if it needs no hooks.
    pub fn set_hooks(&mut self, status: Option<&str>, updates: &mut UpdateBuffer) {
        if status != Some(&*self.record.hooks).filter(|_| self.record.needs_hooks) {
            (self.record.needs_hooks, self.record.hooks) =
                (status.is_some(), status.map_or_else(no_hooks, Arc::from));
            self.publish(updates);
        }
    }
}
