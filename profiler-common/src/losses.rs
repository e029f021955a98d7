//! How the BPF programs count what they could not send.

use crate::{Trigger, plain_data};

/// Lost samples are dated to within this many nanoseconds.
pub const LOSS_SLOT: u64 = 100_000_000;

/// The indices of the per-CPU counters of what did not fit in the ring.
pub mod lost {
    /// Samples that are also counted in their [`LossSlot`](super::LossSlot).
    pub const SAMPLES: u32 = 0;
    /// Samples whose slot found no room either.
    pub const UNDATED_SAMPLES: u32 = 1;
    /// All other records.
    pub const EVENTS: u32 = 2;
    /// How many counters there are.
    pub const COUNT: u32 = 3;
}

plain_data! {
    /// A key of the `LOST_SAMPLES` map.
    pub struct LossSlot {
        /// The time, in units of [`LOSS_SLOT`].
        pub index: u64,
        /// The clock or counter.
        pub trigger: Trigger,
    }

    /// A value of the `LOST_SAMPLES` map.
    pub struct LossCount {
        /// How many samples found the ring full.
        pub samples: u64,
        /// When the latest did.
        pub time: u64,
    }

    /// Periods of a clock for which the kernel did not run its program.
    pub struct Skipped {
        /// [`kind::SKIPPED`](crate::kind::SKIPPED), where a [`Header`](crate::Header) has its kind.
        pub kind: u32,
        /// How many.
        pub samples: u32,
        /// When.
        pub time: u64,
        /// The period of the clock.
        pub period: u64,
    }
}
