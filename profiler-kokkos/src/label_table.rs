//! The writing end of a [`profiler_common::LabelTable`]: a stack of labels for each thread. It knows nothing
//! of Kokkos.

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, fence};

use profiler_common::{
    BUCKET_SLOTS, FALLBACK_OFFER, LABEL_TABLE_MAGIC, OWNER_IS_BUSY, SLOT_TEXT_BYTES, first_slot,
};

const BUCKETS: u64 = 32;
const SLOT_COUNT: usize = BUCKETS as usize * BUCKET_SLOTS;
/// Labels beyond this many, and labels that do not fit, are counted but not published.
const MAX_LABELS: usize = 64;

/// [`profiler_common::LabelTable`], with the types that its writer needs.
#[repr(C)]
pub struct WritableTable {
    magic: u64,
    fallback: AtomicU64,
    buckets: u64,
    owners: &'static [AtomicU64; SLOT_COUNT],
    slots: &'static [Slot; SLOT_COUNT],
}

#[repr(C, align(64))]
struct Slot {
    /// A [`profiler_common::SlotHeader`].
    header: AtomicU64,
    text: Owned<[u8; SLOT_TEXT_BYTES]>,
}

/// What only a slot's owner needs to know about it.
#[repr(align(64))]
struct Nesting {
    depth: usize,
    /// How many of the labels are in the slot.
    published: usize,
    /// One for each published label, outermost first.
    marks: [Mark; MAX_LABELS],
}

/// The depth, and the length of the text, before a label was added.
#[derive(Clone, Copy)]
struct Mark {
    depth: usize,
    length: usize,
}

impl Nesting {
    const EMPTY: Self = Self { depth: 0, published: 0, marks: [Mark { depth: 0, length: 0 }; MAX_LABELS] };
}

/// A value that only the busy owner of its slot touches.
#[repr(transparent)]
struct Owned<T>(UnsafeCell<T>);

// SAFETY: one thread at a time is a slot's busy owner, and the owner's word orders their turns.
unsafe impl<T> Sync for Owned<T> {}

#[used]
#[unsafe(link_section = "profiler_labels")]
pub static TABLE: WritableTable = WritableTable {
    magic: LABEL_TABLE_MAGIC,
    fallback: AtomicU64::new(0),
    buckets: BUCKETS,
    owners: &OWNERS,
    slots: &SLOTS,
};

static OWNERS: [AtomicU64; SLOT_COUNT] = [const { AtomicU64::new(0) }; SLOT_COUNT];
static SLOTS: [Slot; SLOT_COUNT] =
    [const { Slot { header: AtomicU64::new(0), text: Owned(UnsafeCell::new([0; SLOT_TEXT_BYTES])) } };
        SLOT_COUNT];
static NESTINGS: [Owned<Nesting>; SLOT_COUNT] =
    [const { Owned(UnsafeCell::new(Nesting::EMPTY)) }; SLOT_COUNT];

/// The calling thread's pointer.
pub fn thread_pointer() -> u64 {
    let pointer;
    // SAFETY: the x86-64 ABI has every thread's control block begin with its own address.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        core::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, pure, nomem, preserves_flags))
    };
    // SAFETY: user code may read this register.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        core::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, pure, nomem, preserves_flags))
    };
    pointer
}

/// The owners' words of the slots that `thread` may own, with their indices.
fn bucket(thread: u64) -> impl Iterator<Item = (usize, &'static AtomicU64)> + Clone {
    OWNERS.iter().enumerate().skip(first_slot(thread, BUCKETS) as usize).take(BUCKET_SLOTS)
}

/// The slot in which `thread` has labels.
fn busy_slot(thread: u64) -> Option<usize> {
    bucket(thread).find(|(_, owner)| owner.load(Relaxed) == thread | OWNER_IS_BUSY).map(|(index, _)| index)
}

/// Takes a slot, and offers it as the fallback. A thread keeps an idle slot until another needs it, so that
/// between its own labels it does not get those of the fallback slot.
fn claim(thread: u64) -> Option<usize> {
    let take = |is_wanted: fn(u64, u64) -> bool| {
        bucket(thread).find(|(_, owner)| {
            let seen = owner.load(Relaxed);
            is_wanted(seen, thread)
                && owner.compare_exchange(seen, thread | OWNER_IS_BUSY, Acquire, Relaxed).is_ok()
        })
    };
    let (index, _) = take(|seen, thread| seen == thread)
        .or_else(|| take(|seen, _| seen == 0))
        .or_else(|| take(|seen, _| seen & OWNER_IS_BUSY == 0))?;
    TABLE.fallback.fetch_add(FALLBACK_OFFER + index as u64, Relaxed);
    Some(index)
}

impl Slot {
    fn length(&self) -> usize {
        self.header.load(Relaxed) as u32 as usize
    }

    fn set_length(&self, length: usize) {
        let version = (self.header.load(Relaxed) >> 32).wrapping_add(1);
        self.header.store(version << 32 | length as u64, Release);
        // Text beyond the new length may be overwritten only from now on.
        fence(Release);
    }
}

/// Adds the label `key` (with its `=`) and `value` to those of the calling thread, if that leaves `spare`
/// bytes in its slot. Returns how many labels the thread now has, or None if no slot is free.
pub fn push(key: &[u8], value: &[u8], spare: usize) -> Option<usize> {
    let thread = thread_pointer();
    let index = busy_slot(thread).or_else(|| claim(thread))?;
    let slot = SLOTS.get(index)?;
    // SAFETY: this thread is the slot's busy owner.
    let (text, nesting) = unsafe { (&mut *slot.text.0.get(), &mut *NESTINGS.get(index)?.0.get()) };
    let start = slot.length();
    let end = start + key.len() + value.len() + 1;
    if end + spare <= SLOT_TEXT_BYTES
        && let Some(mark) = nesting.marks.get_mut(nesting.published)
        && let Some((zero, label)) = text.get_mut(start..end).and_then(<[u8]>::split_last_mut)
        && let Some((key_room, value_room)) = label.split_at_mut_checked(key.len())
    {
        *mark = Mark { depth: nesting.depth, length: start };
        nesting.published += 1;
        key_room.copy_from_slice(key);
        value_room.copy_from_slice(value);
        *zero = 0;
        slot.set_length(end);
    }
    nesting.depth += 1;
    Some(nesting.depth)
}

/// Removes the calling thread's innermost label; or with `depth`, the one that [`push`] gave that for and all
/// within it.
pub fn pop(depth: Option<usize>) -> Option<()> {
    let thread = thread_pointer();
    let index = busy_slot(thread)?;
    // SAFETY: this thread is the slot's busy owner.
    let nesting = unsafe { &mut *NESTINGS.get(index)?.0.get() };
    let left = depth.unwrap_or(nesting.depth).checked_sub(1).filter(|&left| left < nesting.depth)?;
    nesting.depth = left;
    while let Some(&mark) = nesting.marks.get(nesting.published.wrapping_sub(1))
        && mark.depth >= left
    {
        nesting.published -= 1;
        SLOTS.get(index)?.set_length(mark.length);
    }
    if left == 0 {
        TABLE.fallback.fetch_sub(FALLBACK_OFFER + index as u64, Relaxed);
        OWNERS.get(index)?.store(thread, Release);
    }
    Some(())
}
