//! The clock that samples and perf records are stamped with.

use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

/// Nanoseconds of `CLOCK_MONOTONIC`. History runs on it, so a step of the wall clock cannot disorder it.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Monotonic(pub u64);

impl Monotonic {
    /// Later than any real time.
    pub const NEVER: Self = Self(u64::MAX);

    /// The present.
    pub fn now() -> Self {
        Self(nanos(read_clock(ClockId::Monotonic)))
    }
}

impl Add<Duration> for Monotonic {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub<Duration> for Monotonic {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(duration)))
    }
}

impl Sub for Monotonic {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// Converts between [`Monotonic`] and wall-clock time, as the two stood at one moment.
#[derive(Clone, Copy, Debug)]
pub struct WallClock {
    /// The wall-clock time of `Monotonic(0)`.
    origin: SystemTime,
}

impl WallClock {
    /// The present relation of the two clocks.
    pub fn now() -> Self {
        Self { origin: SystemTime::now() - read_clock(ClockId::Monotonic) }
    }

    /// `time` on the wall clock.
    pub fn to_wall(self, time: Monotonic) -> SystemTime {
        self.origin + Duration::from_nanos(time.0)
    }

    /// `time` on the monotonic clock; zero if it is before that clock began.
    pub fn to_monotonic(self, time: SystemTime) -> Monotonic {
        Monotonic(nanos(time.duration_since(self.origin).unwrap_or_default()))
    }
}

/// The time since boot, suspension included. `/proc` gives start times on this clock.
pub fn since_boot() -> Duration {
    read_clock(ClockId::Boottime)
}

/// `duration` in nanoseconds, or the most that fit.
pub fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

fn read_clock(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}
