//! Reads the stacks that a profile chooses from each block. Other threads decode them, while the profile takes in the
//! block before.

use std::io;
use std::ops::Range;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread::{Scope, ScopedJoinHandle};

use hashbrown::HashMap;

use super::coverage::Tally;
use super::question::{Opened, Question, role_of};
use super::reader::{Place, Reader};
use crate::model::{Detail, Lifetimes, Role};
use crate::store::{
    Cell, Dated, Dictionary, Snapshot, StoredStacks, Summary, Totals, Weighted, merge_threads,
    thin_at_random, without_process,
};
use crate::time::Monotonic;
use crate::trace::{Owner, ProcessKey};

/// Opens blocks in turn.
pub struct Chooser<'a> {
    reader: &'a Reader<'a>,
    question: &'a Question<'a>,
    /// Stacks that weigh less are merged.
    threshold: u64,
    detail: Detail,
    pub tally: Tally<'a>,
    pub lifetimes: Lifetimes,
    /// The number of each stratum. Roles keep strata apart only if they are asked for.
    pub owners: HashMap<(Arc<Owner>, Role), u32>,
}

/// A block that has chosen samples.
pub struct Chosen<'a, 'scope> {
    pub opened: Opened<'a>,
    /// Only the first of a segment has it.
    pub dictionary: Option<Reading<'scope, io::Result<Dictionary>>>,
    pub stacks: Reading<'scope, Stacks>,
}

/// What another thread is reading.
pub struct Reading<'scope, T>(ScopedJoinHandle<'scope, T>);

impl<T> Reading<'_, T> {
    pub fn wait(self) -> T {
        self.0.join().unwrap_or_else(|panic| resume_unwind(panic))
    }
}

/// A block's stacks.
pub struct Stacks {
    pub stored: StoredStacks,
    /// The chosen ones among them, thinned.
    pub rows: Vec<Weighted<u32>>,
    /// The dates of the parts that could not be read.
    pub failures: Vec<(Range<Monotonic>, io::Error)>,
}

impl<'a> Chooser<'a> {
    pub fn new(reader: &'a Reader<'a>, question: &'a Question<'a>, threshold: u64, detail: Detail) -> Self {
        let (tally, owners) = (Tally::new(reader, question), HashMap::new());
        Self { reader, question, threshold, detail, tally, lifetimes: Lifetimes::default(), owners }
    }

    /// Counts each of `places` as it is asked for, and begins to read those that have chosen samples.
    pub fn choose<'scope>(
        &mut self,
        places: &[Place<'a>],
        scope: &'scope Scope<'scope, '_>,
    ) -> impl Iterator<Item = Chosen<'a, 'scope>>
    where
        'a: 'scope,
    {
        let (reader, snapshot) = (self.reader, self.reader.snapshot);
        let read_dictionary = move |dated: &'a Dated| {
            Reading(scope.spawn(move || snapshot.read(&dated.segment, || dated.segment.dictionary())))
        };
        // A brief profile takes longest over its dictionary, and its first segment nearly always has samples.
        let mut early = places.first().map(|first| (first.dated, read_dictionary(first.dated)));
        let mut previous: Option<&Dated> = None;
        let mut ahead: Option<Reading<'scope, io::Result<Summary>>> = None;
        places.iter().enumerate().filter_map(move |(index, &place)| {
            // One that has failed is read again, and reported then.
            if let Some(Ok(summary)) = ahead.take().map(Reading::wait) {
                reader.keep_summary(&place, summary);
            }
            let next =
                places.get(index + 1).filter(|next| reader.has_room() && reader.cached(next).is_none());
            ahead = next.map(|&next| {
                reader.make_room_for_summary();
                Reading(scope.spawn(move || snapshot.read(&next.dated.segment, || next.summary())))
            });
            let (opened, stacks) = self.begin(place, scope)?;
            let is_its = |dated: &Dated| std::ptr::eq(dated, place.dated);
            let is_first = !previous.replace(place.dated).is_some_and(is_its);
            let begun = early.take().filter(|(dated, _)| is_its(dated)).map(|(_, reading)| reading);
            let dictionary = is_first.then(|| begun.unwrap_or_else(|| read_dictionary(place.dated)));
            Some(Chosen { opened, dictionary, stacks })
        })
    }

    /// Counts the block at `place`, and begins to read its stacks if any are chosen.
    fn begin<'scope>(
        &mut self,
        place: Place<'a>,
        scope: &'scope Scope<'scope, '_>,
    ) -> Option<(Opened<'a>, Reading<'scope, Stacks>)>
    where
        'a: 'scope,
    {
        let (reader, question, snapshot) = (self.reader, self.question, self.reader.snapshot);
        let opened = question.open(reader, place)?;
        self.tally.add(&opened);
        add_lives(&opened, &mut self.lifetimes);
        let cells = &opened.summary.cells;
        let shares: Vec<f64> = cells.iter().map(|it| question.share_of(reader, &opened, it)).collect();
        cells.iter().zip(&shares).find(|&(cell, &share)| cell.weight > 0 && share > 0.0)?;

        let strata = self.strata(&opened, &shares);
        let part = |(cell, share): (&Cell, f64)| {
            strata[cell.owner as usize].filter(|_| share > 0.0).map(|stratum| (stratum, share))
        };
        let parts: Vec<_> = cells.iter().zip(shares).map(part).collect();
        let (span, threshold) = (&question.known, self.threshold);
        let stacks = Reading(scope.spawn(move || read(snapshot, place, span, &parts, threshold)));
        Some((opened, stacks))
    }

    /// For each owner of the block that has chosen samples, the number of the owner that they go to. Threads that have less
    /// than one stack's weight go together, and so do such processes of one name.
    fn strata(&mut self, opened: &Opened<'_>, shares: &[f64]) -> Vec<Option<u32>> {
        let owners = &opened.summary.owners;
        let (mut weights, mut of_process) = (vec![0.0; owners.len()], HashMap::<ProcessKey, f64>::new());
        for (cell, share) in opened.summary.cells.iter().zip(shares) {
            weights[cell.owner as usize] += cell.weight as f64 * share;
        }
        for (owner, weight) in owners.iter().zip(&weights).filter(|(_, weight)| **weight > 0.0) {
            *of_process.entry(owner.process).or_default() += weight;
        }
        let (threshold, detail) = (self.threshold as f64, self.detail);
        let keeps_processes = detail.processes || self.question.selection.process.is_some();
        let stratum = |(owner, weight): (&Arc<Owner>, f64)| {
            let role = if detail.roles { role_of(owner, &opened.summary) } else { Role::default() };
            let owner = match weight {
                0.0 => return None,
                _ if weight >= threshold || self.question.filter.tid.is_some() => Arc::clone(owner),
                _ if of_process[&owner.process] >= threshold || keeps_processes => {
                    Arc::new(merge_threads(owner))
                }
                _ => Arc::new(without_process(owner)),
            };
            let next = self.owners.len() as u32;
            Some(*self.owners.entry((owner, role)).or_insert(next))
        };
        owners.iter().zip(weights).map(stratum).collect()
    }
}

