//! Keeps a profile that is being built within the memory that is left.

use hashbrown::HashMap;

use super::Context;
use crate::budget::{Budget, Shed};
use crate::history::frames::COPY_BYTES;
use crate::model::{ProfileType, thin};
use crate::trace::{Owner, StackId};

type Key = (*const Owner, StackId);
/// A count and a weight.
type Value<'a> = (&'a Owner, u64, u64);
type Sum<'a> = (Key, Value<'a>);

/// An entry of the builder's table once that has doubled, and of the list that is made from it.
const SUM_BYTES: usize = 4 * size_of::<Sum<'_>>();
/// A sample without its frames.
const SAMPLE_BYTES: usize = 88;
/// A frame in a profile's list.
const LISTED_BYTES: usize = COPY_BYTES + 3 * size_of::<usize>();
/// Smaller profiles fit in the plan's margin.
const FEW_SUMS: usize = 1024;
const FEW_BYTES: usize = 3 * FEW_SUMS * SUM_BYTES;

/// Makes room in a builder's table, which is full, unless there is memory for it to grow. Returns how many
/// samples that has left out.
#[cold]
pub fn before_growing<'a>(budget: &Budget, kind: &ProfileType, table: &mut HashMap<Key, Value<'a>>) -> u64 {
    let mut thinned = 0;
    if table.len() >= FEW_SUMS && table.len() * SUM_BYTES > budget.replies().available() / 2 {
        let mut sums: Vec<Sum<'a>> = table.drain().collect();
        let half = sums.len() / 2;
        thinned = thin_sums(budget, kind, &mut sums, half);
        table.extend(sums);
    }
    table.reserve(1);
    thinned
}

/// Keeps about `keep` of `sums`, and sorts them. Returns how many samples it has left out.
fn thin_sums(budget: &Budget, kind: &ProfileType, sums: &mut Vec<Sum<'_>>, keep: usize) -> u64 {
    let samples = |sums: &[Sum<'_>]| sums.iter().map(|(_, (_, count, _))| count).sum::<u64>();
    let before = samples(sums);
    budget.shed(Shed::Reply);
    sums.sort_unstable_by_key(|((_, stack), (owner, ..))| (owner.process, owner.task.tid, *stack));
    thin(sums, keep, |(_, (_, _, weight))| weight);
    if !kind.is_sampled() {
        sums.iter_mut().for_each(|(_, (_, count, weight))| *count = *weight);
    }
    before - samples(sums)
}

/// Thins `sums` until their samples leave room for rendering them. Returns how many it has left out.
pub fn fit(cx: &Context<'_>, kind: &ProfileType, sums: &mut Vec<Sum<'_>>) -> u64 {
    let budget = cx.budget;
    let some = sums.iter().step_by(sums.len() / 128 + 1);
    let depth = some.clone().map(|((_, stack), _)| cx.tree.frames(*stack).count()).sum::<usize>();
    let depth = depth.div_ceil(some.count().max(1));
    // As much again is kept for rendering. Each frame is listed once.
    let (each, frames) = (2 * (SAMPLE_BYTES + 4 * depth), cx.frames.count());
    let needed = |count: usize| count * each + frames.min(count * depth) * LISTED_BYTES;
    if needed(sums.len()) < FEW_BYTES {
        return 0;
    }
    let room = budget.replies().available().max(FEW_BYTES);
    let most = (room.saturating_sub(frames * LISTED_BYTES) / each).max(room / (each + depth * LISTED_BYTES));
    let thinned = if sums.len() > most { thin_sums(budget, kind, sums, most.max(1)) } else { 0 };
    budget.replies().grant(needed(sums.len()));
    thinned
}
