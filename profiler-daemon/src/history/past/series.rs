//! Divides history's CPU time by labels and by steps of time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use hashbrown::HashMap;

use super::coverage::Tally;
use super::plan::{Needs, plan};
use super::question::{Opened, Question};
use super::reader::Reader;
use crate::model::{Grouping, Labels, Listing, Point, ProfileType, QueryError, Series, TimeRange, When};
use crate::time::{Monotonic, nanos};

/// The most points of one answer, over all its series.
const MAX_POINTS: usize = 250_000;
/// A point while the answer is built and written.
const POINT_BYTES: usize = 250;
const MILLISECOND: u64 = 1_000_000;

/// The series so far.
#[derive(Default)]
struct Sums {
    numbers: HashMap<Labels, usize>,
    /// For each series, the CPU time of the step that begins at each date.
    steps: Vec<BTreeMap<u64, u64>>,
    points: usize,
}

impl Sums {
    fn add(
        &mut self,
        reader: &Reader<'_>,
        question: &Question<'_>,
        opened: &Opened<'_>,
        grouping: &Grouping,
    ) -> Result<(), QueryError> {
        let (summary, mut of_owner) = (&opened.summary, vec![None; opened.summary.owners.len()]);
        let mut buckets: HashMap<(usize, u64), u64> = HashMap::new();
        for cell in &summary.cells {
            // It is rounded as in a profile, so that the two add up to the same.
            let cpu = (cell.weight as f64 * question.share_of(reader, opened, cell)).round() as u64;
            if cpu > 0 {
                let series = *of_owner[cell.owner as usize].get_or_insert_with(|| {
                    let (subject, next) =
                        (summary.owners[cell.owner as usize].task.subject(), self.numbers.len());
                    *self
                        .numbers
                        .entry(grouping.by.iter().map(|name| (&**name, subject.value(name))).collect())
                        .or_insert(next)
                });
                let sum = buckets.entry((series, cell.second)).or_default();
                *sum = sum.saturating_add(cpu);
            }
        }
        self.steps.resize_with(self.numbers.len(), BTreeMap::new);
        let (step, room) =
            (nanos(grouping.step).max(MILLISECOND), reader.past.budget.replies().available() / POINT_BYTES);
        // After a step of the clock, buckets begin only close to whole seconds.
        let rounded = |date: Monotonic| {
            date.0.saturating_add(5 * MILLISECOND) / (10 * MILLISECOND) * (10 * MILLISECOND)
        };
        for ((series, second), cpu) in buckets {
            let (mut bucket, steps) = (opened.bucket(second), &mut self.steps[series]);
            if let When::Exactly { .. } = question.when {
                bucket = bucket.start.max(question.span.start)..bucket.end.min(question.span.end);
            }
            for (start, part) in share(cpu, rounded(bucket.start)..rounded(bucket.end), step) {
                self.points += usize::from(!steps.contains_key(&start));
                if self.points > MAX_POINTS {
                    return Err(QueryError::Invalid(format!(
                        "the answer would have over {MAX_POINTS} points: choose a longer step, or fewer series"
                    )));
                } else if self.points > room {
                    return Err(QueryError::no_memory());
                }
                let sum = steps.entry(start).or_default();
                *sum = sum.saturating_add(part);
            }
        }
        Ok(())
    }
}

pub fn series(
    reader: &Reader<'_>,
    question: &Question<'_>,
    grouping: &Grouping,
) -> Result<Listing<Series>, QueryError> {
    let whole_overviews = matches!(question.when, When::Exactly { .. });
    let needs = Needs {
        processes: grouping.by.iter().any(|name| name == "pid"),
        whole_overviews,
        ..Needs::default()
    };
    let (places, mut tally, mut sums) =
        (plan(reader, question, needs, |_| 0, 0), Tally::new(reader, question), Sums::default());
    for opened in places.iter().filter_map(|&place| question.open(reader, place)) {
        tally.add(&opened);
        sums.add(reader, question, &opened, grouping)?;
    }
    let (instant, step) =
        (|nanos| SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos), nanos(grouping.step).max(MILLISECOND));
    let point = |(start, cpu): (u64, u64)| Point {
        range: TimeRange { from: instant(start), until: instant(start.saturating_add(step)) },
        cpu: Duration::from_nanos(cpu),
    };
    let series = |(labels, number): (Labels, usize)| Series {
        labels,
        points: std::mem::take(&mut sums.steps[number]).into_iter().map(point).collect(),
    };
    let mut rows: Vec<Series> = sums.numbers.into_iter().map(series).collect();
    rows.sort_by_cached_key(|series| {
        (std::cmp::Reverse(series.points.iter().map(|it| it.cpu).sum::<Duration>()), series.labels.clone())
    });
    tally.listing(rows, || {
        question.explain(reader, &places, |it| it.why_empty(ProfileType::CPU, &tally.counts))
    })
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
