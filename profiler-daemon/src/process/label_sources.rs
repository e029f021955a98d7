//! What one process's labels are made from. A child begins with its parent's.

use std::path::Path;
use std::rc::Rc;

use super::cpu_limits::CpuGroup;
use crate::labels::{CgroupInfo, Declared};
use crate::modules::MmapCall;
use crate::time::Monotonic;

/// The facts behind a process's labels.
#[derive(Clone, Default)]
pub struct LabelSources {
    /// The key of its set of cgroups, as BPF last reported it.
    pub key: Option<u64>,
    pub cgroup_info: Option<Rc<CgroupInfo>>,
    pub cpu_group: Option<Rc<CpuGroup>>,
    /// When `cgroup_info` was read. That is after the event that brought `key`, and the process may have
    /// moved in between.
    pub read_at: Monotonic,
    /// Whether an event from after the reading had the same key, which proves that the two go together.
    pub is_confirmed: bool,
    pub declared: Declared,
    /// Whether its environment went unread, because it was excluded or had ended.
    pub is_environment_due: bool,
    /// Whether the next file that it maps is its program, as it is inside `execve`.
    pub awaits_program: bool,
    /// The mapping of its program, until that has been identified.
    pub program: Option<Rc<MmapCall>>,
    /// The path of its program, as the kernel has it. The process chooses its first argument, but not this.
    pub executable: Option<Rc<str>>,
    /// Whether perf has reported an `execve` that the BPF programs are yet to report.
    pub is_in_exec: bool,
}

impl LabelSources {
    /// Forgets the program, which `execve` has replaced.
    pub fn exec(&mut self) {
        (self.awaits_program, self.program, self.declared.program) = (true, None, None);
        (self.executable, self.is_in_exec) = (None, true);
    }
}

/// `path` without the kernel's remark on a deleted file.
pub fn executable_path(path: &Path) -> Rc<str> {
    let path = path.to_string_lossy();
    path.strip_suffix(" (deleted)").unwrap_or(&path).into()
}
