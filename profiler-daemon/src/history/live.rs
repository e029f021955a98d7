//! Profiles that are being collected for a waiting client.

use std::ops::Range;

use super::losses::LossCounts;
use super::select::Selection;
use super::tally::Tally;
use super::waits::Part;
use crate::model::{ProfileType, Query, State};
use crate::time::Monotonic;
use crate::trace::Owner;

/// Names one collection.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct LiveId(pub(super) u64);

/// One collection. A cut divides it in two, until the part before the cut is complete and has been taken.
pub struct Live {
    pub query: Query,
    pub selection: Selection,
    /// The period of the clock whose samples it takes.
    pub period: u64,
    /// When the first part began. What arrives after its own part was taken joins the next, and is not lost.
    pub began: Monotonic,
    /// From the start to the cut.
    pub span: Range<Monotonic>,
    pub before_cut: Tally,
    pub after_cut: Tally,
    /// The rest of what lies before the cut, and after it.
    pub parts: [Part; 2],
}

impl Live {
    /// The tally for something that happened at `time`, to `owner` if to anyone.
    pub fn tally(&mut self, time: Monotonic, owner: Option<&Owner>) -> Option<&mut Tally> {
        // Creations are taken from the table of threads.
        let kind = self.query.kind;
        let is_wanted = (kind.counts(State::Running) || (kind.has_waits() && owner.is_none()))
            && time >= self.began
            && owner.is_none_or(|owner| self.selection.includes(owner));
        is_wanted.then_some(if time < self.span.end { &mut self.before_cut } else { &mut self.after_cut })
    }

    /// The counts of its clock around `time`, if that is the clock of `period`.
    pub fn loss_counts_at(&mut self, time: Monotonic, period: u64) -> Option<&mut LossCounts> {
        let part = &mut self.parts[usize::from(time >= self.span.end)];
        let counts = period == self.period
            && time >= self.began
            && !matches!(self.query.kind, ProfileType::ThreadCreate { .. });
        counts.then(|| part.seconds.at(time.max(self.span.start)))
    }

    /// Removes the part before the cut.
    pub fn take(&mut self) -> (Range<Monotonic>, Tally, Part) {
        let part = std::mem::take(&mut self.parts[0]);
        self.parts.swap(0, 1);
        let rest = self.span.end..Monotonic::NEVER;
        let after_cut = std::mem::take(&mut self.after_cut);
        (std::mem::replace(&mut self.span, rest), std::mem::replace(&mut self.before_cut, after_cut), part)
    }

    /// All its tallies.
    pub fn tallies(&self) -> impl Iterator<Item = &Tally> {
        [&self.before_cut, &self.after_cut].into_iter().chain(self.parts.iter().flat_map(|part| &part.states))
    }

    /// The same, to be changed.
    pub fn tallies_mut(&mut self) -> impl Iterator<Item = &mut Tally> {
        let of_states = self.parts.iter_mut().flat_map(|part| &mut part.states);
        [&mut self.before_cut, &mut self.after_cut].into_iter().chain(of_states)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_arrives_after_its_part_was_taken_joins_the_next() {
        let (query, selection, before_cut, after_cut, parts) = Default::default();
        let (began, span) = (Monotonic(10), Monotonic(10)..Monotonic(20));
        let mut live = Live { query, selection, period: 1, began, span, before_cut, after_cut, parts };
        live.take();
        live.tally(Monotonic(15), None).unwrap().lost += 1;
        assert!(live.tally(Monotonic(9), None).is_none());
        assert_eq!(live.take().1.lost, 1);
    }
}
