//! CPU profiles of the past.
//!
//! A profile has every stack while it is small enough. Otherwise rare stacks are merged before their frames are read, so
//! that its cost does not grow with its range.

use std::cell::LazyCell;
use std::sync::Arc;
use std::{io, thread};

use hashbrown::HashMap;

use super::chosen::{Chooser, Chosen, Stacks};
use super::plan::{Needs, plan};
use super::question::{Opened, Question};
use super::reader::{Place, Reader};
use crate::history::query::{Builder, Context, new_stack_set};
use crate::history::select::overlap;
use crate::model::{Detail, Filter, Lived, Profile, Query, QueryError, Role};
use crate::store::{Dictionary, Import, Level, Meaning, StackSet, Totals, Weighted};
use crate::time::WallClock;
use crate::trace::{NamedStack, Owner, StackId, ThreadKey};

/// A profile's size is counted in frames. A stack counts as so many more.
const STACK_SIZE: f64 = 20.0;
/// One that is thinned gets this size for each byte of the budget.
const SIZE_PER_BYTE: f64 = 1.0 / 128.0;
/// The memory that each unit of size takes, until it is rendered.
const BYTES_PER_SIZE: f64 = 10.0;
/// A profile stays whole up to this many times that size.
const WHOLE_FACTOR: f64 = 8.0;
/// Stacks repeat from block to block. So whole is worth a try up to this many times the size that blocks add up to.
const HOPEFUL_FACTOR: f64 = 20.0;
/// Beyond so many bytes of blocks, overviews are read where they will do.
const MOST_BLOCK_BYTES: u64 = 12 << 20;
/// Each attempt at least doubles what a stack stands for.
const MOST_ATTEMPTS: usize = 4;

/// How much of some places is chosen.
#[derive(Default)]
struct Extent {
    stacks: f64,
    size: f64,
    weight: f64,
}

pub fn profile(reader: &Reader<'_>, question: &Question<'_>, query: &Query) -> Result<Profile, QueryError> {
    let Detail { threads, processes, .. } = query.detail;
    let needs = Needs { threads, addresses: query.range.is_some(), whole_overviews: true, processes };
    let cost = |overview: &Opened<'_>| overview.place.dated.segment.outline.bytes;
    let places = plan(reader, question, needs, cost, MOST_BLOCK_BYTES);

    let budget = reader.past.budget;
    let (usual, room) = (budget.plan().limit as f64 * SIZE_PER_BYTE, reader.room as f64 / BYTES_PER_SIZE);
    let (aim, most) = (usual.min(room / 2.0), (usual * WHOLE_FACTOR).min(room));
    let chosen = LazyCell::new(|| measure(reader, question, &places, *question.filter == Filter::default()));
    let thinned = || (chosen.weight * chosen.size / (aim * chosen.stacks).max(1.0)) as u64 + 1;
    let is_hopeful = |extent: &Extent| extent.size <= usual * HOPEFUL_FACTOR;
    let mut threshold = if is_hopeful(&measure(reader, question, &places, true)) || is_hopeful(&chosen) {
        0
    } else {
        thinned()
    };
    for _ in 0..MOST_ATTEMPTS {
        let (mut sum, mut chooser) =
            (Sum::new(reader, query), Chooser::new(reader, question, threshold, query.detail));
        let fits = thread::scope(|scope| {
            sum.add_all(chooser.choose(&places, scope), most, || (threshold == 0).then(|| chosen.weight))
        });
        if fits {
            return sum.finish(question, chooser, &places);
        }
        threshold = thinned().max(threshold.saturating_mul(2));
    }
    Err(QueryError::no_memory())
}

