//! Sends the labels that a process publishes, ahead of its sample.

use core::mem::zeroed;

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use profiler_common::{
    BUCKET_SLOTS, Header, LABEL_TABLE_MAGIC, LabelTable, LabelText, SLOT_TEXT_BYTES, SlotHeader, kind,
};

use crate::maps::RING;
use crate::sample::{copy_user, forget};
use crate::task::Task;

/// A launching thread that changes the fallback slot during a copy soon has to wait for the thread that is
/// held up here.
const TRIES: usize = 3;

/// The address of each process's [`LabelTable`], by pid.
#[map]
static LABEL_TABLES: LruHashMap<u32, u64> = LruHashMap::with_max_entries(1024, 0);

/// Sends the labels of the current thread, which `header` describes, if it has any.
#[inline(never)]
pub fn send(header: &Header, use_fallback: bool) {
    // SAFETY: the map is preallocated, so the value's memory outlives a concurrent removal.
    let Some(&address) = (unsafe { LABEL_TABLES.get(header.pid) }) else { return };
    let thread_pointer = Task::typed().thread_pointer();
    // SAFETY: both are made of integers.
    let (mut table, mut bucket): (LabelTable, [u64; BUCKET_SLOTS]) = unsafe { (zeroed(), zeroed()) };
    if !read(&mut table, address)
        || table.magic != LABEL_TABLE_MAGIC
        || !read(&mut bucket, table.bucket(thread_pointer))
    {
        return;
    }
    let mut slot = table.slot(thread_pointer, &bucket, use_fallback).unwrap_or(0);
    forget(&mut slot);
    if slot == 0 {
        return;
    }
    let Some(mut entry) = RING.reserve::<LabelText>(0) else { return };
    let record = entry.as_mut_ptr();
    let (mut before, mut after) =
        (SlotHeader { length: 0, version: 0 }, SlotHeader { length: 0, version: 0 });
    for _ in 0..TRIES {
        // A read that fails leaves zeros.
        read(&mut before, slot);
        let length = u64::from(before.length);
        if length == 0 || length > SLOT_TEXT_BYTES as u64 {
            break;
        }
        // SAFETY: each is a field of the reserved record.
        unsafe {
            let text = slot.wrapping_add(size_of::<SlotHeader>() as u64);
            if copy_user(&raw mut (*record).text, length, text) == 0
                && read(&mut after, slot)
                && after == before
            {
                ((*record).kind, (*record).tid, (*record).time) = (kind::LABELS, header.tid, header.time);
                (*record).length = length;
                return entry.submit(BPF_RB_NO_WAKEUP.into());
            }
        }
    }
    entry.discard(BPF_RB_NO_WAKEUP.into());
}

#[inline(always)]
fn read<T>(value: &mut T, address: u64) -> bool {
    copy_user(value, size_of::<T>() as u64, address) == 0
}

/// Forgets the label table of a process that has ended, or runs a new program.
pub fn remove(pid: u32) {
    let _ = LABEL_TABLES.remove(pid);
}
