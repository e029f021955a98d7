//! The table of threads' off-CPU times, which every switch and wake-up on the host looks into.
//!
//! A look-up in a hash map is several calls in the kernel, and one in an array is none. So a task's address
//! chooses a row of owners, and its position in that row chooses its entry.

use core::intrinsics::{AtomicOrdering, atomic_cxchg};

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use profiler_common::{TIMES_PER_ROW, TIMES_ROWS, ThreadTimes};

use crate::task::Task;

const FREE: u64 = 0;
/// The owner of an entry that is being filled in.
const RESERVED: u64 = 1;

/// The addresses of tasks. The daemon chooses its size.
#[map]
static TIMES_OWNERS: Array<[u64; TIMES_PER_ROW]> = Array::with_max_entries(1, 0);

/// The daemon chooses its size.
#[map]
static THREAD_TIMES: Array<ThreadTimes> = Array::with_max_entries(1, 0);

/// Spreads the bits of `value` over the upper half of the result.
#[inline(always)]
pub fn scatter(value: u64) -> u64 {
    value.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32
}

#[inline(always)]
fn row_of(task: Task) -> u32 {
    ((scatter(task.0) * u64::from(TIMES_ROWS)) >> 32) as u32
}

/// The index of the first entry in the row of `task` whose owner passes `test`, or one beyond the table. An
/// `Option` would leave a register unset, which the verifier does not let a program spill.
#[inline(always)]
fn find(task: Task, test: impl Fn(*mut u64) -> bool) -> u32 {
    let row = row_of(task);
    let Some(owners) = TIMES_OWNERS.get_ptr_mut(row) else { return u32::MAX };
    for place in 0..TIMES_PER_ROW {
        if test(owners.cast::<u64>().wrapping_add(place)) {
            return row * TIMES_PER_ROW as u32 + place as u32;
        }
    }
    u32::MAX
}

/// The index of the entry of `task`, or one beyond the table.
#[inline(always)]
pub fn index_of(task: Task) -> u32 {
    // SAFETY: the pointer is into a row.
    find(task, |owner| unsafe { owner.read_volatile() } == task.0)
}

#[inline(always)]
pub fn times_at(index: u32) -> Option<&'static mut ThreadTimes> {
    // SAFETY: an array's values last as long as the program.
    THREAD_TIMES.get_ptr_mut(index).map(|times| unsafe { &mut *times })
}

#[inline(always)]
pub fn times_of(task: Task) -> Option<&'static mut ThreadTimes> {
    times_at(index_of(task))
}

/// Gives `task` these times in place of any others, unless its row is full.
#[inline(always)]
pub fn insert(task: Task, times: &ThreadTimes) {
    remove(task);
    // SAFETY: the pointer is into a row.
    let index = find(task, |owner| unsafe { replace(owner, FREE, RESERVED) });
    if let Some(slot) = times_at(index) {
        *slot = *times;
        hand_over(index, RESERVED, task.0);
    }
}

/// Removes the entry of `task`. It has two if a snapshot met it at its birth.
#[inline(never)]
pub fn remove(task: Task) {
    for _ in 0..2 {
        let index = index_of(task);
        let Some(times) = times_at(index) else { return };
        // The daemon reads this to learn whether the thread still waits.
        times.since = 0;
        hand_over(index, task.0, FREE);
    }
}

#[inline(always)]
fn hand_over(index: u32, old: u64, new: u64) {
    if let Some(owners) = TIMES_OWNERS.get_ptr_mut(index / TIMES_PER_ROW as u32) {
        // SAFETY: the place is within the row.
        unsafe { replace(owners.cast::<u64>().add(index as usize % TIMES_PER_ROW), old, new) };
    }
}

/// Replaces `old` by `new` atomically. False if `owner` held something else.
///
/// # Safety
/// `owner` must point into a row.
#[inline(always)]
unsafe fn replace(owner: *mut u64, old: u64, new: u64) -> bool {
    const ORDER: AtomicOrdering = AtomicOrdering::SeqCst;
    // SAFETY: the caller's promise. `core` has no stable form of this for BPF.
    unsafe { atomic_cxchg::<u64, ORDER, ORDER>(owner, old, new) }.1
}
