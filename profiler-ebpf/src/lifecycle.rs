//! Follows the scope's threads and processes from fork to end.

use core::mem::zeroed;

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use profiler_common::{Exec, Exit, Fork, Header, Patience, flag, kind, member};

use crate::alarm::{self, patience_of, send};
use crate::maps::{CALLS, EXITING, Exiting, HOOKED, STACK_TOPS, THREAD_HINTS};
use crate::scope::{includes_current, membership, set_membership};
use crate::task::{Ids, Task};
use crate::{creation, exec, interpreters, label_table, mappings};

/// Runs in the parent, before the child first does.
#[raw_tracepoint(tracepoint = "sched_process_fork")]
fn on_fork(context: RawTracePointContext) -> u32 {
    let child = Task::at(context.arg(1));
    let Some(ids) = child.ids() else { return 0 };
    let parent = Task::current().ids().unwrap_or(Ids { pid: 0, tid: 0 });

    let inherited = match membership(parent.pid) {
        // The launcher's other threads start its own helpers, such as the DWARF worker.
        member::LAUNCHER if ids.pid == ids.tid && parent.pid == parent.tid => member::AFTER_EXEC,
        member::SAMPLED => member::SAMPLED,
        _ => 0,
    };
    if ids.pid == ids.tid {
        // Even to 0: the daemon may have listed an earlier owner of this pid just after it ended.
        set_membership(ids.pid, inherited);
    }
    if inherited != 0 || includes_current(parent.pid) {
        // SAFETY: the record is made of integers.
        let mut fork: Fork = unsafe { zeroed() };
        child.describe(&mut fork.header, kind::FORK, ids);
        fork.header.cgroups = Task::current().cgroups();
        fork.parent_pid = parent.pid;
        fork.parent_tid = parent.tid;
        fork.parent_start = Task::current().process_start();
        if ids.pid != ids.tid {
            creation::attribute(&mut fork, child);
        } else {
            interpreters::inherit(parent.pid, ids.pid);
            alarm::inherit(parent.pid, fork.parent_start, &fork.header);
        }
        fork.header.patience = patience_of(ids.pid, &fork.header);
        send(&fork, patience_for_thread(&fork.header));
    }
    0
}

/// Runs once the new program is loaded, before its first instruction.
#[raw_tracepoint(tracepoint = "sched_process_exec")]
fn on_exec(_: RawTracePointContext) -> u32 {
    let task = Task::current();
    let Some(ids) = task.ids() else { return 0 };
    if membership(ids.pid) == member::AFTER_EXEC {
        set_membership(ids.pid, member::SAMPLED);
    }
    if includes_current(ids.pid) {
        forget_thread(ids.tid);
        let _ = HOOKED.remove(ids.pid);
        interpreters::forget(ids.pid);
        label_table::remove(ids.pid);
        // SAFETY: the record is made of integers.
        let mut record: Exec = unsafe { zeroed() };
        task.describe(&mut record.header, kind::EXEC, ids);
        record.header.patience = patience_of(ids.pid, &record.header);
        mappings::report_program(ids.tid);
        exec::report(&mut record);
    }
    0
}

/// Runs in each thread that ends.
#[raw_tracepoint(tracepoint = "sched_process_exit")]
fn on_exit(_: RawTracePointContext) -> u32 {
    let task = Task::current();
    let Some(ids) = task.ids() else { return 0 };
    if membership(ids.pid) != member::AFTER_EXEC && !includes_current(ids.pid) {
        return 0;
    }
    // SAFETY: the record is made of integers.
    let mut exit: Exit = unsafe { zeroed() };
    task.describe(&mut exit.header, kind::EXIT, ids);
    exit.cpu_time = task.cpu_time();
    exit.header.patience = patience_of(ids.pid, &exit.header);

    let exiting = Exiting { pid: ids.pid, tid: ids.tid, process_start: exit.header.process_start };
    let _ = EXITING.insert(task.0, exiting, 0);
    forget_thread(ids.tid);
    if task.is_last_thread_exiting() {
        exit.header.flags |= flag::LAST_THREAD;
        set_membership(ids.pid, 0);
        let _ = HOOKED.remove(ids.pid);
        interpreters::forget(ids.pid);
        label_table::remove(ids.pid);
    }
    send(&exit, patience_for_thread(&exit.header));
    0
}

/// The scheduler's count is up to a tick behind at exit, which is most of a short process's life.
/// Here it is final.
#[raw_tracepoint(tracepoint = "sched_process_free")]
fn on_free(context: RawTracePointContext) -> u32 {
    let task = Task::at(context.arg(0));
    // SAFETY: the map is preallocated, so the value's memory outlives a concurrent removal.
    let Some(&exiting) = (unsafe { EXITING.get(task.0) }) else { return 0 };
    let _ = EXITING.remove(task.0);
    // SAFETY: the record is made of integers.
    let mut exit: Exit = unsafe { zeroed() };
    task.describe(&mut exit.header, kind::FREED, Ids { pid: exiting.pid, tid: exiting.tid });
    exit.header.process_start = exiting.process_start;
    exit.cpu_time = task.cpu_time();
    send(&exit, Patience::LONGEST);
    0
}

/// How long the start or the end of the thread that `header` describes may wait. A runtime can tell about a thread
/// only while it lives, and may be shutting down.
#[inline(always)]
fn patience_for_thread(header: &Header) -> Patience {
    if header.pid == header.tid {
        header.patience.max(Patience::SHORTEST)
    } else if header.patience < Patience::LONGEST {
        Patience::NONE
    } else {
        Patience::LONGEST
    }
}

/// Drops what is stored about a thread's memory.
fn forget_thread(tid: u32) {
    let _ = STACK_TOPS.remove(tid);
    let _ = THREAD_HINTS.remove(tid);
    let _ = CALLS.remove(tid);
}
