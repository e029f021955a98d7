//! The uprobes on libjvm's calls of `pthread_create` and `pthread_setspecific`.
//!
//! Each sits on the function's stub or a branch to it, in libjvm, or else in the function itself, where the return
//! address is still where the call has left it.

use core::mem::zeroed;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_RB_AVAIL_DATA;
use aya_ebpf::helpers::bpf_ktime_get_ns;
use aya_ebpf::macros::uprobe;
use aya_ebpf::programs::ProbeContext;
use profiler_common::{
    Hooked, MAX_HITS_PER_SECOND, Meter, Patience, SampleFacts, Stored, hook, kind, register,
};

use crate::alarm::send;
use crate::arch::return_address_at_entry;
use crate::caller::{holds, is_from_library};
use crate::creation::Call;
use crate::maps::{CALLS, HOOKED, RING, setting};
use crate::sample;
use crate::scope::includes_current;
use crate::task::{Ids, Task};

/// A burst may exceed the rate at which a hook is removed, and still be reported in full.
const MAX_REPORTS_PER_SECOND: u64 = 2 * MAX_HITS_PER_SECOND;

/// Reads one of the registers that the probed instruction was about to run with.
#[inline(always)]
fn read_register(context: &ProbeContext, offset: usize) -> u64 {
    // SAFETY: a uprobe's context is a `struct pt_regs`.
    unsafe { context.as_ptr().byte_add(offset).cast::<u64>().read_volatile() }
}

#[uprobe]
fn on_pthread_create(context: ProbeContext) -> u32 {
    let Some((ids, hooked)) = hooked_process() else { return 0 };
    hooked.meters[hook::CREATE].hits += 1;
    let (ip, sp, routine) = (
        read_register(&context, register::IP),
        read_register(&context, register::SP),
        read_register(&context, register::ARGUMENTS[2]),
    );
    let return_address = return_address_at_entry(|offset| read_register(&context, offset));
    if !is_from_library(hooked, ip, return_address, holds(hooked, routine)) {
        // Whatever call came before this one has failed.
        let _ = CALLS.remove(ids.tid);
        return 0;
    }
    // SAFETY: the record is made of integers.
    let mut facts: SampleFacts = unsafe { zeroed() };
    Task::typed().describe(&mut facts.header, kind::CREATING, ids);
    let call = Call {
        time: facts.header.time,
        sp,
        return_address,
        routine,
        argument: read_register(&context, register::ARGUMENTS[3]),
        is_in_library: holds(hooked, ip).into(),
    };
    let _ = CALLS.insert(ids.tid, call, 0);
    // Beyond this the clocks' samples are thinned, and they matter more.
    let has_room = RING.query(BPF_RB_AVAIL_DATA.into()) < setting!(ring_bytes) / 2;
    if has_room && may_report(&mut hooked.meters[hook::CREATE]) {
        sample::take(core::ptr::null_mut(), &mut facts);
    }
    0
}

#[uprobe]
fn on_pthread_setspecific(context: ProbeContext) -> u32 {
    let Some((ids, hooked)) = hooked_process() else { return 0 };
    hooked.meters[hook::SET_SPECIFIC].hits += 1;
    // A `pthread_key_t` has 32 bits.
    let key = read_register(&context, register::ARGUMENTS[0]) & 0xffff_ffff;
    let return_address = return_address_at_entry(|offset| read_register(&context, offset));
    if !is_from_library(
        hooked,
        read_register(&context, register::IP),
        return_address,
        hooked.latest_key == key + 1,
    ) {
        return 0;
    }
    hooked.latest_key = key + 1;
    if may_report(&mut hooked.meters[hook::SET_SPECIFIC]) {
        // SAFETY: the record is made of integers.
        let mut stored: Stored = unsafe { zeroed() };
        Task::typed().describe(&mut stored.header, kind::STORED, ids);
        stored.key = key;
        stored.value = read_register(&context, register::ARGUMENTS[1]);
        send(&stored, Patience::SHORTEST);
    }
    0
}

/// The kernel runs a probe for whoever shares the memory of its process, as the child of `vfork` does,
/// and goes on after `execve`.
#[inline(always)]
fn hooked_process() -> Option<(Ids, &'static mut Hooked)> {
    let ids = Task::typed().ids().filter(|ids| includes_current(ids.pid))?;
    // SAFETY: the map is preallocated, so the value's memory outlives a concurrent removal. Other threads
    // write only counters in it.
    Some((ids, unsafe { &mut *HOOKED.get_ptr_mut(ids.pid)? }))
}

#[inline(never)]
fn may_report(meter: &mut Meter) -> bool {
    // SAFETY: the helper has no preconditions.
    let second = unsafe { bpf_ktime_get_ns() } / 1_000_000_000;
    if meter.second != second {
        meter.second = second;
        meter.reported = 0;
    }
    meter.reported += 1;
    meter.reported <= MAX_REPORTS_PER_SECOND
}
