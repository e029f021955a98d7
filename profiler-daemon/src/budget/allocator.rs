//! The C library's allocator, with a count for each thread.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local! {
    /// What this thread has allocated, less what it has freed. A process has one allocator, and it takes no
    /// arguments, so this cannot belong to a budget.
    static NET: Cell<isize> = const { Cell::new(0) };
}

/// The program's global allocator. Without it, [`heap_growth`] sees nothing.
pub struct Allocator;

#[inline]
fn count(bytes: isize) {
    NET.set(NET.get().wrapping_add(bytes));
}

// SAFETY: every call is passed on unchanged, and counting neither allocates nor unwinds.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size().cast_signed());
        // SAFETY: the caller's duties are the same.
        unsafe { System.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size().cast_signed());
        // SAFETY: the caller's duties are the same.
        unsafe { System.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-layout.size().cast_signed());
        // SAFETY: the caller's duties are the same.
        unsafe { System.dealloc(block, layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size.cast_signed() - layout.size().cast_signed());
        // SAFETY: the caller's duties are the same.
        unsafe { System.realloc(block, layout, size) }
    }
}

/// The result of `job`, and how much more this thread has allocated in it than freed.
pub fn heap_growth<T>(job: impl FnOnce() -> T) -> (T, isize) {
    let before = NET.get();
    (job(), NET.get().wrapping_sub(before))
}

/// Has freed memory serve every thread, and go back to the kernel. Call it before there are threads.
pub fn configure_allocator() {
    #[cfg(target_env = "gnu")]
    for (setting, value) in [
        // glibc would give each thread an arena, and `malloc_trim` shrinks only the first.
        (libc::M_ARENA_MAX, 1),
        // Small blocks that wait to be merged have left the CPU's caches by the time that they are.
        (libc::M_MXFAST, 0),
        // These would rise to 32 and 64 MiB, with the largest block that has been freed.
        (libc::M_MMAP_THRESHOLD, 512 << 10),
        (libc::M_TRIM_THRESHOLD, 4 << 20),
    ] {
        // SAFETY: it takes no pointers.
        unsafe { libc::mallopt(setting, value) };
    }
}

/// Gives the heap's free pages back to the kernel.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointers.
    unsafe {
        libc::malloc_trim(0);
    }
}