/// Adds when the chosen processes lived within one block.
fn add_lives(opened: &Opened<'_>, lifetimes: &mut Lifetimes) {
    let (summary, selection, block) = (&opened.summary, &opened.selection, opened.place.span());
    let is_chosen: Vec<bool> =
        summary.owners.iter().map(|owner| selection.includes_process_of(owner)).collect();
    // For each process, when it ran under a name and labels that are not chosen, and under ones that are.
    let mut ran: HashMap<ProcessKey, [Option<Range<Monotonic>>; 2]> = HashMap::new();
    for cell in &summary.cells {
        let (owner, bucket) = (cell.owner as usize, opened.bucket(cell.second));
        match summary.owners[owner].process {
            // An overview has brief processes only as their sums.
            ProcessKey::NONE if is_chosen[owner] => lifetimes.add(bucket),
            process => {
                let span = ran.entry(process).or_default()[usize::from(is_chosen[owner])]
                    .get_or_insert(bucket.clone());
                *span = span.start.min(bucket.start)..span.end.max(bucket.end);
            }
        }
    }
    for record in summary.processes.iter() {
        let life =
            record.started.max(block.start)..record.ended.map_or(block.end, |ended| ended.min(block.end));
        let span = match (ran.get(&record.key), selection.includes_process(record)) {
            (Some([Some(_), Some(chosen)]), true) => chosen.start..life.end,
            (Some([_, Some(chosen)]), false) => life.start..chosen.end,
            (Some([Some(other), None]), true) => other.end..life.end,
            (_, true) => life.clone(),
            (_, false) => continue,
        };
        lifetimes.add(span.start.max(life.start)..span.end.min(life.end));
    }
}

/// Reads the block at `place` as far as it may lie in `span`. `parts` has the stratum and the share of each chosen cell.
fn read(
    snapshot: &Snapshot,
    place: Place<'_>,
    span: &Range<Monotonic>,
    parts: &[Option<(u32, f64)>],
    threshold: u64,
) -> Stacks {
    let (dated, mut failures) = (place.dated, Vec::new());
    let stored = snapshot.read(&dated.segment, || {
        let on_error = |part, error| failures.push((dated.date(&part), error));
        Ok(dated.segment.stacks(place.block, parts.len(), &dated.undate(span), on_error))
    });
    let stored = stored.map_err(|error| failures.push((place.span(), error))).unwrap_or_default();
    let mut sums: HashMap<u32, Totals> = HashMap::new();
    let chosen = stored.rows(dated.segment.period()).filter_map(|mut row| {
        let (stratum, share) = parts[row.stratum as usize]?;
        if share < 1.0 {
            row.totals = take_share(row.totals, share, sums.entry(row.stratum).or_default());
        }
        (row.totals.weight > 0).then_some(Weighted { stratum, ..row })
    });
    let rows = thin_at_random(chosen, threshold, parts.len() as u64);
    Stacks { stored, rows, failures }
}

/// That `share` of `totals`, which are added to their cell's `sum`. Parts are rounded as running sums, so that a cell's add
/// up to what a series has for it.
fn take_share(totals: Totals, share: f64, sum: &mut Totals) -> Totals {
    let (before, scaled) = (*sum, |value: u64| (value as f64 * share).round() as u64);
    *sum += totals;
    let samples = scaled(sum.samples) - scaled(before.samples);
    let own = if totals.own == totals.samples { samples } else { scaled(totals.own).min(samples) };
    Totals { samples, own, weight: scaled(sum.weight) - scaled(before.weight) }
}
