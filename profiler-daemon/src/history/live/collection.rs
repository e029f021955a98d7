//! What one live request has collected.

use std::ops::Range;
use std::time::Duration;

use super::Aggregate;
use crate::history::losses::{LossCounts, Seconds};
use crate::history::select::{Selection, overlap};
use crate::model::{DataSource, Query, ThreadState, Throttled};
use crate::time::{Monotonic, nanos};
use crate::trace::{Interval, Owner, StackId, Trace, Trigger};

/// One collection. A cut divides it in two, until the part before the cut is complete and has been taken.
pub struct Collection {
    pub query: Query,
    pub selection: Selection,
    /// If that is one process: the same for its whole family.
    pub descendants: Option<Selection>,
    /// Whose samples it takes.
    pub trigger: Trigger,
    /// When the first part began. What arrives after its own part was taken joins the next, and is not lost.
    began: Monotonic,
    /// From the start to the cut.
    pub span: Range<Monotonic>,
    /// What lies before the cut, and after it.
    parts: [LivePart; 2],
}

/// What a collection has of one span of time.
pub struct LivePart {
    /// The samples of the collection's trigger.
    pub samples: Aggregate,
    /// By state: the stacks of waits, and as the scheduler's count, the time that was measured.
    pub states: [Aggregate; 3],
    pub throttled: Throttled,
    /// All the time that was measured, in the states that are not wanted too.
    pub timed: Duration,
    pub seconds: Seconds,
    /// The samples that the daemon's own clock has taken of the descendants.
    pub in_descendants: u64,
}

impl LivePart {
    fn new(trigger: Trigger) -> Self {
        let aggregate = || Aggregate::new(trigger.unit_weight());
        let (throttled, timed, seconds, in_descendants) = Default::default();
        Self {
            samples: aggregate(),
            states: [aggregate(), aggregate(), aggregate()],
            throttled,
            timed,
            seconds,
            in_descendants,
        }
    }
}

impl Collection {
    pub fn new(
        query: Query,
        selection: Selection,
        descendants: Option<Selection>,
        trigger: Trigger,
        began: Monotonic,
    ) -> Self {
        Self {
            query,
            selection,
            descendants,
            trigger,
            began,
            span: began..Monotonic::NEVER,
            parts: [trigger; 2].map(LivePart::new),
        }
    }

    /// The aggregate for something that happened at `time`, to `owner` if to anyone.
    pub fn aggregate(&mut self, time: Monotonic, owner: Option<&Owner>) -> Option<&mut Aggregate> {
        let takes_samples = match self.query.kind.source {
            DataSource::Clock | DataSource::Counter(_) => true,
            DataSource::Scheduler(_) => self.query.counts(ThreadState::Running) || owner.is_none(),
            // Creations are taken from the table of threads.
            DataSource::Probe => false,
        };
        let is_wanted =
            takes_samples && time >= self.began && owner.is_none_or(|owner| self.selection.includes(owner));
        is_wanted.then_some(&mut self.parts[usize::from(time >= self.span.end)].samples)
    }

    /// Counts `trace`, if it is a descendant's.
    pub fn count_descendant(&mut self, &Trace { time, ref owner, .. }: &Trace) {
        let is_theirs = Some(owner.process) != self.selection.process
            && self.descendants.as_ref().is_some_and(|it| it.includes(owner));
        self.parts[usize::from(time >= self.span.end)].in_descendants +=
            u64::from(is_theirs && time >= self.began);
    }

    /// Its selections, which may have families to keep up to date.
    pub fn selections(&mut self) -> impl Iterator<Item = &mut Selection> {
        std::iter::once(&mut self.selection).chain(&mut self.descendants)
    }

    /// The counts of its trigger around `time`, if that is `trigger`.
    pub fn loss_counts_at(&mut self, time: Monotonic, trigger: Trigger) -> Option<&mut LossCounts> {
        let part = &mut self.parts[usize::from(time >= self.span.end)];
        let counts = trigger == self.trigger && time >= self.began && self.query.kind.is_sampled();
        counts.then(|| part.seconds.at(time.max(self.span.start)))
    }

    /// The parts before and after the cut, each with its time.
    pub fn windows(&mut self) -> impl Iterator<Item = (Range<Monotonic>, &mut LivePart)> {
        [self.span.clone(), self.span.end..Monotonic::NEVER].into_iter().zip(&mut self.parts)
    }

    pub fn add_interval(&mut self, interval: &Interval, stack: Option<StackId>) {
        let is_counted = ThreadState::ALL.map(|state| self.query.counts(state));
        for (window, part) in self.windows() {
            part.timed += interval.span.end.min(window.end) - interval.span.start.max(window.start);
            let states = ThreadState::ALL.into_iter().zip(interval.nanos).zip(&mut part.states);
            for ((state, measured), aggregate) in states.filter(|((state, _), _)| is_counted[*state as usize])
            {
                let measured = (measured as f64 * overlap(&interval.span, &window)) as u64;
                if measured > 0 {
                    aggregate.add_kernel_cpu(&interval.owner, measured);
                }
                let (Some(wait), Some(stack)) = (&interval.wait, stack) else { continue };
                let span = match state {
                    ThreadState::Running => continue,
                    ThreadState::Runnable => &wait.runnable,
                    ThreadState::Blocked => &wait.blocked,
                };
                let weight =
                    (nanos(span.end - span.start) as f64 * overlap(span, &window) * wait.factor) as u64;
                if weight > 0 {
                    aggregate.add_sample(&interval.owner, stack, weight);
                }
            }
        }
    }

    /// Removes the part before the cut, and returns it with its time.
    pub fn take(&mut self) -> (Range<Monotonic>, LivePart) {
        let part = std::mem::replace(&mut self.parts[0], LivePart::new(self.trigger));
        self.parts.swap(0, 1);
        let rest = self.span.end..Monotonic::NEVER;
        (std::mem::replace(&mut self.span, rest), part)
    }

    /// All its aggregates.
    pub fn aggregates(&self) -> impl Iterator<Item = &Aggregate> {
        self.parts.iter().flat_map(|part| part.states.iter().chain([&part.samples]))
    }

    /// The same, to be changed.
    pub fn aggregates_mut(&mut self) -> impl Iterator<Item = &mut Aggregate> {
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
            None,
            Trigger::Clock { period: 1 },
            Monotonic(10),
        );
        collection.span.end = Monotonic(20);
        collection.take();
        collection.aggregate(Monotonic(15), None).unwrap().lost += 1;
        assert!(collection.aggregate(Monotonic(9), None).is_none());
        assert_eq!(collection.take().1.samples.lost, 1);
    }
}
