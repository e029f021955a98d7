//! What a thread does with its time, and what keeps it from running.

use std::ops::AddAssign;
use std::str::FromStr;
use std::time::Duration;

/// A thread is in exactly one of these at any time.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum ThreadState {
    /// On a CPU.
    Running,
    /// Waiting for a CPU, or for its cgroup's next share of one.
    Runnable,
    /// Waiting for anything else.
    Blocked,
}

impl ThreadState {
    /// Every state. Arrays with a value for each have this order.
    pub const ALL: [Self; 3] = [Self::Running, Self::Runnable, Self::Blocked];

    /// The label in which the samples of a profile with waits have it.
    pub const LABEL: &str = "state";

    /// Its name in parameters and labels.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Runnable => "runnable",
            Self::Blocked => "blocked",
        }
    }
}

impl FromStr for ThreadState {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|state| text.trim().eq_ignore_ascii_case(state.name()));
        found.ok_or_else(|| "expected running, runnable or blocked".to_owned())
    }
}

/// How much CPU limits have held cgroups back.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Throttled {
    /// For how long. The kernel adds up the CPUs, so it may exceed the time that has passed.
    pub time: Duration,
    /// In how many of the limits' periods.
    pub periods: u64,
}

impl AddAssign for Throttled {
    fn add_assign(&mut self, other: Self) {
        self.time = self.time.saturating_add(other.time);
        self.periods = self.periods.saturating_add(other.periods);
    }
}
