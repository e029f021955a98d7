//! What the daemon and the off-CPU programs share. A wait is one stay off the CPU, blocked and then runnable.

use crate::{Header, Sample, plain_data};

/// A [`ThreadTimes::copy_chance`] of 100%.
pub const CERTAIN: u64 = 1 << 16;
/// A thread snapshot skips a wait of fewer nanoseconds, which would be over before its stack was read.
pub const MIN_SNAPSHOT_WAIT: u64 = 2_000_000;

/// The shape of the table of threads' times. With 16,384 threads, one row in a million is full.
pub const TIMES_ROWS: u32 = 4096;
/// See [`TIMES_ROWS`].
pub const TIMES_PER_ROW: usize = 16;

/// The values of [`TimesReading::ends`].
pub mod ends {
    /// Nothing ends: the thread stays in its state.
    pub const NOTHING: u64 = 0;
    /// The wait ends: the thread has got a CPU.
    pub const WAIT: u64 = 1;
    /// Its timing ends: the thread exits, or is no longer wanted.
    pub const TIMING: u64 = 2;
}

plain_data! {
    /// One thread's off-CPU times: a value of the `THREAD_TIMES` array. Moments are nanoseconds of
    /// `CLOCK_BOOTTIME`.
    pub struct ThreadTimes {
        /// When the thread began to be timed.
        pub began: u64,
        /// The time for which the thread has been blocked, without its present wait.
        pub blocked: u64,
        /// The time for which it has been runnable, without its present wait.
        pub runnable: u64,
        /// When its present wait began, which also identifies that wait. 0 while it runs.
        pub since: u64,
        /// When it became runnable in that wait. 0 while it is blocked.
        pub woke: u64,
        /// The chance that the wait's stack had of being copied at the switch, in parts of [`CERTAIN`].
        pub copy_chance: u64,
        /// The `since` of the latest wait of which the daemon was sent a stack.
        pub followed: u64,
        /// When it last left a CPU.
        pub left: u64,
        /// A moving mean of the time from one such switch to the next.
        pub mean_period: u64,
    }

    /// A reading of a thread's times, as of the header's time.
    pub struct TimesReading {
        /// The thread.
        pub header: Header,
        /// Its index in the `THREAD_TIMES` array.
        pub index: u64,
        /// One of [`ends`].
        pub ends: u64,
        /// Its times.
        pub times: ThreadTimes,
    }

    /// A thread that a snapshot has found waiting. BPF cannot read its memory, so the daemon does.
    pub struct WaitingThread {
        /// Its registers and kernel frames. No stack follows.
        pub sample: Sample,
        /// Its index in the `THREAD_TIMES` array.
        pub index: u64,
        /// When its wait began.
        pub since: u64,
        /// How much there is to read, from the sample's `stack_address` on.
        pub stack_bytes: u64,
    }
}
