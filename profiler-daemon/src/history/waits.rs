//! Profiles of time on and off the CPU.
//!
//! Each thread's time in each state is measured. Its stacks are a sample, which only divides that time up.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;

use super::History;
use super::builder::Builder;
use super::live::Live;
use super::losses::Seconds;
use super::select::Selection;
use super::stacks::StackId;
use super::tally::Tally;
use crate::memory::Shed;
use crate::model::{Frame, FrameKind, Profile, State, Task, Throttled, TimeRange};
use crate::time::{Monotonic, nanos};
use crate::trace::{Owner, Shift, ThreadKey, ThreadRecord, WaitUpdate};

const STATE_LABEL: &str = "state";
const NO_STACK: &str = "[no stack sampled]";
/// Stacks may stand for this much more time than they were seen to have. Any more would be a guess.
const MOST_STRETCH: f64 = 1.25;
/// Time that was not measured is stated if it is over one part in this many, or half of one thread's.
const UNTIMED_PART: u32 = 20;
const LEAST_UNTIMED: Duration = Duration::from_millis(50);

/// What one part of a collection has besides samples of running threads.
#[derive(Default)]
pub struct Part {
    /// By state: the stacks of waits, and as the scheduler's count, the time that was measured.
    pub states: [Tally; 3],
    pub throttled: Throttled,
    /// All the time that was measured, in the states that are not wanted too.
    pub timed: Duration,
    pub seconds: Seconds,
}

/// The share of `span` that lies in `window`.
pub fn overlap(span: &Range<Monotonic>, window: &Range<Monotonic>) -> f64 {
    let inside = span.end.min(window.end) - span.start.max(window.start);
    if inside.is_zero() { 0.0 } else { inside.div_duration_f64(span.end - span.start) }
}

impl Live {
    /// The parts before and after the cut, each with its time.
    pub fn windows(&mut self) -> impl Iterator<Item = (Range<Monotonic>, &mut Part)> {
        [self.span.clone(), self.span.end..Monotonic::NEVER].into_iter().zip(&mut self.parts)
    }

    fn add_shift(&mut self, shift: &Shift, stack: Option<StackId>) {
        let kind = self.query.kind;
        for (window, part) in self.windows() {
            part.timed += shift.span.end.min(window.end) - shift.span.start.max(window.start);
            let states = State::ALL.into_iter().zip(shift.nanos).zip(&mut part.states);
            for ((state, measured), tally) in states.filter(|((state, _), _)| kind.counts(*state)) {
                let measured = (measured as f64 * overlap(&shift.span, &window)) as u64;
                if measured > 0 {
                    tally.add_kernel_cpu(&shift.owner, measured);
                }
                let (Some(credit), Some(stack)) = (&shift.credit, stack) else { continue };
                let span = match state {
                    State::Running => continue,
                    State::Runnable => &credit.runnable,
                    State::Blocked => &credit.blocked,
                };
                let weight =
                    (nanos(span.end - span.start) as f64 * overlap(span, &window) * credit.factor) as u64;
                if weight > 0 {
                    tally.add_sample(&shift.owner, stack, weight);
                }
            }
        }
    }
}

impl History {
    /// Takes in news of a thread whose waits are timed.
    pub fn add_wait(&mut self, update: WaitUpdate) {
        match update {
            // The wait's time is still measured. It must not go to the stack of an earlier one.
            WaitUpdate::Stack(thread, _) if self.is_full => {
                Shed::Sample.count();
                self.waiting.remove(&thread);
            }
            WaitUpdate::Stack(thread, frames) => {
                let stack = self.intern_live(&frames);
                self.waiting.insert(thread, stack);
            }
            WaitUpdate::Shift(shift) => {
                let thread = shift.owner.thread;
                let stack = if shift.ends_wait {
                    self.waiting.remove(&thread)
                } else {
                    self.waiting.get(&thread).copied()
                };
                let listening = self.live.values_mut().filter(|live| live.query.kind.has_waits());
                for live in listening.filter(|live| live.selection.includes(&shift.owner)) {
                    live.add_shift(&shift, stack);
                }
            }
            WaitUpdate::Stopped => self.waiting = Default::default(),
        }
    }

