//! What one live request has collected.

use std::ops::Range;
use std::time::Duration;

use crate::history::select::{Selection, overlap};
use crate::history::store::{LossCounts, Seconds, StackId, Tally};
use crate::model::{ProfileType, Query, State, Throttled};
use crate::time::{Monotonic, nanos};
use crate::trace::{Owner, Shift};

/// One collection. A cut divides it in two, until the part before the cut is complete and has been taken.
pub struct Collection {
    pub query: Query,
    pub selection: Selection,
    /// The period of the clock whose samples it takes.
    pub period: u64,
    /// When the first part began. What arrives after its own part was taken joins the next, and is not lost.
    began: Monotonic,
    /// From the start to the cut.
    pub span: Range<Monotonic>,
    /// What lies before the cut, and after it.
    parts: [Part; 2],
}

/// What a collection has of one span of time.
#[derive(Default)]
pub struct Part {
    /// The samples of running threads.
    pub samples: Tally,
    /// By state: the stacks of waits, and as the scheduler's count, the time that was measured.
    pub states: [Tally; 3],
    pub throttled: Throttled,
    /// All the time that was measured, in the states that are not wanted too.
    pub timed: Duration,
    pub seconds: Seconds,
}

impl Collection {
    pub fn new(query: Query, selection: Selection, period: u64, began: Monotonic) -> Self {
        Self { query, selection, period, began, span: began..Monotonic::NEVER, parts: Default::default() }
    }

    /// The tally for something that happened at `time`, to `owner` if to anyone.
    pub fn tally(&mut self, time: Monotonic, owner: Option<&Owner>) -> Option<&mut Tally> {
        // Creations are taken from the table of threads.
        let kind = self.query.kind;
        let is_wanted = (kind.counts(State::Running) || (kind.has_waits() && owner.is_none()))
            && time >= self.began
            && owner.is_none_or(|owner| self.selection.includes(owner));
        is_wanted.then_some(&mut self.parts[usize::from(time >= self.span.end)].samples)
    }

    /// The counts of its clock around `time`, if that is the clock of `period`.
    pub fn loss_counts_at(&mut self, time: Monotonic, period: u64) -> Option<&mut LossCounts> {
        let part = &mut self.parts[usize::from(time >= self.span.end)];
        let counts = period == self.period
            && time >= self.began
            && !matches!(self.query.kind, ProfileType::ThreadCreate { .. });
        counts.then(|| part.seconds.at(time.max(self.span.start)))
    }

    /// The parts before and after the cut, each with its time.
    pub fn windows(&mut self) -> impl Iterator<Item = (Range<Monotonic>, &mut Part)> {
        [self.span.clone(), self.span.end..Monotonic::NEVER].into_iter().zip(&mut self.parts)
    }

    pub fn add_shift(&mut self, shift: &Shift, stack: Option<StackId>) {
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

    /// Removes the part before the cut, and returns it with its time.
    pub fn take(&mut self) -> (Range<Monotonic>, Part) {
        let part = std::mem::take(&mut self.parts[0]);
        self.parts.swap(0, 1);
        let rest = self.span.end..Monotonic::NEVER;
        (std::mem::replace(&mut self.span, rest), part)
    }

    /// All its tallies.
    pub fn tallies(&self) -> impl Iterator<Item = &Tally> {
        self.parts.iter().flat_map(|part| part.states.iter().chain([&part.samples]))
    }

    /// The same, to be changed.
    pub fn tallies_mut(&mut self) -> impl Iterator<Item = &mut Tally> {
        self.parts.iter_mut().flat_map(|part| part.states.iter_mut().chain([&mut part.samples]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_arrives_after_its_part_was_taken_joins_the_next() {
        let mut collection = Collection::new(Query::default(), Selection::default(), 1, Monotonic(10));
        collection.span.end = Monotonic(20);
        collection.take();
        collection.tally(Monotonic(15), None).unwrap().lost += 1;
        assert!(collection.tally(Monotonic(9), None).is_none());
        assert_eq!(collection.take().1.samples.lost, 1);
    }
}
