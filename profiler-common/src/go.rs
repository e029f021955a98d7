//! What crosses the kernel boundary for the threads of Go programs.

use crate::plain_data;

/// What each word of [`SampleFacts::peeked`](crate::SampleFacts::peeked) is in a sample that has
/// [`flag::GO`](crate::flag::GO). A word that is not known is zero.
pub mod go_word {
    /// The stack pointer at which the thread's goroutine last left its stack.
    pub const GOROUTINE_SP: usize = 0;
    /// Where that goroutine will go on.
    pub const GOROUTINE_PC: usize = 1;
    /// The stack pointer at which the thread last left its system stack.
    pub const SYSTEM_SP: usize = 2;
}

plain_data! {
    /// The offsets in Go's runtime that differ between binaries.
    pub struct GoLayout {
        /// From the thread pointer to the word that points to the current `g`. It wraps around.
        pub g_slot: u64,
        /// Of `m.curg`.
        pub m_goroutine: u64,
        /// Of `m.vdsoSP`.
        pub m_vdso_sp: u64,
    }
}
