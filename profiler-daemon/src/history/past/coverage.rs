//! Works out which time an answer covers, and which part of the time that was asked for has no data.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::question::{Opened, Question, elapsed_part};
use super::reader::Reader;
use crate::history::select::overlap;
use crate::model::{Cause, Completeness, Empty, Gap, Listing, Missing, QueryError, TimeRange, When};
use crate::store::Dated;
use crate::time::{Monotonic, WallClock};
use crate::units::format_instant;

/// What the blocks of an answer tell besides their stacks.
pub struct Tally<'a> {
    reader: &'a Reader<'a>,
    question: &'a Question<'a>,
    /// The time of the buckets that count.
    covered: Range<Monotonic>,
    /// By the start and the end of a bucket: the nanoseconds that it lacks.
    lost: BTreeMap<[Monotonic; 2], i64>,
    pub counts: Completeness,
}

impl<'a> Tally<'a> {
    pub fn new(reader: &'a Reader<'a>, question: &'a Question<'a>) -> Self {
        let newest = reader.segments().rfind(|dated| dated.span().start <= question.span.end);
        let cpus_left_out = newest.map(|dated| Arc::clone(&dated.segment.cpus_left_out)).unwrap_or_default();
        let counts = Completeness { cpus_left_out, ..Completeness::default() };
        Self { reader, question, covered: question.span.clone(), lost: BTreeMap::new(), counts }
    }

    /// Adds the buckets of one block.
    pub fn add(&mut self, opened: &Opened<'_>) {
        let (question, summary, dated) = (self.question, &opened.summary, opened.place.dated);
        let descendants = opened.selection.descendants(question.filter, &summary.processes);
        let is_descendant = |owner: &Arc<_>| descendants.as_ref().is_some_and(|it| it.includes(owner));
        let descendants: Vec<bool> = summary.owners.iter().map(is_descendant).collect();
        let (mut kernel_cpu, mut covered) = (0_u64, self.covered.clone());
        for cell in &summary.cells {
            let bucket = opened.bucket(cell.second);
            if !question.takes(&bucket) {
                continue;
            }
            covered = covered.start.min(bucket.start)..covered.end.max(bucket.end);
            if opened.chosen[cell.owner as usize] {
                kernel_cpu = kernel_cpu.saturating_add(cell.kernel_cpu);
            } else if descendants[cell.owner as usize] {
                self.counts.samples_in_descendants =
                    self.counts.samples_in_descendants.saturating_add(cell.samples);
            }
        }
        let counts = &mut self.counts;
        counts.kernel_cpu = counts.kernel_cpu.saturating_add(Duration::from_nanos(kernel_cpu));
        if !matches!(question.when, When::Exactly { .. }) {
            self.covered = covered;
        }
        for loss in summary.losses.iter().filter(|loss| question.takes(&opened.bucket(loss.second))) {
            counts.samples_lost = counts.samples_lost.saturating_add(loss.samples);
            let bucket = dated.date(&dated.segment.bucket(loss.second));
            let nanos = self.lost.entry([bucket.start, bucket.end]).or_default();
            *nanos = nanos.saturating_add(loss.nanos);
        }
        self.add_throttling(opened);
    }

    /// Adds how long CPU limits held back the cgroups of the chosen processes.
    pub fn add_throttling(&mut self, opened: &Opened<'_>) {
        for (second, members, throttled) in &opened.summary.throttling {
            let mut members =
                opened.summary.members(members).filter(|it| !self.reader.is_excluded(&it.task.labels));
            if self.question.takes(&opened.bucket(*second))
                && members.any(|it| opened.selection.includes_process_of(it))
            {
                self.counts.throttled += *throttled;
            }
        }
    }

    /// The time that the answer covers. It is longer than was asked for if buckets are taken whole.
    pub fn range(&self) -> TimeRange {
        let kept = &self.reader.snapshot.span;
        let known = |time: Monotonic| time.clamp(kept.start, kept.end);
        TimeRange::of(known(self.covered.start)..known(self.covered.end), WallClock::DATES)
    }

