//! Decides which tasks the profiler may look at.

use aya_ebpf::helpers::bpf_get_current_ancestor_cgroup_id;
use profiler_common::{member, scope};

use crate::maps::{SCOPE_CGROUPS, SCOPE_PIDS, setting};

const MAX_CGROUP_DEPTH: i32 = 32;

/// The entry of `pid` in the scope's list of processes: one of [`member`], or 0.
pub fn membership(pid: u32) -> u32 {
    if setting!(scope) & scope::PIDS == 0 {
        return 0;
    }
    // SAFETY: the map is preallocated, so the value's memory outlives a concurrent removal.
    unsafe { SCOPE_PIDS.get(pid) }.copied().unwrap_or(0)
}

/// Whether the current task, which belongs to process `pid`, is in the scope.
#[inline(never)]
pub fn includes_current(pid: u32) -> bool {
    let scope = setting!(scope);
    scope == 0 || membership(pid) == member::SAMPLED || (scope & scope::CGROUPS != 0 && current_in_cgroups())
}

fn current_in_cgroups() -> bool {
    for level in 0..MAX_CGROUP_DEPTH {
        // SAFETY: the helper has no preconditions.
        let id = unsafe { bpf_get_current_ancestor_cgroup_id(level) };
        if id == 0 {
            break;
        }
        if SCOPE_CGROUPS.get_ptr(id).is_some() {
            return true;
        }
    }
    false
}
