//! What runs the sampling program.

use crate::plain_data;

/// How many counters can be open at once. A counter's `config2` is its slot among them.
pub const COUNTER_SLOTS: u32 = 4;

plain_data! {
    /// Names one set of perf events, and is their `config1`.
    #[derive(Eq, Hash, PartialEq)]
    pub struct Trigger {
        /// The nanoseconds between two samples: exactly for a clock, and on average at the least for a counter.
        /// So for both it is the time that the cost of one sample is set against.
        pub period: u32,
        /// perf's number for the software event. The CPU clock's is 0.
        pub counter: u32,
    }
}

impl Trigger {
    /// The clock of `period` nanoseconds, which is at most a second.
    #[inline(always)]
    pub const fn clock(period: u64) -> Self {
        Self { period: period as u32, counter: 0 }
    }

    /// Whether its samples weigh nanoseconds, and not events.
    #[inline(always)]
    pub const fn is_clock(self) -> bool {
        self.counter == 0
    }
}
