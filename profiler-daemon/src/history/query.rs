//! Answers queries from history.

use std::ops::Range;

use super::History;
use super::builder::Builder;
use super::coverage::Basis;
use super::live::{Live, LiveId};
use super::select::{ALL_TIME, Selection};
use crate::model::{
    Cause, CodeRange, Gap, Missing, Pid, Profile, ProfileType, Query, QueryError, TimeRange,
    WAITS_NEED_SECONDS, When,
};
use crate::time::{Monotonic, WallClock};

impl History {
    /// A profile of the past. `thread_home` is the process of the filter's thread, if that is alive.
    pub fn profile(
        &self,
        query: &Query,
        when: When,
        thread_home: Option<Pid>,
    ) -> Result<Profile, QueryError> {
        let (selection, span) = self.resolve(&query.filter, when, thread_home)?;
        let throttled = self.throttled(&selection, &span);
        let (mut profile, missing, span) = match query.kind {
            ProfileType::Wall(_) | ProfileType::OffCpu(_) => {
                return Err(QueryError::Invalid(WAITS_NEED_SECONDS.to_owned()));
            }
            ProfileType::Cpu => {
                let missing = self.missing(when, &span, Basis::Samples)?;
                let mut builder = Builder::default();
                for bucket in self.timeline.overlapping(&span) {
                    builder.add(&bucket.tally, &selection, |owner| {
                        self.share_of(owner, &bucket.span, when, &span)
                    });
                }
                (builder.finish(self, query, self.covered(when, &span), self.period), missing, span)
            }
            ProfileType::ThreadCreate { alive: false } => {
                let missing = self.missing(when, &span, Basis::Records(self.threads.creations_start))?;
                let start = span.start.max(self.timeline.start).max(self.threads.creations_start);
                let span = start.min(span.end)..span.end;
                let creations = self.creations(&selection, span.clone(), false);
                (self.creation_profile(creations, query, self.known_part(span.clone())), missing, span)
            }
            // A leak is as old as it is: living threads outlast both the default span and history.
            ProfileType::ThreadCreate { alive: true } => {
                let span = if when == When::Recent { ALL_TIME } else { span };
                let creations = || self.creations(&selection, span.clone(), true);
                let mut range = self.known_part(span.clone());
                if let Some(oldest) = creations().map(|thread| thread.record.started).min() {
                    range.from = range.from.min(WallClock::now().to_wall(oldest));
                }
                (self.creation_profile(creations(), query, range), Missing::default(), span)
            }
        };
        (profile.completeness.throttled, profile.completeness.missing) = (throttled, missing);
        self.explain(&mut profile, &query.filter, &selection, &span);
        Ok(profile)
    }

    /// Begins to collect the samples of the clock of `period`, from now on.
    pub fn begin_live(
        &mut self,
        query: &Query,
        period: u64,
        thread_home: Option<Pid>,
    ) -> Result<LiveId, QueryError> {
        let selection = self.select(&query.filter, &ALL_TIME, thread_home)?;
        let (span, (before_cut, after_cut, parts)) = (Monotonic::now()..Monotonic::NEVER, Default::default());
        self.next_live += 1;
        let id = LiveId(self.next_live);
        let began = span.start;
        self.live.insert(
            id,
            Live { query: query.clone(), selection, period, began, span, before_cut, after_cut, parts },
        );
        Ok(id)
    }

    /// Replaces a collection's range of code by one with more files.
    pub fn narrow_live(&mut self, id: LiveId, range: &CodeRange) {
        self.live.entry(id).and_modify(|live| live.query.range = Some(range.clone()));
    }

    /// Ends the present part of a collection now, and returns when that is.
    pub fn cut_live(&mut self, id: LiveId) -> Monotonic {
        let now = Monotonic::now();
        self.live.entry(id).and_modify(|live| live.span.end = now);
        now
    }

    /// Takes the part of a collection that was ended by [`History::cut_live`].
    pub fn take_live(&mut self, id: LiveId) -> Option<Profile> {
        let live = self.live.get_mut(&id)?;
        let (span, tally, part) = live.take();
        let live = self.live.get(&id)?;
        let range = |start| wall_range(start..span.end.min(self.reached).max(start));
        let whole = range(span.start);
        let mut missing = Missing(self.outages(&span));
        let losses = part.seconds.gaps(&span, live.period).into_iter();
        missing.0.extend(losses.map(|(span, missing)| Gap {
            range: wall_range(span),
            cause: Cause::Lost,
            missing,
        }));
        missing.0.sort_by_key(|gap| gap.range.from);
        let mut profile = match live.query.kind {
            ProfileType::Wall(_) | ProfileType::OffCpu(_) => {
                let mut profile = self.wait_profile(live, tally, part.states, whole);
                profile.completeness.untimed = self.untimed(&live.selection, &span, part.timed);
                profile
            }
            ProfileType::Cpu => {
                let mut builder = Builder::default();
                builder.add(&tally, &Selection::default(), |_| 1.0);
                builder.finish(self, &live.query, range(span.start), live.period)
            }
            ProfileType::ThreadCreate { alive } => {
                let start = if alive { span.start } else { span.start.max(self.threads.creations_start) };
                let dropped = wall_range(span.start..start.min(span.end));
                let gap = Gap { range: dropped, cause: Cause::BeforeHistory, missing: dropped.duration() };
                missing.0.splice(..0, (start > span.start).then_some(gap));
                let creations = self.creations(&live.selection, start..span.end, alive);
                self.creation_profile(creations, &live.query, range(start))
            }
        };
        (profile.completeness.throttled, profile.completeness.missing) = (part.throttled, missing);
        self.explain(&mut profile, &live.query.filter, &live.selection, &span);
        Some(profile)
    }

    /// How many samples a collection holds.
    pub fn live_samples(&self, id: LiveId) -> u64 {
        self.live.get(&id).map_or(0, |live| match live.query.kind {
            ProfileType::Cpu => live.before_cut.samples,
            ProfileType::Wall(_) | ProfileType::OffCpu(_) => live.tallies().map(|tally| tally.samples).sum(),
            ProfileType::ThreadCreate { alive } => {
                self.creations(&live.selection, live.span.clone(), alive).count() as u64
            }
        })
    }

    /// Drops a collection.
    pub fn end_live(&mut self, id: LiveId) {
        self.live.remove(&id);
    }

    /// The time that the samples of `span` cover. It is longer if `when` takes buckets whole.
    pub(super) fn covered(&self, when: When, span: &Range<Monotonic>) -> TimeRange {
        let buckets = self.timeline.overlapping(span).filter(|_| !matches!(when, When::Exactly { .. }));
        self.known_part(
            buckets.fold(span.clone(), |span, it| span.start.min(it.span.start)..span.end.max(it.span.end)),
        )
    }

    /// The part of `span` that history knows about.
    pub(super) fn known_part(&self, span: Range<Monotonic>) -> TimeRange {
        let known =
            |time: Monotonic| time.max(self.timeline.start).min(self.reached.max(self.timeline.start));
        wall_range(known(span.start)..known(span.end))
    }
}

fn wall_range(span: Range<Monotonic>) -> TimeRange {
    let clock = WallClock::now();
    TimeRange { from: clock.to_wall(span.start), until: clock.to_wall(span.end) }
}
