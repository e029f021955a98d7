//! Decides which tasks the profiler may look at.

use core::intrinsics::{AtomicOrdering, atomic_and, atomic_or};

use aya_ebpf::helpers::bpf_get_current_ancestor_cgroup_id;
use profiler_common::{member, scope};

use crate::maps::{SCOPE_CGROUPS, SCOPE_PIDS, setting};

const MAX_CGROUP_DEPTH: i32 = 32;

/// The entry of `pid` in the scope's list of processes: one of [`member`], or 0.
pub fn membership(pid: u32) -> u32 {
    if setting!(scope) & scope::PIDS == 0 {
        return 0;
    }
    let (word, shift) = member::place(pid);
    SCOPE_PIDS.get(word).map_or(0, |word| (word >> shift) as u32 & member::MASK)
}

/// Replaces the entry of `pid`, if the scope has a list of processes.
#[inline(never)]
pub fn set_membership(pid: u32, value: u32) {
    const ORDER: AtomicOrdering = AtomicOrdering::Relaxed;
    let (word, shift) = member::place(pid);
    if setting!(scope) & scope::PIDS != 0
        && let Some(word) = SCOPE_PIDS.get_ptr_mut(word)
    {
        // SAFETY: an array's values last as long as the program.
        unsafe {
            atomic_and::<u64, u64, ORDER>(word, !(u64::from(member::MASK & !value) << shift));
            atomic_or::<u64, u64, ORDER>(word, u64::from(value) << shift);
        }
    }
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
