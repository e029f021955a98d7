//! What crosses the kernel boundary for the threads of Go programs.

use crate::plain_data;

/// What is the same in every release of Go. The offsets begin `g` and `m`, and its assembly and linker know them.
pub mod fixed {
    /// Of `g.stack.lo`.
    pub const G_STACK_LOW: u64 = 0;
    /// Of `g.stack.hi`.
    pub const G_STACK_TOP: u64 = 8;
    /// Of `g.m`.
    pub const G_M: u64 = 48;
    /// Of `g.sched.sp`.
    pub const G_SAVED_SP: u64 = 56;
    /// Of `g.sched.pc`.
    pub const G_SAVED_PC: u64 = 64;
    /// Of `m.g0`.
    pub const M_G0: u64 = 0;

    /// Without the C library, the thread pointer points into the `m`, which is smaller than this.
    pub const M_BYTES: u64 = 4096;
    /// Such a thread's system stack is no larger.
    pub const OWN_SYSTEM_STACK_BYTES: u64 = 64 << 10;
    /// While a goroutine runs, the system stack holds less than this, unless C has called back into Go.
    pub const IDLE_SYSTEM_STACK_BYTES: u64 = 128;
}

plain_data! {
    /// The offsets in Go's runtime that differ between binaries.
    pub struct GoLayout {
        /// From the thread pointer to the word that points to the current `g`. It wraps around. Where a register has
        /// `g` too, the word is zero unless the program has C code.
        pub g_slot: u64,
        /// Of `m.curg`.
        pub m_goroutine: u32,
        /// Of `g.sched.lr`, or 0 if calls push their return address.
        pub g_saved_link: u32,
        /// Of `m.vdsoSP`.
        pub m_vdso_sp: u64,
    }
}
