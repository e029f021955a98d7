//! Wakes the daemon for the records that cannot wait for its timer.

use core::intrinsics::{AtomicOrdering, atomic_or};

use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, LruHashMap};
use profiler_common::{AlarmState, Header, Patience, ProcessPatience, lost};

use crate::losses;
use crate::maps::RING;

/// So much in the ring is worth waking the daemon for.
const WAKE_AT_BYTES: u64 = 1 << 20;

#[map]
static ALARM: Array<AlarmState> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// Entries outlive their processes, whose last samples come after their exits.
#[map]
static PATIENCES: LruHashMap<u32, ProcessPatience> = LruHashMap::with_max_entries(4096, 0);

/// The patience of process `pid`, if that is still as `header` describes it.
#[inline(never)]
pub fn patience_of(pid: u32, header: &Header) -> Patience {
    // SAFETY: the map is preallocated, so the value's memory outlives a concurrent removal.
    match unsafe { PATIENCES.get(pid) } {
        Some(it) if (it.process_start ^ header.process_start) | (it.cgroups ^ header.cgroups) == 0 => {
            it.patience
        }
        _ => Patience::NONE,
    }
}

/// Gives the new process of `child` the patience of its `parent`, which began at `parent_start`.
#[inline(never)]
pub fn inherit(parent: u32, parent_start: u64, child: &Header) {
    // SAFETY: as in `patience_of`.
    if let Some(&it) = unsafe { PATIENCES.get(parent) }
        && it.process_start == parent_start
    {
        let _ = PATIENCES.insert(child.pid, ProcessPatience { process_start: child.process_start, ..it }, 0);
    }
}

/// The flags to submit a record with. A wake-up costs the sampled thread another interrupt.
#[inline(never)]
pub fn wake_flags(patience: Patience) -> u64 {
    let Some(alarm) = ALARM.get_ptr_mut(0) else { return BPF_RB_NO_WAKEUP.into() };
    let steps = u64::from(patience.0 & Patience::LONGEST.0);
    let is_roomy = RING.query(BPF_RB_AVAIL_DATA.into()) < WAKE_AT_BYTES;
    // SAFETY: an array's values last as long as the program.
    unsafe {
        // The daemon writes `wake_below` and then reads `pending`, so one side sees the other.
        if (&raw const (*alarm).pending).read_volatile() >> steps & 1 == 0 {
            atomic_or::<u64, u64, { AtomicOrdering::Relaxed }>(&raw mut (*alarm).pending, 1 << steps);
        }
        if steps * u64::from(is_roomy) >= (&raw const (*alarm).wake_below).read_volatile() {
            return BPF_RB_NO_WAKEUP.into();
        }
        (&raw mut (*alarm).wake_below).write_volatile(0);
    }
    BPF_RB_FORCE_WAKEUP.into()
}

/// Copies `record` to the ring. False if there is no room.
#[inline(always)]
pub fn try_send<T: Copy + 'static>(record: &T, patience: Patience) -> bool {
    // The daemon sees a reserved record, so it cannot fall asleep between the choice of the flags and their use.
    let Some(mut entry) = RING.reserve::<T>(0) else { return false };
    entry.write(*record);
    entry.submit(wake_flags(patience));
    true
}

/// Copies `record` to the ring, or counts its loss.
pub fn send<T: Copy + 'static>(record: &T, patience: Patience) {
    if !try_send(record, patience) {
        losses::count(lost::EVENTS, 1);
    }
}
