//! The clock that samples and perf records are stamped with.

use std::fs;
use std::ops::{Add, Sub};
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

/// The nanoseconds by which this process's time namespace puts `CLOCK_BOOTTIME` ahead of the kernel's own.
static NAMESPACE_OFFSET: LazyLock<i64> = LazyLock::new(|| namespace_offset().unwrap_or(0));

/// Nanoseconds of `CLOCK_BOOTTIME`, outside any time namespace. History runs on it, so neither a step of the wall
/// clock nor a suspension can disorder or misdate it.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct Monotonic(pub u64);

impl Monotonic {
    /// Later than any real time.
    pub const NEVER: Self = Self(u64::MAX);

    /// The present.
    pub fn now() -> Self {
        Self::after_boot(since_boot())
    }

    /// The moment at which this process's `CLOCK_BOOTTIME` read `time`, as in `/proc`.
    pub fn after_boot(time: Duration) -> Self {
        Self(nanos(time).saturating_add_signed(-*NAMESPACE_OFFSET))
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
    /// For times that count from 1970. History puts the segments of all boots on this one line.
    pub const DATES: Self = Self { origin: SystemTime::UNIX_EPOCH };

    /// The relation in which `Monotonic(0)` is at `origin`.
    pub fn with_origin(origin: SystemTime) -> Self {
        Self { origin }
    }

    /// The nanoseconds from 1970 to `Monotonic(0)`.
    pub fn origin_nanos(self) -> u64 {
        Self::DATES.to_monotonic(self.origin).0
    }

    /// The present relation of the two clocks.
    pub fn now() -> Self {
        // In this order, since the first reading may have a file to read.
        let now = Monotonic::now();
        Self { origin: SystemTime::now() - Duration::from_nanos(now.0) }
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

/// The time since boot, as this process's time namespace has it. `/proc` gives start times on this clock.
pub fn since_boot() -> Duration {
    read_clock(ClockId::Boottime)
}

/// Nanoseconds that grow by the length of each suspension of the host, and otherwise stay.
pub fn suspended() -> i64 {
    // A delay between the two readings makes the difference too small.
    let difference = || nanos(since_boot()).wrapping_sub(nanos(read_clock(ClockId::Monotonic))).cast_signed();
    difference().max(difference())
}

fn namespace_offset() -> Option<i64> {
    /// The kernel's `PROC_TIME_INIT_INO`.
    const HOST: u64 = 0xefff_fffa;
    // The offsets are those of future children, and on older kernels `execve` does not enter their namespace.
    if fs::metadata("/proc/self/ns/time").ok()?.ino() == HOST {
        return None;
    }
    let offsets = fs::read_to_string("/proc/self/timens_offsets").ok()?;
    let (seconds, nanos) = offsets.split_once("boottime")?.1.trim().split_once(' ')?;
    seconds.parse::<i64>().ok()?.checked_mul(1_000_000_000)?.checked_add(nanos.trim().parse().ok()?)
}

/// The nanoseconds in a second.
pub const SECOND: u64 = 1_000_000_000;

/// `duration` in nanoseconds, or the most that fit.
pub fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

fn read_clock(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}
