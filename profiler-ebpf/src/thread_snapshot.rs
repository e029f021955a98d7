//! Takes a snapshot of every task when the daemon asks, since a thread that is blocked fires no event.

use core::ffi::c_void;
use core::mem::zeroed;

use aya_ebpf::bindings::task_struct;
use aya_ebpf::helpers::{bpf_probe_read_kernel, bpf_task_pt_regs, generated};
use aya_ebpf::macros::map;
use aya_ebpf::maps::HashMap;
use profiler_common::{
    CERTAIN, MAX_KERNEL_FRAMES, MIN_SNAPSHOT_WAIT, Patience, SampleFacts, WaitingThread, ends, flag, kind,
    register,
};

use crate::alarm::wake_flags;
use crate::maps::RING;
use crate::off_cpu::{has_room, report, start_timing};
use crate::sample::{copy_kernel, forget};
use crate::stack;
use crate::task::{Task, now};
use crate::thread_times::{self, index_of, times_at, times_of};

/// The daemon has this many nanoseconds to list a process that has been timed since its birth.
const GRACE: u64 = 1_000_000_000;

/// The processes whose threads are timed, by pid. The daemon chooses its size.
#[map]
static WATCHED: HashMap<u32, u32> = HashMap::with_max_entries(1, 0);

/// The kernel's `struct bpf_iter__task`.
#[repr(C)]
struct TaskIterContext {
    meta: *mut c_void,
    /// Null after the last.
    task: *mut task_struct,
}

/// Starts and stops the timing of threads, and sends those whose waits have no stack yet.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
fn snapshot(context: &TaskIterContext) -> u32 {
    visit(context.task, false);
    0
}

/// Does what `snapshot` does, and then sends each thread's times.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
fn full_snapshot(context: &TaskIterContext) -> u32 {
    visit(context.task, true);
    0
}

#[inline(always)]
fn visit(pointer: *mut task_struct, reads_times: bool) {
    if pointer.is_null() {
        return;
    }
    // The verifier allows little arithmetic on a typed pointer.
    let mut address = pointer as u64;
    forget(&mut address);
    let task = Task::at(address);
    if update_timing(task) {
        send_waiting_thread(pointer, task);
    }
    if reads_times {
        report(task, ends::NOTHING);
    }
}

/// Starts or stops timing `task`. True if it is in a wait whose stack should be read.
#[inline(never)]
fn update_timing(task: Task) -> bool {
    let is_watched = task.ids().is_some_and(|ids| WATCHED.get_ptr(ids.pid).is_some());
    let is_new = is_watched && times_of(task).is_none() && !task.is_exiting();
    if is_new {
        start_timing(task, false);
    }
    let Some(times) = times_of(task) else { return false };
    if is_new && task.is_exiting() {
        // Its exit may have come just too early to remove its entry.
        thread_times::remove(task);
        return false;
    }
    let now = now();
    if !is_watched {
        if now > times.began + GRACE {
            report(task, ends::TIMING);
            thread_times::remove(task);
        }
        return false;
    }
    if task.is_on_cpu() {
        // It got there while its entry was being made.
        if times.since == times.began {
            times.since = 0;
        }
        return false;
    }
    let is_runnable = task.is_runnable();
    // Its switch came before its entry did. At other times a runnable thread is just about to run.
    if times.since == 0 && (is_new || (!is_runnable && times.left == times.began)) {
        (times.woke, times.copy_chance) = (if is_runnable { times.began } else { 0 }, CERTAIN);
        times.since = times.began;
    }
    let since = times.since;
    let may_last = (is_new && !is_runnable) || now >= since + MIN_SNAPSHOT_WAIT;
    since != 0 && times.followed != since && may_last && has_room()
}

#[inline(never)]
fn send_waiting_thread(pointer: *mut task_struct, task: Task) {
    let Some(ids) = task.ids() else { return };
    let mut index = index_of(task);
    let Some(times) = times_at(index) else { return };
    forget(&mut index);
    // SAFETY: a read of an integer. It comes before all that the daemon will check against it.
    let since = unsafe { (&raw const times.since).read_volatile() };
    // SAFETY: the record is made of integers.
    let mut facts: SampleFacts = unsafe { zeroed() };
    task.describe(&mut facts.header, kind::WAITING_THREAD, ids);
    (facts.initial_sp, facts.thread_pointer) = (task.initial_sp(), task.thread_pointer());
    // SAFETY: the iterator holds a reference to the task.
    let mut registers = unsafe { bpf_task_pt_regs(pointer) } as u64;
    forget(&mut registers);
    let saved_sp = registers + register::SP as u64;
    // SAFETY: the helper checks the address.
    let sp = unsafe { bpf_probe_read_kernel(saved_sp as *const u64) }.unwrap_or(0);
    if facts.initial_sp == 0 || sp == 0 || task.is_in_execve() {
        facts.header.flags |= flag::KERNEL_ONLY;
    } else {
        stack::choose(&mut facts, sp);
    }
    let stack_bytes = core::mem::take(&mut facts.stack_bytes);

    let Some(mut entry) = RING.reserve::<WaitingThread>(0) else { return };
    let record = entry.as_mut_ptr();
    // SAFETY: the helpers check their sources, and each destination is a field of the reserved record.
    unsafe {
        let sample = &raw mut (*record).sample;
        copy_kernel(&raw mut (*sample).facts, &raw const facts as u64);
        copy_kernel(&raw mut (*sample).registers, registers);
        let frames = (&raw mut (*sample).kernel_frames).cast();
        let kernel_bytes = generated::bpf_get_task_stack(pointer, frames, MAX_KERNEL_FRAMES as u32 * 8, 0);
        (*sample).kernel_depth = kernel_bytes as u64 / 8;
        ((*record).index, (*record).since, (*record).stack_bytes) = (index.into(), since, stack_bytes);
    }
    times.followed = since;
    entry.submit(wake_flags(Patience::SHORTEST));
}
