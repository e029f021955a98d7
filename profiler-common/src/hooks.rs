//! What the daemon and the thread hooks share about a process.

use crate::plain_data;

/// A hook that keeps firing more often than this in a second costs its process too much, and is removed.
pub const MAX_HITS_PER_SECOND: u64 = 5_000;

/// A probe in a hooked function is less than this far from its start.
pub const MAX_PROLOGUE_BYTES: u64 = 64;

/// The indices of [`Hooked::meters`].
pub mod hook {
    /// The hook on `pthread_create`.
    pub const CREATE: usize = 0;
    /// The hook on `pthread_setspecific`.
    pub const SET_SPECIFIC: usize = 1;
    /// How many hooks there are.
    pub const COUNT: usize = 2;
}

plain_data! {
    /// A value of the `HOOKED` map, whose keys are pids. The hooks ignore a process that has none.
    pub struct Hooked {
        /// The first address of libjvm's code.
        pub code_start: u64,
        /// The length of that code.
        pub code_bytes: u64,
        /// One more than the key that libjvm last gave `pthread_setspecific`, or 0.
        pub latest_key: u64,
        /// One for each of [`hook`].
        pub meters: [Meter; hook::COUNT],
    }

    /// Counts what one hook does in one process. Threads that collide may lose a count.
    pub struct Meter {
        /// All calls, whoever made them: each costs the process a trap.
        pub hits: u64,
        /// The second of `CLOCK_MONOTONIC` that `reported` is about.
        pub second: u64,
        /// The calls that went to the ring in that second.
        pub reported: u64,
    }
}
