//! A thread, as its C library knows it.

/// Where a thread keeps the values of its pthread keys. Each architecture has its own way to `find` that.
#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(feature = "user", derive(bytemuck::Zeroable))]
pub struct Pthread {
    /// What it was found by.
    pub thread_pointer: u64,
    /// Its `pthread_t`.
    pub id: u64,
    /// The values of all keys under musl. Under glibc it is 0.
    pub musl_values: u64,
    /// The first block of values under glibc, which is in the control block itself.
    pub glibc_values: u64,
    /// The addresses of all such blocks.
    pub glibc_blocks: u64,
}