/// How much of `places` is chosen. If the filter `is_ignored`, no summary is read.
fn measure<'a>(
    reader: &Reader<'a>,
    question: &Question<'_>,
    places: &[Place<'a>],
    is_ignored: bool,
) -> Extent {
    let mut sum = Extent::default();
    for &place in places {
        let [stacks, frames, weight] = place.block.stacks_in(&place.dated.undate(&question.known));
        let share = match place.dated.segment.level() {
            // Its parts are only a few seconds long.
            Level::LOG if is_ignored => 1.0,
            _ if is_ignored => overlap(&place.extent(), &question.known),
            _ => question.open(reader, place).map_or(0.0, |opened| {
                let cells = opened.summary.cells.iter();
                cells.map(|it| it.weight as f64 * question.share_of(reader, &opened, it)).sum::<f64>()
                    / weight.max(1.0)
            }),
        };
        sum.stacks += stacks * share;
        sum.size += (frames + stacks * STACK_SIZE) * share;
        sum.weight += weight * share;
    }
    sum
}

/// A profile's stacks so far.
struct Sum<'a> {
    reader: &'a Reader<'a>,
    query: &'a Query,
    set: StackSet,
    totals: HashMap<(u32, StackId), Totals>,
    creations: HashMap<ThreadKey, (Arc<Owner>, NamedStack)>,
    size: f64,
    weight: f64,
    /// How many samples the weights stand for, each at its own segment's rate.
    due: f64,
    /// The sum of the weights that merging has moved to other stacks, and of their squares.
    moved: (f64, f64),
}

impl<'a> Sum<'a> {
    fn new(reader: &'a Reader<'a>, query: &'a Query) -> Self {
        let (totals, creations, size, weight, due, moved) = Default::default();
        Self { reader, query, set: new_stack_set(), totals, creations, size, weight, due, moved }
    }

