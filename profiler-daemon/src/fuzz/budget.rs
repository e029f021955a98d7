//! Fails an input that takes memory or time out of all proportion.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

const FREE_BYTES: usize = 16 << 20;
/// zlib inflates by up to 1032, and a growing vector has as much again in reserve.
const BYTES_PER_BYTE: usize = 2064;
/// Far above what any input needs in an unoptimised build. It is CPU time, which load does not stretch.
const LONGEST: Duration = Duration::from_secs(5);

thread_local! {
    /// The bytes that this thread has taken and not given back, and the most that they have been.
    static HELD: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(change: isize) {
    let (held, peak) = HELD.get();
    let held = held.saturating_add(change);
    HELD.set((held, peak.max(held)));
}

// SAFETY: every call goes to the system's allocator as it is, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size().cast_signed());
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-layout.size().cast_signed());
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

/// The result of `work`, and the most bytes that it has held.
pub fn peak_of<T>(work: impl FnOnce() -> T) -> (T, usize) {
    HELD.set((0, 0));
    (work(), HELD.get().1.cast_unsigned())
}

/// Does `work` on an input of `length` bytes.
pub fn within<T>(length: usize, work: impl FnOnce() -> T) -> T {
    let began = cpu_time();
    let (result, peak) = peak_of(work);
    let spent = cpu_time() - began;
    assert!(peak <= FREE_BYTES + BYTES_PER_BYTE * length, "{length} bytes of input took {peak} of memory");
    assert!(spent <= LONGEST, "{length} bytes of input took {spent:?}");
    result
}

#[test]
#[should_panic(expected = "of memory")]
fn memory_counts_even_if_it_is_given_back() {
    within(10, || drop(std::hint::black_box(Vec::<u8>::with_capacity(2 * FREE_BYTES))));
}
