//! Counts what the ring had no room for, and when. The daemon may not look until minutes later.

use core::intrinsics::{AtomicOrdering, atomic_xadd};
use profiler_common::Trigger;

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{HashMap, PerCpuArray};
use profiler_common::{LOSS_SLOT, LossCount, LossSlot, lost};

#[map]
static LOST: PerCpuArray<u64> = PerCpuArray::with_max_entries(lost::COUNT, 0);

/// The daemon removes the slots that it has read.
#[map]
static LOST_SAMPLES: HashMap<LossSlot, LossCount> = HashMap::with_max_entries(4096, 0);

/// Adds `count` to the counter at `index`, one of [`lost`].
#[inline(always)]
pub fn count(index: u32, count: u64) {
    if let Some(counter) = LOST.get_ptr_mut(index) {
        // SAFETY: the pointer is into this CPU's own value.
        unsafe { *counter += count };
    }
}

/// Counts `samples` of `trigger` as lost at `time`.
#[inline(never)]
pub fn count_samples(time: u64, trigger: Trigger, samples: u64) {
    let slot = LossSlot { index: time / LOSS_SLOT, trigger };
    // It fails if the slot is there already.
    let _ = LOST_SAMPLES.insert(slot, LossCount { samples: 0, time }, BPF_NOEXIST.into());
    let Some(total) = LOST_SAMPLES.get_ptr_mut(slot) else {
        crate::failures::losses_lack_a_time();
        return count(lost::UNDATED_SAMPLES, samples);
    };
    // SAFETY: the map is preallocated, so the value's memory outlives a concurrent removal.
    unsafe {
        (*total).time = time;
        atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(&raw mut (*total).samples, samples);
    }
    count(lost::SAMPLES, samples);
}
