//! The writing end of a [`profiler_common::Board`]: a stack of labels for each thread. It knows nothing of Kokkos.

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, fence};

use profiler_common::{BOARD_MAGIC, BUCKET_SHEETS, LENDER, OWNER_IS_BUSY, SHEET_TEXT_BYTES, first_sheet};

const BUCKETS: u64 = 32;
const SHEETS: usize = BUCKETS as usize * BUCKET_SHEETS;
/// Any more, and those that do not fit, are counted but not published.
const MAX_LABELS: usize = 64;

/// [`profiler_common::Board`], with the types that its writer needs.
#[repr(C)]
pub struct Board {
    magic: u64,
    lent: AtomicU64,
    buckets: u64,
    owners: &'static [AtomicU64; SHEETS],
    sheets: &'static [Sheet; SHEETS],
}

#[repr(C, align(64))]
struct Sheet {
    /// A [`profiler_common::Stamp`].
    stamp: AtomicU64,
    text: Owned<[u8; SHEET_TEXT_BYTES]>,
}

/// What only a sheet's owner needs to know about it.
#[repr(align(64))]
struct Nesting {
    depth: usize,
    /// How many of the labels are on the sheet.
    published: usize,
    /// One for each of those, outermost first.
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

/// A value that only the busy owner of its sheet touches.
#[repr(transparent)]
struct Owned<T>(UnsafeCell<T>);

// SAFETY: one thread at a time is a sheet's busy owner, and the owner's word orders their turns.
unsafe impl<T> Sync for Owned<T> {}

#[used]
#[unsafe(link_section = "profiler_labels")]
pub static BOARD: Board =
    Board { magic: BOARD_MAGIC, lent: AtomicU64::new(0), buckets: BUCKETS, owners: &OWNERS, sheets: &ALL };

static OWNERS: [AtomicU64; SHEETS] = [const { AtomicU64::new(0) }; SHEETS];
static ALL: [Sheet; SHEETS] =
    [const { Sheet { stamp: AtomicU64::new(0), text: Owned(UnsafeCell::new([0; SHEET_TEXT_BYTES])) } };
        SHEETS];
static NESTINGS: [Owned<Nesting>; SHEETS] = [const { Owned(UnsafeCell::new(Nesting::EMPTY)) }; SHEETS];

/// The address of the calling thread's control block, which the x86-64 ABI has point to itself.
pub fn thread_pointer() -> u64 {
    let pointer;
    // SAFETY: every thread that a C library has made has that word.
    unsafe {
        core::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, pure, nomem, preserves_flags))
    };
    pointer
}

/// The words of the sheets that `thread` may own, with their indices.
fn bucket(thread: u64) -> impl Iterator<Item = (usize, &'static AtomicU64)> + Clone {
    OWNERS.iter().enumerate().skip(first_sheet(thread, BUCKETS) as usize).take(BUCKET_SHEETS)
}

/// The sheet on which `thread` has labels.
fn busy_sheet(thread: u64) -> Option<usize> {
    bucket(thread).find(|(_, owner)| owner.load(Relaxed) == thread | OWNER_IS_BUSY).map(|(index, _)| index)
}

/// Takes a sheet, and lends it. A thread keeps an idle sheet until another needs it, so that between its own
/// labels it does not borrow those of others.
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
    BOARD.lent.fetch_add(LENDER + index as u64, Relaxed);
    Some(index)
}

impl Sheet {
    fn length(&self) -> usize {
        self.stamp.load(Relaxed) as u32 as usize
    }

    fn set_length(&self, length: usize) {
        let version = (self.stamp.load(Relaxed) >> 32).wrapping_add(1);
        self.stamp.store(version << 32 | length as u64, Release);
        // Text that has stopped counting may be overwritten only from now on.
        fence(Release);
    }
}

/// Adds the label `key` (with its `=`) and `value` to those of the calling thread, if that leaves `spare` bytes
/// on its sheet. Returns how many labels the thread now has, or None if no sheet is free.
pub fn push(key: &[u8], value: &[u8], spare: usize) -> Option<usize> {
    let thread = thread_pointer();
    let index = busy_sheet(thread).or_else(|| claim(thread))?;
    let sheet = ALL.get(index)?;
    // SAFETY: this thread is the sheet's busy owner.
    let (text, nesting) = unsafe { (&mut *sheet.text.0.get(), &mut *NESTINGS.get(index)?.0.get()) };
    let start = sheet.length();
    let end = start + key.len() + value.len() + 1;
    if end + spare <= SHEET_TEXT_BYTES
        && let Some(mark) = nesting.marks.get_mut(nesting.published)
        && let Some((zero, label)) = text.get_mut(start..end).and_then(<[u8]>::split_last_mut)
        && let Some((key_room, value_room)) = label.split_at_mut_checked(key.len())
    {
        *mark = Mark { depth: nesting.depth, length: start };
        nesting.published += 1;
        key_room.copy_from_slice(key);
        value_room.copy_from_slice(value);
        *zero = 0;
        sheet.set_length(end);
    }
    nesting.depth += 1;
    Some(nesting.depth)
}

/// Removes the calling thread's innermost label; or with `depth`, the one that [`push`] gave that for and all
/// within it.
pub fn pop(depth: Option<usize>) -> Option<()> {
    let thread = thread_pointer();
    let index = busy_sheet(thread)?;
    // SAFETY: this thread is the sheet's busy owner.
    let nesting = unsafe { &mut *NESTINGS.get(index)?.0.get() };
    let left = depth.unwrap_or(nesting.depth).checked_sub(1).filter(|&left| left < nesting.depth)?;
    nesting.depth = left;
    while let Some(&mark) = nesting.marks.get(nesting.published.wrapping_sub(1))
        && mark.depth >= left
    {
        nesting.published -= 1;
        ALL.get(index)?.set_length(mark.length);
    }
    if left == 0 {
        BOARD.lent.fetch_sub(LENDER + index as u64, Relaxed);
        OWNERS.get(index)?.store(thread, Release);
    }
    Some(())
}
