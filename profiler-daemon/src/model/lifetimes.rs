//! For how long any of the chosen processes lived. Comparisons divide by this, and not by the range, so that a release
//! which has run for a minute does not look cheaper than one which has run for ten.

use std::ops::Range;
use std::time::Duration;

use super::{Cause, Missing, TimeRange};
use crate::time::{Monotonic, WallClock};

/// For how long any chosen process lived, in the part of a profile's range that has data.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Lived {
    /// All the time, as is assumed of another profiler's file.
    #[default]
    Throughout,
    /// For so long.
    For(Duration),
    /// A filter has left processes out of a finished profile, which does not say when each lived.
    Unknown,
}

impl Lived {
    /// The time in a profile of `range`, if it is known.
    pub fn within(self, range: TimeRange) -> Option<Duration> {
        match self {
            Self::Throughout => Some(range.duration()),
            Self::For(time) => Some(time),
            Self::Unknown => None,
        }
    }
}

/// A union of spans.
#[derive(Default)]
pub struct Lifetimes {
    spans: Vec<Range<Monotonic>>,
    /// How many were left by the last joining.
    joined: usize,
}

impl Lifetimes {
    /// Adds one life.
    pub fn add(&mut self, span: Range<Monotonic>) {
        self.spans.extend(Some(span).filter(|span| !span.is_empty()));
        if self.spans.len() > 2 * self.joined + 1024 {
            self.join();
        }
    }

    fn join(&mut self) {
        self.spans.sort_unstable_by_key(|span| span.start);
        self.spans.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            kept.end = if touches { kept.end.max(next.end) } else { kept.end };
            touches
        });
        self.joined = self.spans.len();
    }

    /// The part of it that lies in `range` and is not `missing`.
    pub fn with_data(mut self, range: TimeRange, missing: &Missing, clock: WallClock) -> Duration {
        self.join();
        let within = |range: TimeRange| -> Duration {
            let (start, end) = (clock.to_monotonic(range.from), clock.to_monotonic(range.until));
            let later = &self.spans[self.spans.partition_point(|span| span.end <= start)..];
            later
                .iter()
                .take_while(|span| span.start < end)
                .map(|it| it.end.min(end) - it.start.max(start))
                .sum()
        };
        // In another scope, the processes that are listed were sampled.
        let gaps =
            missing.0.iter().filter(|gap| gap.cause != Cause::OtherScope && !gap.range.duration().is_zero());
        let lacking =
            gaps.map(|gap| within(gap.range).mul_f64(gap.missing.div_duration_f64(gap.range.duration())));
        within(range).saturating_sub(lacking.sum())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Gap;
    use crate::time::SECOND;

    #[test]
    fn overlapping_lives_count_once_and_only_where_there_is_data() {
        let span = |start: u64, end: u64| Monotonic(start * SECOND)..Monotonic(end * SECOND);
        let range = |start, end| TimeRange::of(span(start, end), WallClock::DATES);
        let gap = |range, cause, seconds| Gap { range, cause, missing: Duration::from_secs(seconds) };
        let mut lives = Lifetimes::default();
        [span(80, 200), span(0, 30), span(20, 40), span(22, 25)].into_iter().for_each(|life| lives.add(life));
        let missing =
            Missing(vec![gap(range(35, 60), Cause::NotRunning, 25), gap(range(90, 94), Cause::Lost, 2)]);
        assert_eq!(
            lives.with_data(range(10, 100), &missing, WallClock::DATES),
            Duration::from_secs(30 + 20 - 5 - 2)
        );
    }
}
