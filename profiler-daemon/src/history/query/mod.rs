//! Answers queries. Nothing here changes what is kept.

mod address_filter;
mod budget;
mod builder;
mod coverage;
mod creations;
mod explain;
mod lists;
mod off_cpu;
mod series;

use std::ops::Range;

use self::builder::Builder;
use self::coverage::{Basis, Coverage, wall_range};
use self::explain::Explainer;
use super::live::{Collection, LivePart};
use super::select::{ALL_TIME, Selection};
use super::store::{StackId, StackTree, Store};
use crate::model::{Cause, DataSource, Gap, Missing, Pid, Profile, Query, QueryError, Throttled, When};
use crate::time::{Monotonic, WallClock};
use crate::trace::FrameId;

/// History, to be read.
pub struct View<'a> {
    store: &'a Store,
    live_stacks: &'a StackTree,
}

impl<'a> View<'a> {
    pub(super) fn new(store: &'a Store, live_stacks: &'a StackTree) -> Self {
        Self { store, live_stacks }
    }

    /// A profile of the past. `thread_pid` is the process of the filter's thread, if that is alive.
    pub fn profile(&self, query: &Query, when: When, thread_pid: Option<Pid>) -> Result<Profile, QueryError> {
        let (store, coverage) = (self.store, self.coverage());
        let (selection, span) = Selection::resolve(store, &query.filter, when, thread_pid)?;
        query.kind.check_history().map_err(QueryError::Invalid)?;
        let throttled = self.throttled(&selection, &span);
        let (mut profile, missing, span) = match query.kind.source {
            DataSource::Probe if query.kind.adds_up => {
                let missing = coverage.missing(when, &span, Basis::Records(store.threads.creations_start))?;
                let start = span.start.max(store.timeline.start).max(store.threads.creations_start);
                let span = start.min(span.end)..span.end;
                let creations = creations::find(store, &selection, span.clone(), false);
                (creations::profile(self, creations, query, coverage.known_part(span.clone())), missing, span)
            }
            // A leak is as old as it is: living threads outlast both the default span and history.
            DataSource::Probe => {
                let span = if when == When::Recent { ALL_TIME } else { span };
                let creations = || creations::find(store, &selection, span.clone(), true);
                let mut range = coverage.known_part(span.clone());
                if let Some(oldest) = creations().map(|thread| thread.record.started).min() {
                    range.from = range.from.min(WallClock::now().to_wall(oldest));
                }
                (creations::profile(self, creations(), query, range), Missing::default(), span)
            }
            _ => {
                let missing = coverage.missing(when, &span, Basis::Samples)?;
                let mut builder = Builder::new(query.kind, &self.store.budget);
                for bucket in store.timeline.overlapping(&span) {
                    builder.add(&bucket.aggregate, &selection, |owner| {
                        coverage.share_of(owner, &bucket.span, when, &span)
                    });
                }
                (
                    builder.finish(self, query, coverage.covered(when, &span), store.timeline.period),
                    missing,
                    span,
                )
            }
        };
        (profile.completeness.throttled, profile.completeness.missing) = (throttled, missing);
        Explainer { store, filter: &query.filter, selection: &selection, span: &span }.annotate(&mut profile);
        Ok(profile)
    }

    /// The profile of the `part` that `live` has collected in `span`.
    pub(super) fn live_profile(&self, live: &Collection, span: Range<Monotonic>, part: LivePart) -> Profile {
        let store = self.store;
        let range = |start| wall_range(start..span.end.min(store.reached).max(start));
        let whole = range(span.start);
        let mut missing = Missing(self.coverage().outages(&span));
        let losses = part.seconds.gaps(&span, live.trigger.unit_weight()).into_iter();
        missing.0.extend(losses.map(|(span, missing)| Gap {
            range: wall_range(span),
            cause: Cause::Lost,
            missing,
        }));
        missing.0.sort_by_key(|gap| gap.range.from);
        let mut profile = match live.query.kind.source {
            DataSource::Scheduler(_) => {
                let mut profile = off_cpu::profile(self, live, part.samples, part.states, whole);
                profile.completeness.untimed = off_cpu::untimed(store, &live.selection, &span, part.timed);
                profile
            }
            DataSource::Clock | DataSource::Counter(_) => {
                let mut builder = Builder::new(live.query.kind, &self.store.budget);
                builder.add(&part.samples, &Selection::default(), |_| 1.0);
                builder.finish(self, &live.query, range(span.start), live.trigger.unit_weight())
            }
            DataSource::Probe => {
                let alive = !live.query.kind.adds_up;
                let start = if alive { span.start } else { span.start.max(store.threads.creations_start) };
                let dropped = wall_range(span.start..start.min(span.end));
                let gap = Gap { range: dropped, cause: Cause::BeforeHistory, missing: dropped.duration() };
                missing.0.splice(..0, (start > span.start).then_some(gap));
                let creations = creations::find(store, &live.selection, start..span.end, alive);
                creations::profile(self, creations, &live.query, range(start))
            }
        };
        (profile.completeness.throttled, profile.completeness.missing) = (part.throttled, missing);
        let explainer =
            Explainer { store, filter: &live.query.filter, selection: &live.selection, span: &span };
        explainer.annotate(&mut profile);
        profile
    }

    /// How many samples `live` holds.
    pub(super) fn live_samples(&self, live: &Collection) -> u64 {
        match live.query.kind.source {
            DataSource::Probe => {
                let alive = !live.query.kind.adds_up;
                creations::find(self.store, &live.selection, live.span.clone(), alive).count() as u64
            }
            _ => live.aggregates().map(|aggregate| aggregate.samples).sum(),
        }
    }

    fn coverage(&self) -> Coverage<'a> {
        Coverage { store: self.store }
    }

    /// The frames of `stack`, leaf first.
    fn frames(&self, stack: StackId) -> impl Iterator<Item = FrameId> + use<'a> {
        if stack.is_live() { self.live_stacks } else { &self.store.stacks }.frames(stack)
    }

    /// How long CPU limits held back the cgroups of `selection`, in the buckets of `span`.
    fn throttled(&self, selection: &Selection, span: &Range<Monotonic>) -> Throttled {
        let mut sum = Throttled::default();
        for bucket in self.store.timeline.overlapping(span) {
            for (members, throttled) in &bucket.aggregate.throttled {
                if selection.includes_any(members, &self.store.processes, &bucket.span) {
                    sum += *throttled;
                }
            }
        }
        sum
    }
}
