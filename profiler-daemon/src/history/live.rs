//! Profiles that are being collected for a waiting client.

use std::ops::Range;

use super::select::Selection;
use super::tally::Tally;
use crate::model::{ProfileType, Query};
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
}

impl Live {
    /// The tally for something that happened at `time`, to `owner` if to anyone.
    pub fn tally(&mut self, time: Monotonic, owner: Option<&Owner>) -> Option<&mut Tally> {
        // Creations are taken from the table of threads.
        let is_wanted = self.query.kind == ProfileType::Cpu
            && time >= self.began
            && owner.is_none_or(|owner| self.selection.includes(owner));
        is_wanted.then_some(if time < self.span.end { &mut self.before_cut } else { &mut self.after_cut })
    }

    /// Removes the part before the cut.
    pub fn take(&mut self) -> (Range<Monotonic>, Tally) {
        let rest = self.span.end..Monotonic::NEVER;
        let after_cut = std::mem::take(&mut self.after_cut);
        (std::mem::replace(&mut self.span, rest), std::mem::replace(&mut self.before_cut, after_cut))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_arrives_after_its_part_was_taken_joins_the_next() {
        let (query, selection, before_cut, after_cut) = Default::default();
        let (began, span) = (Monotonic(10), Monotonic(10)..Monotonic(20));
        let mut live = Live { query, selection, period: 1, began, span, before_cut, after_cut };
        live.take();
        live.tally(Monotonic(15), None).unwrap().lost += 1;
        assert!(live.tally(Monotonic(9), None).is_none());
        assert_eq!(live.take().1.lost, 1);
    }
}
