//! Divides history's CPU time by labels and by steps of time.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::{Duration, SystemTime};

use super::View;
use super::coverage::Basis;
use super::explain::Explainer;
use crate::history::select::Selection;
use crate::model::{Filter, Grouping, Labels, Listing, Pid, Point, QueryError, Series, TimeRange, When};
use crate::time::{Monotonic, WallClock, nanos};

/// The most points of one answer, over all its series.
const MAX_POINTS: usize = 250_000;
/// A point while the answer is built and written.
const POINT_BYTES: usize = 250;
const MILLISECOND: u64 = 1_000_000;

impl View<'_> {
    /// CPU time over time, busiest series first.
    pub fn series(
        &self,
        filter: &Filter,
        when: When,
        grouping: &Grouping,
        thread_pid: Option<Pid>,
    ) -> Result<Listing<Series>, QueryError> {
        let (selection, span) = Selection::resolve(self.store, filter, when, thread_pid)?;
        let missing = self.coverage().missing(when, &span, Basis::Samples)?;
        let (clock, step) = (WallClock::now(), nanos(grouping.step).max(MILLISECOND));
        // Buckets begin on whole seconds, but the two clocks are read one after the other.
        let since_1970 = |time: Monotonic| {
            let since = clock.to_wall(time).duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
            (nanos(since) + 5 * MILLISECOND) / (10 * MILLISECOND) * (10 * MILLISECOND)
        };
        let mut sums: HashMap<Labels, BTreeMap<u64, u64>> = HashMap::new();
        let (mut points, room) = (0, self.store.budget.replies().available() / POINT_BYTES);
        for bucket in self.store.timeline.overlapping(&span) {
            let mut in_bucket: HashMap<Labels, u64> = HashMap::new();
            for (owner, entries) in
                bucket.aggregate.entries.by_owner().filter(|(owner, _)| selection.includes(owner))
            {
                let subject = owner.task.subject();
                let labels = grouping.by.iter().map(|name| (&**name, subject.value(name))).collect();
                let share = self.coverage().share_of(owner, &bucket.span, when, &span);
                // Each is rounded as in a profile, so that the two add up to the same.
                let parts = entries.map(|it| (it.weight as f64 * share).round() as u64);
                *in_bucket.entry(labels).or_default() += parts.sum::<u64>();
            }
            in_bucket.retain(|_, cpu| *cpu > 0);
            let [start, end] = match when {
                When::Exactly { .. } => [bucket.span.start.max(span.start), bucket.span.end.min(span.end)],
                _ => [bucket.span.start, bucket.span.end],
            };
            for (labels, cpu) in in_bucket {
                let steps = sums.entry(labels).or_default();
                for (start, part) in share(cpu, since_1970(start)..since_1970(end), step) {
                    points += usize::from(!steps.contains_key(&start));
                    if points > MAX_POINTS {
                        return Err(QueryError::Invalid(format!(
                            "the answer would have over {MAX_POINTS} points: choose a longer step, or fewer series"
                        )));
                    }
                    if points > room {
                        return Err(QueryError::no_memory());
                    }
                    *steps.entry(start).or_default() += part;
                }
            }
        }
        let instant = |nanos| SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos);
        let point = |(start, cpu): (u64, u64)| Point {
            range: TimeRange { from: instant(start), until: instant(start.saturating_add(step)) },
            cpu: Duration::from_nanos(cpu),
        };
        let mut rows: Vec<Series> = sums
            .into_iter()
            .map(|(labels, steps)| Series { labels, points: steps.into_iter().map(point).collect() })
            .collect();
        rows.sort_by_cached_key(|series| {
            (
                std::cmp::Reverse(series.points.iter().map(|it| it.cpu).sum::<Duration>()),
                series.labels.clone(),
            )
        });
        let explainer = Explainer { store: self.store, filter, selection: &selection, span: &span };
        let empty = rows.is_empty().then(|| explainer.why_no_time());
        Ok(self.listing(self.coverage().covered(when, &span), rows, missing, empty))
    }
}

/// The start of each step that `span` touches, with its part of `total`. The parts add up exactly.
fn share(total: u64, span: Range<u64>, step: u64) -> impl Iterator<Item = (u64, u64)> {
    let length = span.end.saturating_sub(span.start).max(1);
    let before = move |time: u64| {
        (u128::from(total) * u128::from(time.saturating_sub(span.start).min(length)) / u128::from(length))
            as u64
    };
    let starts = (span.start / step..(span.start + length).div_ceil(step)).map(move |index| index * step);
    starts.map(move |start| (start, before(start.saturating_add(step)) - before(start))).filter(|it| it.1 > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bucket_is_shared_by_overlap_and_nothing_is_lost() {
        assert_eq!(share(100, 10..20, 15).collect::<Vec<_>>(), [(0, 50), (15, 50)]);
        assert_eq!(share(100, 30..33, 1).collect::<Vec<_>>(), [(30, 33), (31, 33), (32, 34)]);
        assert_eq!(share(100, 30..31, u64::MAX).collect::<Vec<_>>(), [(0, 100)]);
    }
}
