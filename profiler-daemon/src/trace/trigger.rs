//! What takes a sample.

use crate::model::Counter;
use crate::time::SECOND;

/// One set of perf events, one on each CPU. A sample goes to whoever listens to its trigger.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Trigger {
    /// A CPU clock.
    Clock {
        /// The nanoseconds between its samples.
        period: u64,
    },
    /// A counter of events.
    Counter {
        /// Which.
        counter: Counter,
        /// The least nanoseconds between its samples on one CPU, on average.
        period: u64,
    },
}

impl Trigger {
    /// The most samples that it takes in a second on one CPU, on average.
    pub fn hertz(self) -> u64 {
        let (Self::Clock { period } | Self::Counter { period, .. }) = self;
        SECOND / period.max(1)
    }

    /// Its counter, unless it is a clock.
    pub fn counter(self) -> Option<Counter> {
        if let Self::Counter { counter, .. } = self { Some(counter) } else { None }
    }

    /// The weight of one sample that stands for no others.
    pub fn unit_weight(self) -> u64 {
        match self {
            Self::Clock { period } => period.max(1),
            Self::Counter { .. } => 1,
        }
    }

    /// How many such samples one of `weight` stands for.
    pub fn samples_in(self, weight: u64) -> u64 {
        (weight / self.unit_weight()).max(1)
    }
}

impl From<profiler_common::Trigger> for Trigger {
    fn from(raw: profiler_common::Trigger) -> Self {
        let period = raw.period.into();
        if raw.is_clock() {
            Self::Clock { period }
        } else {
            Self::Counter { counter: Counter(raw.counter), period }
        }
    }
}

impl From<Trigger> for profiler_common::Trigger {
    fn from(trigger: Trigger) -> Self {
        match trigger {
            Trigger::Clock { period } => Self::clock(period),
            Trigger::Counter { counter, period } => Self { counter: counter.0, ..Self::clock(period) },
        }
    }
}
