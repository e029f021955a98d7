//! Sends the return addresses that return probes have taken off a thread's stack, ahead of its sample.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use profiler_common::{Header, MAX_PROBED_RETURNS, ProbedReturns, kind};

use crate::maps::{RING, setting};
use crate::task::{Task, read_kernel, read_typed};

/// Sends those of the current thread, which `header` describes, if it has any.
#[inline(never)]
pub fn send(header: &Header) {
    // Only a thread that has hit a uprobe has this.
    if setting!(offsets.task_utask) == 0
        || read_typed::<u64>(Task::typed().0, setting!(offsets.task_utask)) == 0
    {
        return;
    }
    let task = Task::current().0;
    let probed = read_kernel(task, setting!(offsets.task_utask));
    let mut instance: u64 = read_kernel(probed, setting!(offsets.uprobe_task_return_instances));
    if instance == 0 {
        return;
    }
    let area = read_kernel(read_kernel(task, setting!(offsets.task_mm)), setting!(offsets.mm_xol_area));
    let Some(mut entry) = RING.reserve::<ProbedReturns>(0) else { return };
    // SAFETY: the ring's memory is initialised, and the record is made of integers.
    let record = unsafe { &mut *entry.as_mut_ptr() };
    (record.kind, record.tid, record.time) = (kind::PROBED_RETURNS, header.tid, header.time);
    record.trampoline = read_kernel(area, setting!(offsets.xol_area_vaddr));
    // The verifier cannot tell that a loop ends if it compares pointers.
    for index in 0..MAX_PROBED_RETURNS {
        if instance == 0 {
            record.returns[index] = [0; 2];
            break;
        }
        record.returns[index][0] = read_kernel(instance, setting!(offsets.return_instance_stack));
        record.returns[index][1] = read_kernel(instance, setting!(offsets.return_instance_orig_ret_vaddr));
        instance = read_kernel(instance, setting!(offsets.return_instance_next));
    }
    entry.submit(BPF_RB_NO_WAKEUP.into());
}
