//! Time for which there is no data, which must never read as idle.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::TimeRange;
use crate::time::{Monotonic, WallClock};

/// Why there is no data for some time.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Cause {
    /// The daemon had not started.
    BeforeStart,
    /// History has dropped it, for its age or for lack of room.
    BeforeHistory,
    /// The daemon was stopped, or the host was suspended.
    NotRunning,
    /// Its samples were lost.
    Lost,
    /// Its file is corrupt or gone, or could not be written.
    Unreadable,
    /// History no longer has the threads or addresses that were asked about.
    DetailDropped,
    /// Only some processes were sampled, and not the same as now. What was sampled still counts.
    OtherScope,
}

impl Cause {
    /// Every cause.
    pub const ALL: [Self; 7] = [
        Self::BeforeStart,
        Self::BeforeHistory,
        Self::NotRunning,
        Self::Lost,
        Self::Unreadable,
        Self::DetailDropped,
        Self::OtherScope,
    ];

    /// The words for it in every reply.
    pub fn reason(self) -> &'static str {
        match self {
            Self::BeforeStart => "before history (not running)",
            Self::BeforeHistory => "before history (dropped)",
            Self::NotRunning => "not running",
            Self::Lost => "lost",
            Self::Unreadable => "unreadable",
            Self::DetailDropped => "detail dropped",
            Self::OtherScope => "other scope",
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

impl Gap {
    /// Less than this comes of reading two clocks one after the other.
    pub const SLACK: Duration = Duration::from_millis(2);

    /// The parts of `outages` that lie within `span`, oldest first. Where two overlap, the earlier counts.
    pub fn of_outages(
        outages: impl IntoIterator<Item = (Range<Monotonic>, Cause)>,
        span: &Range<Monotonic>,
        clock: WallClock,
    ) -> Vec<Self> {
        let mut outages = Vec::from_iter(outages);
        outages.sort_by_key(|(outage, cause)| (outage.start, *cause));
        let (mut joined, mut covered): (Vec<(Range<Monotonic>, Cause)>, _) = (Vec::new(), span.start);
        for (outage, cause) in outages {
            let part = outage.start.max(covered)..outage.end.min(span.end);
            covered = covered.max(part.end);
            match joined.last_mut() {
                _ if part.is_empty() => {}
                Some((last, its_cause)) if (last.end, *its_cause) == (part.start, cause) => {
                    last.end = part.end
                }
                _ => joined.push((part, cause)),
            }
        }
        let gap = |(part, cause): (Range<Monotonic>, _)| Self {
            missing: part.end - part.start,
            range: TimeRange::of(part, clock),
            cause,
        };
        joined.into_iter().map(gap).filter(|gap| gap.missing > Self::SLACK).collect()
    }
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

    /// The share of `range` that lacks its data although history covers it.
    pub fn lost_share(&self, range: TimeRange) -> f64 {
        let later = &self.0[self.0.partition_point(|gap| gap.range.until <= range.from)..];
        let touching = later.iter().take_while(|gap| gap.range.from < range.until);
        let lost = touching
            .filter(|gap| !matches!(gap.cause, Cause::BeforeStart | Cause::BeforeHistory | Cause::OtherScope))
            .map(|gap| {
                let (from, until) = (gap.range.from.max(range.from), gap.range.until.min(range.until));
                let inside = TimeRange { from, until }.duration().div_duration_f64(gap.range.duration());
                gap.missing.as_secs_f64() * inside
            });
        lost.sum::<f64>() / range.duration().as_secs_f64().max(f64::MIN_POSITIVE)
    }
}
