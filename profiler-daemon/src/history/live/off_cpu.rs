//! Profiles of time on and off the CPU.
//!
//! Each thread's time in each state is measured. Its stacks are a sample, which only divides that time up.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;

use super::{Aggregate, Collection};
use crate::history::query::{Builder, Context};
use crate::history::select::Selection;
use crate::history::tables::Tables;
use crate::model::{Frame, FrameKind, Profile, Task, ThreadState, TimeRange};
use crate::time::Monotonic;
use crate::trace::{Owner, StackId, ThreadKey, ThreadRecord};

const NO_STACK: &str = "[no stack sampled]";
/// Stacks may stand for this much more time than they were seen to have. Any more would be a guess.
const MOST_STRETCH: f64 = 1.25;
/// Time that was not measured is stated if it is over one part in this many, or half of one thread's.
const UNTIMED_PART: u32 = 20;
const LEAST_UNTIMED: Duration = Duration::from_millis(50);

/// For how long the threads of `selection` lived in `span` beyond the time that was `timed`. It is zero
/// unless that is more than their births and deaths explain.
pub fn untimed(tables: &Tables, selection: &Selection, span: &Range<Monotonic>, timed: Duration) -> Duration {
    let is_chosen = |record: &&ThreadRecord| {
        selection.includes_thread(record)
            && tables.processes.get(record.process).is_some_and(|it| selection.includes_process(it))
    };
    let life =
        |it: &ThreadRecord| it.ended.map_or(span.end, |end| end.min(span.end)) - it.started.max(span.start);
    let lived: Duration = tables.threads.iter().map(|it| &it.record).filter(is_chosen).map(life).sum();
    let tolerated = (lived / UNTIMED_PART).min((span.end - span.start) / 2).max(LEAST_UNTIMED);
    Some(lived.saturating_sub(timed)).filter(|&untimed| untimed > tolerated).unwrap_or_default()
}

/// The profile of `live` from the samples of `running` threads and the aggregates of all `states`.
pub fn profile(
    cx: &Context<'_>,
    live: &Collection,
    running: Aggregate,
    mut states: [Aggregate; 3],
    range: TimeRange,
) -> Profile {
    let thinned = running.thinned + states.iter().map(|aggregate| aggregate.thinned).sum::<u64>();
    states[0].entries = running.entries;
    let mut owners: HashMap<(*const Owner, ThreadState), Owner> = HashMap::new();
    let mut rows = Vec::new();
    for (state, aggregate) in ThreadState::ALL.into_iter().zip(&mut states) {
        aggregate.merge();
        for (owner, stack, count, nanos) in divide(aggregate) {
            let key = (std::ptr::from_ref(owner), state);
            owners.entry(key).or_insert_with(|| labelled(owner, state));
            rows.push((key, stack, count, nanos));
        }
    }
    let mut builder = Builder::new(live.query.kind, cx.budget);
    for (key, stack, count, nanos) in rows {
        builder.add_stack(&owners[&key], stack, count, nanos);
    }
    let mut profile = builder.finish(cx, &live.query, range, live.trigger.unit_weight());
    profile.completeness.samples_lost = running.lost;
    profile.completeness.samples_thinned_for_memory += thinned;
    mark_states(&mut profile);
    profile
}

/// Divides each thread's measured time among its stacks. The rest has no stack, and a count of 0.
fn divide(aggregate: &Aggregate) -> Vec<(&Owner, StackId, u64, u64)> {
    /// A thread's measured time, what its stacks have by themselves, and what they have been given.
    struct Sums<'a>(&'a Owner, u64, u64, u64);
    let mut threads: HashMap<ThreadKey, Sums<'_>> = HashMap::new();
    for (owner, measured) in &aggregate.kernel_cpu {
        threads.entry(owner.thread).or_insert(Sums(owner, 0, 0, 0)).1 += measured;
    }
    for (owner, entry) in aggregate.entries.iter() {
        threads.entry(owner.thread).and_modify(|sums| sums.2 += entry.weight);
    }
    let mut rows = Vec::with_capacity(aggregate.entries.len());
    for (owner, entry) in aggregate.entries.iter() {
        let Some(Sums(_, measured, sampled, given)) = threads.get_mut(&owner.thread) else { continue };
        let stretch = (*measured as f64 / *sampled as f64).min(MOST_STRETCH);
        let nanos = ((entry.weight as f64 * stretch).ceil() as u64).min(*measured - *given);
        *given += nanos;
        rows.push((&**owner, entry.stack, entry.count.into(), nanos));
    }
    let rests = threads.into_values().map(|Sums(owner, measured, _, given)| (owner, measured - given));
    rows.extend(rests.map(|(owner, rest)| (owner, StackId::EMPTY, 0, rest)));
    rows.retain(|&(.., nanos)| nanos > 0);
    rows
}

fn labelled(owner: &Owner, state: ThreadState) -> Owner {
    let labels = [(ThreadState::LABEL, state.name())].into_iter().chain(owner.task.labels.iter()).collect();
    Owner { task: Arc::new(Task { labels, ..Task::clone(&owner.task) }), ..*owner }
}

/// Ends the stack of each wait with its state, for the formats that have no labels, and sums the states up.
fn mark_states(profile: &mut Profile) {
    let mut markers: HashMap<Option<ThreadState>, u32> = HashMap::new();
    let mut marker = |state: Option<ThreadState>| {
        *markers.entry(state).or_insert_with(|| {
            let name = state.map_or(NO_STACK.to_owned(), |state| format!("[{}]", state.name()));
            profile.frames.push(Arc::new(Frame::plain(FrameKind::Marker, name)));
            profile.frames.len() as u32 - 1
        })
    };
    for sample in &mut profile.samples {
        let Some(Ok(state)) = sample.task.labels.get(ThreadState::LABEL).map(str::parse::<ThreadState>)
        else {
            continue;
        };
        profile.completeness.states[state as usize] += Duration::from_nanos(sample.weight);
        if sample.count == 0 {
            sample.stack.push(marker(None));
        }
        if state != ThreadState::Running {
            sample.stack.push(marker(Some(state)));
        }
    }
}
