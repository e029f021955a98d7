//! Wakes the daemon for new code that it has to look at while the process lives.
//!
//! perf reports each mapping, but can only wake the daemon for all of them or for none.

use core::mem::zeroed;

use aya_ebpf::macros::{fexit, map, raw_tracepoint};
use aya_ebpf::maps::HashMap;
use aya_ebpf::programs::{FExitContext, RawTracePointContext};
use profiler_common::{FileKey, MAX_KNOWN_FILES, MappedCode, Patience, kind, register, system_call};

use crate::alarm::try_send;
use crate::maps::setting;
use crate::sample::user_register;
use crate::scope::includes_current;
use crate::task::{Task, now, read_kernel, read_typed};

const PROT_EXEC: u64 = 0x4;
const MAP_ANONYMOUS: u64 = 0x20;
const VM_EXEC: u64 = 0x4;
/// The kernel's `I_CTIME_QUERIED`, which `stat` sets in the nanoseconds.
const CTIME_QUERIED: u32 = 1 << 31;

/// The files that the daemon has open.
#[map]
static KNOWN_FILES: HashMap<FileKey, Patience> = HashMap::with_max_entries(MAX_KNOWN_FILES, 0);

/// Runs whenever a task of the host lets go of an mmap lock. perf has written its record by then.
#[raw_tracepoint(tracepoint = "mmap_lock_released")]
fn on_mmap_unlock(context: RawTracePointContext) -> u32 {
    let was_writing = context.arg::<u64>(1) & 0xff != 0;
    if !was_writing || user_register(register::CALL_ARGUMENTS[2]) & PROT_EXEC == 0 {
        return 0;
    }
    let call = user_register(register::SYSTEM_CALL);
    if call != system_call::MMAP && !system_call::MPROTECT.contains(&call) {
        return 0;
    }
    let Some(tid) = thread_in_scope() else { return 0 };
    let is_file =
        call == system_call::MMAP && user_register(register::CALL_ARGUMENTS[3]) & MAP_ANONYMOUS == 0;
    report(tid, if is_file { open_file(user_register(register::CALL_ARGUMENTS[4]) as u32) } else { 0 });
    0
}

/// The same for a kernel in which that tracepoint is slow. It runs for each `mmap`, `mprotect` and `brk` of the host.
#[fexit(function = "perf_event_mmap")]
fn on_mapping(context: FExitContext) -> u32 {
    let member = |offset| read_typed::<u64>(context.arg(0), offset);
    if member(setting!(offsets.vma_flags)) & VM_EXEC == 0 {
        return 0;
    }
    let file = member(setting!(offsets.vma_file));
    // Such as the vDSO.
    let is_kernels = file == 0 && member(setting!(offsets.vma_ops)) != 0;
    if !is_kernels && let Some(tid) = thread_in_scope() {
        report(tid, file);
    }
    0
}

#[inline(always)]
fn thread_in_scope() -> Option<u32> {
    Task::typed().ids().filter(|ids| includes_current(ids.pid)).map(|ids| ids.tid)
}

/// The `struct file` that the current process has as `descriptor`. If it has none, its call has failed.
#[inline(always)]
fn open_file(descriptor: u32) -> u64 {
    let files = read_kernel(Task::current().0, setting!(offsets.task_files));
    let table: u64 =
        read_kernel(read_kernel(files, setting!(offsets.files_fdt)), setting!(offsets.fdtable_fd));
    read_kernel(table.wrapping_add(8 * u64::from(descriptor)), 0)
}

/// Reports the program that the current thread, `tid`, has just loaded.
#[inline(always)]
pub fn report_program(tid: u32) {
    let memory = read_kernel(Task::current().0, setting!(offsets.task_mm));
    report(tid, read_kernel(memory, setting!(offsets.mm_exe_file)));
}

/// Reports code in the `struct file` at `file`, or with 0, in anonymous memory.
#[inline(never)]
fn report(tid: u32, file: u64) {
    // SAFETY: the record is made of integers.
    let mut record = MappedCode { kind: kind::MAPPED_CODE, tid, time: now(), file: unsafe { zeroed() } };
    // Generated code is read from the process, once a sample is in it.
    let mut patience = Patience::SHORTEST;
    if file != 0 {
        record.file = key_of(file);
        // SAFETY: the map is preallocated, so the value's memory outlives a concurrent removal.
        patience = unsafe { KNOWN_FILES.get(record.file) }.copied().unwrap_or(Patience::NONE);
    }
    // A full ring has woken the daemon already, and perf's record is enough to open the file.
    try_send(&record, patience);
}

#[inline(always)]
fn key_of(file: u64) -> FileKey {
    let inode = read_kernel::<u64>(file, setting!(offsets.file_inode));
    FileKey {
        dentry: read_kernel(file, setting!(offsets.file_dentry)),
        number: read_kernel(inode, setting!(offsets.inode_ino)),
        changed_seconds: read_kernel(inode, setting!(offsets.inode_ctime_sec)),
        changed_nanos: read_kernel::<u32>(inode, setting!(offsets.inode_ctime_nsec)) & !CTIME_QUERIED,
        generation: read_kernel(inode, setting!(offsets.inode_generation)),
    }
}