    /// For how long the threads of `selection` lived in `span` beyond the time that was `timed`. It is zero
    /// unless that is more than their births and deaths explain.
    pub(super) fn untimed(
        &self,
        selection: &Selection,
        span: &Range<Monotonic>,
        timed: Duration,
    ) -> Duration {
        let is_chosen = |record: &&ThreadRecord| {
            selection.includes_thread(record)
                && self.processes.get(record.process).is_some_and(|it| selection.includes_process(it))
        };
        let life = |it: &ThreadRecord| {
            it.ended.map_or(span.end, |end| end.min(span.end)) - it.started.max(span.start)
        };
        let lived: Duration = self.threads.iter().map(|it| &it.record).filter(is_chosen).map(life).sum();
        let tolerated = (lived / UNTIMED_PART).min((span.end - span.start) / 2).max(LEAST_UNTIMED);
        Some(lived.saturating_sub(timed)).filter(|&untimed| untimed > tolerated).unwrap_or_default()
    }

    /// The profile of `live` from the samples of `running` threads and the tallies of all `states`.
    pub(super) fn wait_profile(
        &self,
        live: &Live,
        running: Tally,
        mut states: [Tally; 3],
        range: TimeRange,
    ) -> Profile {
        let thinned = running.thinned + states.iter().map(|tally| tally.thinned).sum::<u64>();
        states[0].entries = running.entries;
        let mut owners: HashMap<(*const Owner, State), Owner> = HashMap::new();
        let mut rows = Vec::new();
        for (state, tally) in State::ALL.into_iter().zip(&mut states) {
            tally.merge();
            for (owner, stack, count, nanos) in divide(tally) {
                let key = (std::ptr::from_ref(owner), state);
                owners.entry(key).or_insert_with(|| labelled(owner, state));
                rows.push((key, stack, count, nanos));
            }
        }
        let mut builder = Builder::default();
        for (key, stack, count, nanos) in rows {
            builder.add_stack(&owners[&key], stack, count, nanos);
        }
        let mut profile = builder.finish(self, &live.query, range, live.period);
        profile.completeness.samples_lost = running.lost;
        profile.completeness.samples_thinned_for_memory += thinned;
        mark_states(&mut profile);
        profile
    }
}

/// Divides each thread's measured time among its stacks. What they cannot bear has no stack, and a count of 0.
fn divide(tally: &Tally) -> Vec<(&Owner, StackId, u64, u64)> {
    /// A thread's measured time, what its stacks have by themselves, and what they have been given.
    struct Sums<'a>(&'a Owner, u64, u64, u64);
    let mut threads: HashMap<ThreadKey, Sums<'_>> = HashMap::new();
    for (owner, measured) in &tally.kernel_cpu {
        threads.entry(owner.thread).or_insert(Sums(owner, 0, 0, 0)).1 += measured;
    }
    for (owner, entry) in tally.entries.iter() {
        threads.entry(owner.thread).and_modify(|sums| sums.2 += entry.nanos);
    }
    let mut rows = Vec::with_capacity(tally.entries.len());
    for (owner, entry) in tally.entries.iter() {
        let Some(Sums(_, measured, sampled, given)) = threads.get_mut(&owner.thread) else { continue };
        let stretch = (*measured as f64 / *sampled as f64).min(MOST_STRETCH);
        let nanos = ((entry.nanos as f64 * stretch).ceil() as u64).min(*measured - *given);
        *given += nanos;
        rows.push((&**owner, entry.stack, entry.count.into(), nanos));
    }
    let rests = threads.into_values().map(|Sums(owner, measured, _, given)| (owner, measured - given));
    rows.extend(rests.map(|(owner, rest)| (owner, StackId::EMPTY, 0, rest)));
    rows.retain(|&(.., nanos)| nanos > 0);
    rows
}

fn labelled(owner: &Owner, state: State) -> Owner {
    let labels = [(STATE_LABEL, state.name())].into_iter().chain(owner.task.labels.iter()).collect();
    Owner { task: Arc::new(Task { labels, ..Task::clone(&owner.task) }), ..*owner }
}

/// Ends the stack of each wait with its state, for the formats that have no labels, and sums the states up.
fn mark_states(profile: &mut Profile) {
    let mut markers: HashMap<Option<State>, u32> = HashMap::new();
    let mut marker = |state: Option<State>| {
        *markers.entry(state).or_insert_with(|| {
            let name = state.map_or(NO_STACK.to_owned(), |state| format!("[{}]", state.name()));
            profile.frames.push(Arc::new(Frame::plain(FrameKind::Marker, name)));
            profile.frames.len() as u32 - 1
        })
    };
    for sample in &mut profile.samples {
        let Some(Ok(state)) = sample.task.labels.get(STATE_LABEL).map(str::parse::<State>) else { continue };
        profile.completeness.states[state as usize] += Duration::from_nanos(sample.nanos);
        if sample.count == 0 {
            sample.stack.push(marker(None));
        }
        if state != State::Running {
            sample.stack.push(marker(Some(state)));
        }
    }
}
