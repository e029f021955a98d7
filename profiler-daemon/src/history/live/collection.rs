//! What one live request has collected.

use std::ops::Range;
use std::time::Duration;

use crate::history::select::{Selection, overlap};
use crate::history::store::{LossCounts, Seconds, StackId, Tally};
use crate::model::{DataSource, Query, State, Throttled};
use crate::time::{Monotonic, nanos};
use crate::trace::{Owner, Shift, Trigger};

/// One collection. A cut divides it in two, until the part before the cut is complete and has been taken.
pub struct Collection {
    pub query: Query,
    pub selection: Selection,
    /// Whose samples it takes.
    pub trigger: Trigger,
    /// When the first part began. What arrives after its own part was taken joins the next, and is not lost.
    began: Monotonic,
    /// From the start to the cut.
    pub span: Range<Monotonic>,
    /// What lies before the cut, and after it.
    parts: [Part; 2],
}

/// What a collection has of one span of time.
pub struct Part {
    /// The samples of the collection's trigger.
    pub samples: Tally,
    /// By state: the stacks of waits, and as the scheduler's count, the time that was measured.
    pub states: [Tally; 3],
    pub throttled: Throttled,
    /// All the time that was measured, in the states that are not wanted too.
    pub timed: Duration,
    pub seconds: Seconds,
}

impl Part {
    fn new(trigger: Trigger) -> Self {
        let tally = || Tally::new(trigger.unit_weight());
        let (throttled, timed, seconds) = Default::default();
        Self { samples: tally(), states: [tally(), tally(), tally()], throttled, timed, seconds }
    }
}

impl Collection {
    pub fn new(query: Query, selection: Selection, trigger: Trigger, began: Monotonic) -> Self {
        Self {
            query,
            selection,
            trigger,
            began,
            span: began..Monotonic::NEVER,
            parts: [trigger; 2].map(Part::new),
        }
    }

    /// The tally for something that happened at `time`, to `owner` if to anyone.
    pub fn tally(&mut self, time: Monotonic, owner: Option<&Owner>) -> Option<&mut Tally> {
        let takes_samples = match self.query.kind.source {
            DataSource::Clock | DataSource::Counter(_) => true,
            DataSource::Scheduler(_) => self.query.counts(State::Running) || owner.is_none(),
            // Creations are taken from the table of threads.
            DataSource::Probe => false,
        };
        let is_wanted =
            takes_samples && time >= self.began && owner.is_none_or(|owner| self.selection.includes(owner));
        is_wanted.then_some(&mut self.parts[usize::from(time >= self.span.end)].samples)
    }

    /// The counts of its trigger around `time`, if that is `trigger`.
    pub fn loss_counts_at(&mut self, time: Monotonic, trigger: Trigger) -> Option<&mut LossCounts> {
        let part = &mut self.parts[usize::from(time >= self.span.end)];
        let counts = trigger == self.trigger && time >= self.began && self.query.kind.is_sampled();
        counts.then(|| part.seconds.at(time.max(self.span.start)))
    }

    /// The parts before and after the cut, each with its time.
    pub fn windows(&mut self) -> impl Iterator<Item = (Range<Monotonic>, &mut Part)> {
        [self.span.clone(), self.span.end..Monotonic::NEVER].into_iter().zip(&mut self.parts)
    }

    pub fn add_shift(&mut self, shift: &Shift, stack: Option<StackId>) {
        let is_counted = State::ALL.map(|state| self.query.counts(state));
        for (window, part) in self.windows() {
            part.timed += shift.span.end.min(window.end) - shift.span.start.max(window.start);
            let states = State::ALL.into_iter().zip(shift.nanos).zip(&mut part.states);
            for ((state, measured), tally) in states.filter(|((state, _), _)| is_counted[*state as usize]) {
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
        let part = std::mem::replace(&mut self.parts[0], Part::new(self.trigger));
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
        let mut collection = Collection::new(
            Query::default(),
            Selection::default(),
            Trigger::Clock { period: 1 },
            Monotonic(10),
        );
        collection.span.end = Monotonic(20);
        collection.take();
        collection.tally(Monotonic(15), None).unwrap().lost += 1;
        assert!(collection.tally(Monotonic(9), None).is_none());
        assert_eq!(collection.take().1.samples.lost, 1);
    }
}