    /// Adds `blocks`. False once its size is over `most`, or is bound to be by the time that it has the `whole` weight.
    fn add_all<'scope>(
        &mut self,
        blocks: impl Iterator<Item = Chosen<'a, 'scope>>,
        most: f64,
        whole: impl Fn() -> Option<f64>,
    ) -> bool {
        let (reader, mut blocks) = (self.reader, blocks.peekable());
        while let Some(mut first) = blocks.next() {
            // Looking at the next block begins to read it.
            reader.has_room().then(|| blocks.peek());
            let dated = first.opened.place.dated;
            let fail = |error: &io::Error| reader.fail(dated, dated.span(), error);
            let dictionary = first.dictionary.take().and_then(|it| it.wait().inspect_err(fail).ok());
            let (mut import, mut first) = (dictionary.as_ref().map(|it| Import::new(it, true)), Some(first));
            while let Some(block) = first.take().or_else(|| blocks.next_if(|it| it.dictionary.is_none())) {
                reader.has_room().then(|| blocks.peek());
                let (size, weight, stacks) = (self.size, self.weight, block.stacks.wait());
                let Some(import) = &mut import else { continue };
                self.add_block(&block.opened, stacks, import);
                // The first block's stacks are all new, so it tells nothing of the rest.
                let is_telling = size > 0.0 && self.size > most / 8.0 && self.weight > weight;
                let foreseen = |whole: f64| {
                    self.size + (self.size - size) / (self.weight - weight) * (whole - self.weight)
                };
                if self.size.max(self.set.bytes() as f64 / BYTES_PER_SIZE) > most
                    || (is_telling && whole().is_some_and(|it| foreseen(it) > 1.5 * most))
                {
                    return false;
                }
            }
        }
        true
    }

    fn add_block(&mut self, opened: &Opened<'_>, stacks: Stacks, import: &mut Import<'_>) {
        let (place, period) = (&opened.place, opened.place.dated.segment.period());
        stacks.failures.into_iter().for_each(|(span, error)| self.reader.fail(place.dated, span, &error));
        let rows = self.set.import(&stacks.stored, stacks.rows, import);
        let rows =
            rows.inspect_err(|error| self.reader.fail(place.dated, place.span(), error)).unwrap_or_default();
        let [stacks, frames, _] = place.block.stacks_in(&place.block.extent);
        let known = self.totals.len();
        for Weighted { stack, stratum, totals } in rows {
            *self.totals.entry((stratum, stack)).or_default() += totals;
            self.weight += totals.weight as f64;
            self.due += totals.weight as f64 / period as f64;
            if totals.own < totals.samples {
                let moved = totals.weight as f64 * (1.0 - totals.own as f64 / totals.samples as f64);
                self.moved = (self.moved.0 + moved, self.moved.1 + moved * moved);
            }
        }
        self.size += (self.totals.len() - known) as f64 * (frames / stacks.max(1.0) + STACK_SIZE);
        if self.query.detail.creators {
            self.add_creations(opened, import.from);
        }
    }

    fn add_creations(&mut self, opened: &Opened<'_>, dictionary: &Dictionary) {
        let (mut frames, mut stacks) = (dictionary.reader(), HashMap::new());
        for (owner, _) in opened.summary.owners.iter().zip(&opened.chosen).filter(|(_, chosen)| **chosen) {
            if let Some((creator, stack)) =
                opened.summary.threads.get(&owner.thread).and_then(|it| it.creation.as_ref())
            {
                let mut named =
                    || NamedStack::clone(stacks.entry(stack).or_insert_with(|| frames.stack(stack)));
                self.creations.entry(owner.thread).or_insert_with(|| (Arc::clone(creator), named()));
            }
        }
    }

    fn finish(
        self,
        question: &Question<'_>,
        Chooser { tally, lifetimes, owners, .. }: Chooser<'_>,
        places: &[Place<'a>],
    ) -> Result<Profile, QueryError> {
        let Self { reader, query, set, totals, creations, due, moved, .. } = self;
        let (missing, range) = (tally.missing()?, tally.range());
        let mut owners: Vec<_> = owners.into_iter().collect();
        owners.sort_unstable_by_key(|(_, number)| *number);
        let StackSet { dictionary, tree } = set;
        let mut frames = dictionary.reader().all();
        drop(dictionary);
        (reader.past.rename)(
            frames
                .iter_mut()
                .filter_map(|it| if let Meaning::Frame(it) = it { Some(it) } else { None })
                .collect(),
        );
        let (known, budget) = (&reader.snapshot.namesakes.iter().collect::<Vec<_>>(), reader.past.budget);
        let roles: HashMap<_, Role> =
            owners.iter().map(|((owner, role), _)| (Arc::as_ptr(owner), *role)).collect();
        let (role, creation) =
            (&|it: &Owner| roles[&std::ptr::from_ref(it)], &|key| creations.get(&key).cloned());
        let cx = Context { tree: &tree, frames: &frames, known, role, creation, budget };

        let (mut builder, mut sum) = (Builder::new(query.kind, budget), Totals::default());
        builder.completeness = tally.counts;
        for ((owner, stack), totals) in totals {
            builder.add_stack(&owners[owner as usize].0.0, stack, totals.samples, totals.weight);
            sum += totals;
        }
        let newest = places.last().map(|place| place.dated).or(reader.snapshot.segments.last());
        let mut profile = builder.finish(&cx, query, range, newest.map_or(1, |dated| dated.segment.period()));
        let counts = &mut profile.completeness;
        counts.lived = Lived::For(lifetimes.with_data(range, &missing, WallClock::DATES));
        counts.merged_at_once = (moved.1 / moved.0.max(1.0)) as u64;
        let shown = (counts.samples + counts.samples_thinned_for_memory) as f64 / sum.samples.max(1) as f64;
        counts.samples_thinned = ((due - sum.samples as f64) * shown + 0.001) as u64;
        (counts.samples_merged, counts.missing) =
            ((((sum.samples - sum.own) as f64 * shown) as u64).min(counts.samples), missing);
        if profile.samples.is_empty() {
            counts.empty = Some(question.explain(reader, places, |it| it.why_empty(query.kind, counts)));
        }
        Ok(profile)
    }
}
