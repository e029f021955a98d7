//! What takes a sample.

/// One set of perf events, one on each CPU. A sample goes to whoever listens to its trigger.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub enum Trigger {
    /// A CPU clock.
    Clock {
        /// The nanoseconds between its samples.
        period: u64,
    },
}

impl Trigger {
    /// The weight of one sample that stands for no others.
    pub fn unit_weight(self) -> u64 {
        match self {
            Self::Clock { period } => period.max(1),
        }
    }

    /// How many such samples one of `weight` stands for.
    pub fn samples_in(self, weight: u64) -> u64 {
        (weight / self.unit_weight()).max(1)
    }
}
