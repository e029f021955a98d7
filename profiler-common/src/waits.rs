//! What the daemon and the programs that time waits share.

use crate::{Header, Sample, plain_data};

/// [`ThreadClock::odds`] of one in one.
pub const CERTAIN: u64 = 1 << 16;
/// A census passes over a wait of fewer nanoseconds, which would be over before its stack was read.
pub const YOUNGEST_READ: u64 = 2_000_000;

/// The shape of the table of clocks. With 16,384 threads, one row in a million is full.
pub const CLOCK_ROWS: u32 = 4096;
/// See [`CLOCK_ROWS`].
pub const CLOCKS_PER_ROW: usize = 16;

/// The values of [`Spent::ends`].
pub mod ends {
    /// The thread goes on as it is.
    pub const NOTHING: u64 = 0;
    /// It has got a CPU.
    pub const WAIT: u64 = 1;
    /// It exits, or is no longer wanted.
    pub const CLOCK: u64 = 2;
}

plain_data! {
    /// A value of the `CLOCKS` array. Times are nanoseconds of `CLOCK_BOOTTIME`.
    pub struct ThreadClock {
        /// When it was started.
        pub began: u64,
        /// The time for which the thread has been blocked, without its present wait.
        pub blocked: u64,
        /// The time for which it has been runnable, likewise.
        pub runnable: u64,
        /// When its present wait began, which also tells that from others. 0 while it runs.
        pub since: u64,
        /// When it became runnable in that wait. 0 while it is blocked.
        pub woke: u64,
        /// The chance that the wait's stack had of being copied at the switch, in parts of [`CERTAIN`].
        pub odds: u64,
        /// The `since` of the latest wait of which the daemon was sent a stack.
        pub followed: u64,
        /// When it last left a CPU.
        pub left: u64,
        /// A moving mean of the time from one such switch to the next.
        pub pace: u64,
    }

    /// A reading of a thread's clock, at the header's time.
    pub struct Spent {
        /// The thread.
        pub header: Header,
        /// The clock's index.
        pub task: u64,
        /// One of [`ends`].
        pub ends: u64,
        /// The clock.
        pub clock: ThreadClock,
    }

    /// A thread that a census has found waiting. Its memory is out of the program's reach.
    pub struct Asleep {
        /// All that the kernel holds of it. No stack follows.
        pub sample: Sample,
        /// The index of its clock.
        pub task: u64,
        /// When its wait began.
        pub since: u64,
        /// How much there is to read, from the sample's `stack_address` on.
        pub stack_bytes: u64,
    }
}
