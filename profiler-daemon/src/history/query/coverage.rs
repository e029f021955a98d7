//! Works out which part of the time that was asked for has no data.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use crate::history::select::overlap;
use crate::history::store::Store;
use crate::model::{Cause, Gap, Missing, QueryError, TimeRange, When};
use crate::time::{Monotonic, WallClock};
use crate::trace::Owner;
use crate::units::format_instant;

/// Less than this comes of reading two clocks one after the other.
const SLACK: Duration = Duration::from_millis(2);

/// What an answer rests on.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Basis {
    /// Samples of the clock.
    Samples,
    /// Records of threads, which are whole from this time on.
    Records(Monotonic),
}

/// Which times a store has data for.
pub struct Coverage<'a> {
    pub store: &'a Store,
}

impl Coverage<'_> {
    /// The gaps in `when`, which resolves to `span`. It is an error if there is nothing else.
    pub fn missing(&self, when: When, span: &Range<Monotonic>, basis: Basis) -> Result<Missing, QueryError> {
        let clock = WallClock::now();
        let start = match basis {
            Basis::Samples => self.store.timeline.start,
            Basis::Records(start) => start.max(self.store.timeline.start),
        };
        let kept =
            TimeRange { from: clock.to_wall(start), until: clock.to_wall(self.store.reached.max(start)) };
        // The monotonic clock has no instants before the boot.
        let (from, until) = match when.bounds() {
            Some((from, until)) => (from.unwrap_or(kept.from), until.unwrap_or(kept.until)),
            None => (clock.to_wall(span.end) - When::RECENT, clock.to_wall(span.end)),
        };
        let asked = TimeRange { from: from.min(until), until: until.max(from) };

        let mut gaps = Vec::new();
        let began = clock.to_wall(self.store.began);
        push_gap(&mut gaps, asked.from..began.min(asked.until), Cause::BeforeStart);
        push_gap(&mut gaps, asked.from.max(began)..kept.from.min(asked.until), Cause::BeforeHistory);
        let known = span.start.max(start)..span.end.min(self.store.reached);
        gaps.extend(self.outages(&known));
        if basis == Basis::Samples {
            gaps.extend(self.losses(&known, clock));
        }
        gaps.sort_by_key(|gap| gap.range.from);
        let missing = Missing(gaps);

        let past = TimeRange { until: asked.until.min(kept.until), ..asked }.duration();
        let is_outside = until < kept.from || from > kept.until + SLACK;
        if is_outside || (!missing.0.is_empty() && missing.total() + SLACK >= past) {
            return Err(refusal(missing, asked, kept));
        }
        Ok(missing)
    }

    /// The times within `span` in which nothing could be sampled.
    pub fn outages(&self, span: &Range<Monotonic>) -> Vec<Gap> {
        let (clock, mut gaps) = (WallClock::now(), Vec::new());
        for (outage, cause) in &self.store.gaps {
            let [from, until] = [outage.start.max(span.start), outage.end.min(span.end)];
            push_gap(&mut gaps, clock.to_wall(from)..clock.to_wall(until), *cause);
        }
        gaps
    }

    fn losses(&self, span: &Range<Monotonic>, clock: WallClock) -> impl Iterator<Item = Gap> {
        self.store.timeline.overlapping(span).filter(|bucket| bucket.aggregate.lost > 0).filter_map(
            move |bucket| {
                let whole = self.elapsed_part(&bucket.span);
                let lost = bucket.lost_time(whole.end - whole.start, self.store.timeline.period);
                let [from, until] = [whole.start.max(span.start), whole.end.min(span.end)];
                let range = TimeRange { from: clock.to_wall(from), until: clock.to_wall(until) };
                let missing = lost.mul_f64(overlap(&whole, span));
                (!missing.is_zero()).then_some(Gap { range, cause: Cause::Lost, missing })
            },
        )
    }

    /// The part of a bucket's `span` in which its samples can have been taken.
    fn elapsed_part(&self, span: &Range<Monotonic>) -> Range<Monotonic> {
        let start = span.start.max(self.store.timeline.start);
        start..span.end.min(self.store.reached.max(start + SLACK))
    }

    /// The share of what `owner` has in the bucket of `bucket` that counts for `when`, which is `span`.
    pub fn share_of(
        &self,
        owner: &Owner,
        bucket: &Range<Monotonic>,
        when: When,
        span: &Range<Monotonic>,
    ) -> f64 {
        if !matches!(when, When::Exactly { .. }) || (span.start <= bucket.start && bucket.end <= span.end) {
            return 1.0;
        }
        // Its samples are taken to be spread evenly over the part of the bucket in which it lived.
        let whole = self.elapsed_part(bucket);
        let life = self
            .store
            .processes
            .get(owner.process)
            .map(|it| whole.start.max(it.started)..whole.end.min(it.ended.unwrap_or(Monotonic::NEVER)));
        overlap(&life.filter(|life| !life.is_empty()).unwrap_or(whole), span)
    }

    /// The time that the samples of `span` cover. It is longer if `when` takes buckets whole.
    pub fn covered(&self, when: When, span: &Range<Monotonic>) -> TimeRange {
        let buckets = self.store.timeline.overlapping(span).filter(|_| !matches!(when, When::Exactly { .. }));
        self.known_part(
            buckets.fold(span.clone(), |span, it| span.start.min(it.span.start)..span.end.max(it.span.end)),
        )
    }

    /// The part of `span` that history knows about.
    pub fn known_part(&self, span: Range<Monotonic>) -> TimeRange {
        let known = |time: Monotonic| {
            time.max(self.store.timeline.start).min(self.store.reached.max(self.store.timeline.start))
        };
        wall_range(known(span.start)..known(span.end))
    }
}

pub fn wall_range(span: Range<Monotonic>) -> TimeRange {
    let clock = WallClock::now();
    TimeRange { from: clock.to_wall(span.start), until: clock.to_wall(span.end) }
}

fn push_gap(gaps: &mut Vec<Gap>, span: Range<SystemTime>, cause: Cause) {
    let range = TimeRange { from: span.start, until: span.end };
    if range.duration() > SLACK {
        gaps.push(Gap { range, cause, missing: range.duration() });
    }
}

fn refusal(missing: Missing, asked: TimeRange, kept: TimeRange) -> QueryError {
    let causes: Vec<_> = missing.by_cause().into_keys().map(Cause::reason).collect();
    let why = match &causes[..] {
        [] if asked.from > kept.until => "yet to come".to_owned(),
        [] => "before history".to_owned(),
        _ => causes.join(", or "),
    };
    let [from, until] = [kept.from, kept.until].map(format_instant);
    QueryError::Missing {
        sentence: format!(
            "there is no data for that time, which is {why}: history covers {from} to {until}; ask for another time"
        ),
        time: asked.duration(),
    }
}