    /// The gaps in the time that was asked for. It is an error if there is nothing else.
    pub fn missing(&self) -> Result<Missing, QueryError> {
        let (snapshot, Question { when, span, .. }) = (self.reader.snapshot, self.question);
        let kept = &snapshot.span;
        let (from, until) = match when.bounds() {
            Some((from, until)) => {
                (from.map_or(kept.start, |_| span.start), until.map_or(kept.end, |_| span.end))
            }
            None => (span.end - When::RECENT, span.end),
        };
        let asked = from.min(until)..until.max(from);
        let before = [
            (Monotonic(0)..snapshot.began, Cause::BeforeStart),
            (snapshot.began..kept.start, Cause::BeforeHistory),
        ];
        let mut gaps = Gap::of_outages(before, &asked, WallClock::DATES);
        let known = asked.start.max(kept.start)..asked.end.min(kept.end);
        let present = snapshot.segments.last().map(|it| it.segment.scope());
        let is_narrow = |it: &&Dated| !it.segment.scope().is_empty() && Some(it.segment.scope()) != present;
        let narrow = snapshot.segments.iter().filter(is_narrow).map(|it| (it.span(), Cause::OtherScope));
        let outages =
            snapshot.outages.iter().cloned().chain(self.reader.unusable.borrow().clone()).chain(narrow);
        gaps.extend(Gap::of_outages(outages, &known, WallClock::DATES));
        gaps.extend(self.lost.iter().filter_map(|(&[start, end], &nanos)| {
            let whole = elapsed_part(self.reader, &(start..end));
            let lost = Duration::from_nanos(nanos.max(0).cast_unsigned()).min(whole.end - whole.start);
            let range =
                TimeRange::of(whole.start.max(known.start)..whole.end.min(known.end), WallClock::DATES);
            Some(Gap { range, cause: Cause::Lost, missing: lost.mul_f64(overlap(&whole, &known)) })
                .filter(|it| !it.missing.is_zero())
        }));
        gaps.sort_by_key(|gap| gap.range.from);
        let missing = Missing(gaps);

        let past = asked.end.min(kept.end) - asked.start;
        let is_outside = until < kept.start || from > kept.end + Gap::SLACK;
        let void: Duration =
            missing.0.iter().filter(|it| it.cause != Cause::OtherScope).map(|it| it.missing).sum();
        if is_outside || (!void.is_zero() && void + Gap::SLACK >= past) {
            return Err(refusal(&missing, &asked, kept));
        }
        Ok(missing)
    }

    /// A list of `rows`. `why_empty` is asked only if there are none.
    pub fn listing<T>(
        &self,
        rows: Vec<T>,
        why_empty: impl FnOnce() -> Empty,
    ) -> Result<Listing<T>, QueryError> {
        let (missing, cpus_left_out) = (self.missing()?, Arc::clone(&self.counts.cpus_left_out));
        Ok(Listing {
            range: self.range(),
            missing,
            empty: rows.is_empty().then(why_empty),
            rows,
            cpus_left_out,
            unlisted: None,
        })
    }
}

fn refusal(missing: &Missing, asked: &Range<Monotonic>, kept: &Range<Monotonic>) -> QueryError {
    let causes: Vec<_> = missing.by_cause().into_keys().collect();
    let why = match &causes[..] {
        [] if asked.start > kept.end => "yet to come".to_owned(),
        [] => "before history".to_owned(),
        _ => causes.iter().map(|cause| cause.reason()).collect::<Vec<_>>().join(", or "),
    };
    let remedy = if causes.contains(&Cause::DetailDropped) { ", or without threads and `range`" } else { "" };
    let [from, until] = [kept.start, kept.end].map(|date| format_instant(WallClock::DATES.to_wall(date)));
    QueryError::Missing {
        sentence: format!(
            "there is no data for that time, which is {why}: history covers {from} to {until}; ask for another time{remedy}"
        ),
        time: asked.end - asked.start,
    }
}
