//! Samples the softirqs that a CPU runs while it has no task.
//!
//! The clocks themselves leave the idle task out. The kernel counts an event's samples from one tick to the next,
//! and an idle CPU has no ticks, so a clock that took samples there would be throttled when work arrived.

use core::ffi::c_void;
use profiler_common::Trigger;

use aya_ebpf::helpers::generated;
use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;
use profiler_common::{Comm, MAX_KERNEL_FRAMES, Patience, Sample, flag, kind};

use crate::alarm::wake_flags;
use crate::clock::is_wanted;
use crate::losses;
use crate::maps::{RING, setting};
use crate::task::now;

/// The name of process 0, which they are charged to.
const NAME: Comm = *b"[interrupts]\0\0\0\0";

/// Most stacks are of plain idleness, and must take no room in the ring. What is not set here stays zero.
#[map]
static IDLE_SAMPLE: PerCpuArray<Sample> = PerCpuArray::with_max_entries(1, 0);

/// Sends a sample if the timer of the clock with `period` has interrupted a softirq of the idle task.
#[inline(never)]
pub fn sample(context: *mut c_void, period: u64) {
    let (softirq, softirq_bytes) = (setting!(softirq_address), u64::from(setting!(softirq_bytes)));
    let Some(sample) = IDLE_SAMPLE.get_ptr_mut(0).filter(|_| softirq_bytes != 0) else { return };
    // SAFETY: the pointer is into this CPU's own value.
    let sample = unsafe { &mut *sample };
    let header = &mut sample.facts.header;
    (header.comm, header.thread_name) = (NAME, NAME);
    if !is_wanted(Trigger::clock(period), header) {
        return;
    }
    let frames = sample.kernel_frames.as_mut_ptr().cast();
    // SAFETY: the length is the array's. The helper fills what it does not use with zeros.
    let bytes = unsafe { generated::bpf_get_stack(context, frames, MAX_KERNEL_FRAMES as u32 * 8, 0) };
    if !sample.kernel_frames.iter().any(|address| address.wrapping_sub(softirq) < softirq_bytes) {
        return;
    }
    let time = now();
    (header.kind, header.flags, header.time) = (kind::SAMPLE, flag::KERNEL_ONLY | flag::KERNEL_THREAD, time);
    (sample.facts.trigger, sample.facts.weight, sample.kernel_depth) =
        (Trigger::clock(period), period, bytes as u64 / 8);
    if RING.output::<Sample>(&*sample, wake_flags(Patience::LONGEST)).is_err() {
        losses::count_samples(time, Trigger::clock(period), 1);
    }
}
