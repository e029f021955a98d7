//! Chooses what a query reads: a segment's blocks, or only its overview.

use std::ops::Range;

use super::question::{Opened, Question};
use super::reader::{Place, Reader};
use crate::model::Cause;
use crate::store::Dated;
use crate::time::Monotonic;

/// So many bytes of blocks are as quickly read as overviews are looked at.
const QUICK_BYTES: u64 = 2 << 20;

/// What a query needs of history.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    /// Each sample's thread, or the threads that have ended.
    pub threads: bool,
    /// Each frame's address.
    pub addresses: bool,
    /// Each sample's process, however brief.
    pub processes: bool,
    /// An overview's stacks are for all its time, so it serves only where that is all wanted.
    pub whole_overviews: bool,
}

/// The places that answer `question`, oldest first. Where history lacks what it `needs`, that time is noted as unusable.
///
/// Where an overview would do but blocks would do better, the blocks are read if their `cost`, which is worked out from
/// the overview, stays within `allowance` over all segments.
pub fn plan<'a>(
    reader: &Reader<'a>,
    question: &Question<'_>,
    needs: Needs,
    cost: impl Fn(&Opened<'_>) -> u64,
    allowance: u64,
) -> Vec<Place<'a>> {
    let (span, needs_threads) = (&question.known, needs.threads || question.selection.is_about_threads());
    let blocks = |dated| reader.blocks_of(dated, span);
    let mut sizes = reader.segments().flat_map(blocks).map(|place| place.block.bytes());
    let is_quick = sizes.try_fold(QUICK_BYTES, u64::checked_sub).is_some();
    let is_within = |extent: Range<Monotonic>| span.start <= extent.start && extent.end <= span.end;
    // The blocks of a segment that is wanted whole may never have to be listed.
    let is_whole =
        |dated: &Dated| dated.segment.outline.extent.as_ref().is_some_and(|it| is_within(dated.date(it)));
    let (mut choices, mut total) = (Vec::new(), 0_u64);
    for dated in reader.segments().filter(|&dated| is_whole(dated) || blocks(dated).next().is_some()) {
        let level = dated.segment.level();
        if (needs_threads && !level.has_threads()) || (needs.addresses && !level.has_lines()) {
            reader.unusable.borrow_mut().push((dated.span(), Cause::DetailDropped));
            continue;
        }
        let overview =
            Place::overview_of(dated).filter(|_| !is_quick).and_then(|place| question.open(reader, place));
        // The overview, if it would do, and what the blocks would cost.
        let choice = overview.and_then(|overview| {
            let will_do = !(needs_threads || needs.processes || question.is_about_pids())
                && question.subject().is_none_or(|it| overview.summary.processes.get(it.key).is_some())
                && (!needs.whole_overviews || is_within(overview.place.extent()));
            match question.may_be_in(&overview) {
                true => will_do.then(|| (overview.place, cost(&overview))),
                false => Some((overview.place, 0)),
            }
        });
        total = total.saturating_add(choice.map_or(0, |(_, cost)| cost));
        choices.push((dated, choice));
    }
    let places = choices.into_iter().flat_map(|(dated, choice)| {
        let overview = choice.filter(|&(_, cost)| cost == 0 || total > allowance).map(|(place, _)| place);
        reader.overview_or_blocks(overview, dated, span)
    });
    reader.has_plan.set(true);
    places.collect()
}
