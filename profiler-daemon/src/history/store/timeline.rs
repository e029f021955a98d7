//! History's buckets: a second each at first, and wider as they age.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use super::aggregate::Aggregate;
use super::losses::LossCounts;
use crate::time::{Monotonic, WallClock, nanos};

const SECOND: Duration = Duration::from_secs(1);
/// From each age on, buckets are this wide. Each width is a multiple of the one before.
const COARSENING: [(Duration, Duration); 3] = [
    (Duration::from_mins(10), Duration::from_secs(10)),
    (Duration::from_hours(1), Duration::from_mins(1)),
    (Duration::from_hours(6), Duration::from_mins(10)),
];
/// The two clocks are read one after the other, so a whole second lands this close to a boundary.
const SLACK: Duration = Duration::from_millis(1);

/// The samples of one span of time.
pub struct Bucket {
    pub span: Range<Monotonic>,
    pub aggregate: Aggregate,
    /// The part of the aggregate that is from narrower buckets, and the time that those had lost.
    settled: (LossCounts, Duration),
}

impl Bucket {
    /// How much of its elapsed `length` its losses amount to, on a clock of `period`.
    pub fn lost_time(&self, length: Duration, period: u64) -> Duration {
        let (settled, lost) = self.settled;
        let rest = LossCounts {
            lost_samples: self.aggregate.lost - settled.lost_samples,
            sampled_weight: self.aggregate.weight - settled.sampled_weight,
        };
        (lost + rest.lost_time(length, period)).min(length)
    }

    /// Fixes its lost time, which must not grow with its width.
    fn settle(&mut self, period: u64) {
        let lost = self.lost_time(self.span.end - self.span.start, period);
        self.settled =
            (LossCounts { lost_samples: self.aggregate.lost, sampled_weight: self.aggregate.weight }, lost);
    }

    fn absorb(&mut self, mut next: Self, period: u64) {
        self.settle(period);
        next.settle(period);
        self.span.end = self.span.end.max(next.span.end);
        self.aggregate.absorb(next.aggregate);
        let counts = LossCounts { lost_samples: self.aggregate.lost, sampled_weight: self.aggregate.weight };
        self.settled = (counts, self.settled.1 + next.settled.1);
    }

    fn bytes(&self) -> usize {
        self.aggregate.bytes() + size_of::<Self>()
    }
}

/// The buckets, oldest first. A span without samples has none.
pub struct Timeline {
    buckets: VecDeque<Bucket>,
    /// Nothing is known from before this.
    pub start: Monotonic,
    /// The wall-clock time of `Monotonic(0)`, so that boundaries fall on round wall-clock times.
    origin: u64,
    /// The period of the clock whose samples it keeps.
    pub period: u64,
}

impl Timeline {
    pub fn new(start: Monotonic, period: u64) -> Self {
        let origin = WallClock::now().to_wall(Monotonic(0)).duration_since(SystemTime::UNIX_EPOCH);
        Self { buckets: VecDeque::new(), start, origin: nanos(origin.unwrap_or_default()), period }
    }

    fn span(&self, time: Monotonic, width: Duration) -> Range<Monotonic> {
        let into = Duration::from_nanos(time.0.wrapping_add(self.origin) % nanos(width));
        time - into..time + (width - into)
    }

    /// The aggregate for `time`. None if that is before the start.
    pub fn at(&mut self, time: Monotonic) -> Option<&mut Aggregate> {
        if time < self.start {
            return None;
        }
        let is_latest = self.buckets.back().is_some_and(|last| last.span.contains(&time));
        let index = if is_latest {
            self.buckets.len() - 1
        } else {
            self.buckets.partition_point(|it| it.span.end <= time)
        };
        if self.buckets.get(index).is_none_or(|bucket| bucket.span.start > time) {
            let (aggregate, settled) = (Aggregate::new(self.period), Default::default());
            self.buckets.insert(index, Bucket { span: self.span(time, SECOND), aggregate, settled });
        }
        Some(&mut self.buckets[index].aggregate)
    }

    /// The buckets that overlap `span`.
    pub fn overlapping(
        &self,
        span: &Range<Monotonic>,
    ) -> impl DoubleEndedIterator<Item = &Bucket> + Clone + use<'_> {
        let first = self.buckets.partition_point(|bucket| bucket.span.end <= span.start + SLACK);
        let end = self.buckets.partition_point(|bucket| bucket.span.start + SLACK < span.end);
        self.buckets.range(first..end.max(first))
    }

    pub fn aggregates(&self) -> impl Iterator<Item = &Aggregate> {
        self.buckets.iter().map(|bucket| &bucket.aggregate)
    }

    pub fn aggregates_mut(&mut self) -> impl Iterator<Item = &mut Aggregate> {
        self.buckets.iter_mut().map(|bucket| &mut bucket.aggregate)
    }

    /// Merges buckets as their age demands. With a `speedup` above 1, they age that many times as fast.
    pub fn coarsen(&mut self, now: Monotonic, speedup: u32) {
        let period = self.period;
        let mut merged: VecDeque<Bucket> = VecDeque::with_capacity(self.buckets.len());
        for mut bucket in std::mem::take(&mut self.buckets) {
            let wider = COARSENING
                .iter()
                .rev()
                .map(|&(age, width)| (age / speedup, self.span(bucket.span.start, width)));
            if let Some((_, span)) = wider.into_iter().find(|(age, span)| span.end + *age <= now) {
                bucket.settle(period);
                bucket.span = span.start..span.end.max(bucket.span.end);
            }
            match merged.back_mut() {
                Some(last) if last.span.end > bucket.span.start => last.absorb(bucket, period),
                _ => merged.push_back(bucket),
            }
        }
        merged.iter_mut().filter(|bucket| bucket.span.end <= now).for_each(|bucket| bucket.aggregate.merge());
        self.buckets = merged;
    }

    /// Drops the buckets that end by `time`.
    pub fn drop_until(&mut self, time: Monotonic) {
        self.buckets.drain(..self.buckets.partition_point(|bucket| bucket.span.end <= time));
        self.start = self.start.max(self.buckets.front().map_or(time, |first| first.span.start.min(time)));
    }

    /// The end of the oldest buckets that have `part` in `whole` of all entries, or else a sixteenth of them.
    /// None if only the newest is left.
    pub fn oldest_part(&self, part: usize, whole: usize) -> Option<Monotonic> {
        let share = (part as f64 / whole as f64).max(1.0 / 16.0);
        let mut wanted = self.bytes() as f64 * share;
        let older = self.buckets.range(..self.buckets.len().saturating_sub(1));
        let last = older.clone().find(|bucket| {
            wanted -= bucket.bytes() as f64;
            wanted <= 0.0
        });
        Some(last.or(older.last())?.span.end)
    }

    /// The memory that the buckets take, roughly.
    pub fn bytes(&self) -> usize {
        self.buckets.iter().map(Bucket::bytes).sum()
    }
}
