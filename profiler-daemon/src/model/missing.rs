//! Time for which there is no data, which must never read as idle.

use std::collections::BTreeMap;
use std::time::Duration;

use super::TimeRange;

/// Why there is no data for some time.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Cause {
    /// The daemon had not started.
    BeforeStart,
    /// History has dropped it, for its age or for lack of memory.
    BeforeHistory,
    /// The host was suspended.
    NotRunning,
    /// Its samples were lost.
    Lost,
}

impl Cause {
    /// The words for it in every reply.
    pub fn reason(self) -> &'static str {
        match self {
            Self::BeforeStart => "before history (not running)",
            Self::BeforeHistory => "before history (dropped)",
            Self::NotRunning => "not running",
            Self::Lost => "lost",
        }
    }
}

/// A time that lacks some or all of its data.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Gap {
    /// The time.
    pub range: TimeRange,
    /// Why.
    pub cause: Cause,
    /// How much of it is missing. It is less than the range if only some samples were lost.
    pub missing: Duration,
}

/// The gaps in the time that was asked for, oldest first.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Missing(pub Vec<Gap>);

impl Missing {
    /// All the missing time.
    pub fn total(&self) -> Duration {
        self.0.iter().map(|gap| gap.missing).sum()
    }

    /// The missing time of each cause that has any.
    pub fn by_cause(&self) -> BTreeMap<Cause, Duration> {
        let mut sums = BTreeMap::new();
        self.0.iter().for_each(|gap| *sums.entry(gap.cause).or_default() += gap.missing);
        sums
    }

    /// The share of `range` that was lost, or in which the host was suspended.
    pub fn lost_share(&self, range: TimeRange) -> f64 {
        let later = &self.0[self.0.partition_point(|gap| gap.range.until <= range.from)..];
        let touching = later.iter().take_while(|gap| gap.range.from < range.until);
        let lost = touching.filter(|gap| matches!(gap.cause, Cause::Lost | Cause::NotRunning)).map(|gap| {
            let (from, until) = (gap.range.from.max(range.from), gap.range.until.min(range.until));
            let inside = TimeRange { from, until }.duration().div_duration_f64(gap.range.duration());
            gap.missing.as_secs_f64() * inside
        });
        lost.sum::<f64>() / range.duration().as_secs_f64().max(f64::MIN_POSITIVE)
    }
}
