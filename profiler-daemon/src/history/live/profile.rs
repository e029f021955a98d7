//! Turns what a live request has collected into a profile.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::collection::LivePart;
use super::{Collection, off_cpu};
use crate::history::query::{Builder, Context, Explainer, creations};
use crate::history::tables::Tables;
use crate::model::{Cause, DataSource, Frame, Gap, Lifetimes, Lived, Missing, Profile, Role, TimeRange};
use crate::time::{Monotonic, WallClock};
use crate::trace::{Owner, StackTree, Thread};

/// The profile of the `part` that `live` has collected in `span`. Its stacks are in `tree`, and its names are told apart
/// from those of the `known` frames.
pub fn profile(
    tables: &Tables,
    tree: &StackTree,
    known: &[&Arc<Frame>],
    live: &Collection,
    span: Range<Monotonic>,
    mut part: LivePart,
) -> Profile {
    let (clock, query) = (WallClock::now(), &live.query);
    let range = |start| TimeRange::of(start..span.end.min(tables.reached).max(start), clock);
    let mut missing = Missing(Gap::of_outages(tables.outages.iter().cloned(), &span, clock));
    let losses = part.seconds.gaps(&span, live.trigger.unit_weight()).into_iter();
    missing.0.extend(losses.map(|(span, missing)| Gap {
        range: TimeRange::of(span, clock),
        cause: Cause::Lost,
        missing,
    }));
    missing.0.sort_by_key(|gap| gap.range.from);

    let creation = &|key| tables.threads.get(key)?.creation.clone();
    let role =
        &|owner: &Owner| tables.threads.get(owner.thread).map_or_else(Role::default, |it| it.record.role);
    // A thread's role may be learnt after its first samples, so it is looked at only now.
    if query.filter.role.is_some() {
        for aggregate in part.states.iter_mut().chain([&mut part.samples]) {
            aggregate.retain(|owner| live.selection.includes_role(|| role(owner)));
        }
    }
    let cx = Context { tree, frames: &tables.frames, known, role, creation, budget: &tables.budget };
    let mut profile = match query.kind.source {
        DataSource::Scheduler(_) => {
            let mut profile = off_cpu::profile(&cx, live, part.samples, part.states, range(span.start));
            profile.completeness.untimed = off_cpu::untimed(tables, &live.selection, &span, part.timed);
            profile
        }
        DataSource::Clock | DataSource::Counter(_) => {
            let (mut builder, samples) = (Builder::new(query.kind, &tables.budget), &part.samples);
            samples
                .entries
                .iter()
                .for_each(|(owner, it)| builder.add_stack(owner, it.stack, it.count.into(), it.weight));
            builder.completeness.kernel_cpu =
                Duration::from_nanos(samples.kernel_cpu.iter().map(|it| it.1).sum());
            builder.completeness.samples_lost = samples.lost;
            builder.completeness.samples_thinned_for_memory += samples.thinned;
            builder.finish(&cx, query, range(span.start), live.trigger.unit_weight())
        }
        DataSource::Probe => {
            let start =
                if query.kind.adds_up { span.start.max(tables.threads.creations_start) } else { span.start };
            missing.0.splice(..0, Gap::of_outages([(span.start..start, Cause::BeforeHistory)], &span, clock));
            let threads = made_in(tables, live, start..span.end);
            creations::profile(threads, &tables.processes, known, &tables.budget, query, range(start))
        }
    };
    let mut lifetimes = Lifetimes::default();
    for process in tables.processes.iter().filter(|it| live.selection.includes_process(it)) {
        lifetimes.add(process.started..process.ended.unwrap_or(Monotonic::NEVER));
    }
    let counts = &mut profile.completeness;
    counts.lived = Lived::For(lifetimes.with_data(profile.range, &missing, clock));
    (counts.throttled, counts.missing) = (part.throttled, missing);
    counts.cpus_left_out = Arc::clone(&tables.cpus_left_out);
    if query.kind.source == DataSource::Clock {
        counts.samples_in_descendants = part.in_descendants;
    }
    if profile.samples.is_empty() {
        let threads: Vec<_> = tables.threads.iter().map(|thread| &thread.record).collect();
        let (processes, filter, selection) = (&tables.processes, &query.filter, &live.selection);
        let explainer = Explainer { processes, threads: &threads, filter, selection, span: &span, clock };
        profile.completeness.empty = Some(explainer.why_empty(query.kind, &profile.completeness));
    }
    profile
}

/// How many samples `live` holds.
pub fn samples(tables: &Tables, live: &Collection) -> u64 {
    match live.query.kind.source {
        DataSource::Probe => made_in(tables, live, live.span.clone()).count() as u64,
        _ => live.aggregates().map(|aggregate| aggregate.samples).sum(),
    }
}

fn made_in<'a>(
    tables: &'a Tables,
    live: &'a Collection,
    span: Range<Monotonic>,
) -> impl Iterator<Item = &'a Thread> {
    tables
        .threads
        .iter()
        .filter(move |it| creations::counts(it, &tables.processes, &live.selection, &span, live.query.kind))
}
