//! The C library's allocator, with a count for each thread.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};

thread_local! {
    /// What this thread has allocated, less what it has freed.
    static NET: Cell<isize> = const { Cell::new(0) };
    /// When `NET` passes this, the files of `FUSED` are wiped.
    static FUSE: Cell<isize> = const { Cell::new(isize::MAX) };
    static FUSED: Cell<[RawFd; 2]> = const { Cell::new([-1; 2]) };
}

/// The program's global allocator. Without it, [`heap_growth`] sees nothing and no fuse blows.
pub struct Allocator;

#[inline]
fn count(bytes: isize) {
    let net = NET.get().wrapping_add(bytes);
    NET.set(net);
    if net > FUSE.get() {
        blow_fuse();
    }
}

#[cold]
fn blow_fuse() {
    FUSE.set(isize::MAX);
    for file in FUSED.get() {
        // SAFETY: `with_fuse` borrows the descriptors for as long as the fuse is set. Nothing is allocated.
        unsafe { libc::fallocate(file, libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE, 0, 1 << 40) };
    }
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
        NET.set(NET.get().wrapping_sub(layout.size().cast_signed()));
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

/// Runs `parse`, which reads the memory files `inputs`. None if it took more than `limit` bytes of heap.
///
/// An allocation cannot be refused without ending the program. So at the limit the inputs are wiped, and
/// the parser, which finds nothing but zeros from then on, gives up by itself.
pub fn with_fuse<T>(limit: usize, inputs: [BorrowedFd<'_>; 2], parse: impl FnOnce() -> T) -> Option<T> {
    struct Disarm;
    impl Drop for Disarm {
        fn drop(&mut self) {
            FUSE.set(isize::MAX);
        }
    }
    let _disarm = Disarm;
    FUSED.set(inputs.map(|input| input.as_raw_fd()));
    FUSE.set(NET.get().saturating_add_unsigned(limit).min(isize::MAX - 1));
    Some(parse()).filter(|_| FUSE.get() != isize::MAX)
}

/// Has freed memory serve every thread, and go back to the kernel. Call it before there are threads.
pub fn configure_allocator() {
    #[cfg(target_env = "gnu")]
    for (setting, value) in [
        // glibc would give each thread an arena, and `malloc_trim` shrinks only the first.
        (libc::M_ARENA_MAX, 1),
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
