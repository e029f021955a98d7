//! A block in the making, out of blocks that have more detail.

use std::io::{self, Seek, Write};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::{HashMap, HashSet};

use super::dictionary::{Dictionary, Import};
use super::index::{Part, RecordWriter, kind};
use super::level::Level;
use super::roster::Roster;
use super::stacks::{StackSet, StoredStacks, Weighted, encode_stacks};
use super::summary::{Cell, LossRow, StoredStack, Summary, merge_threads, without_process};
use super::summary_writer::SummaryWriter;
use super::thinning::{thin_at_random, thin_in_balance};
use crate::time::Monotonic;
use crate::trace::{Owner, ProcessKey};

/// A process or thread is brief if it lived for less than this, and within one block.
const BRIEF: Duration = Duration::from_secs(10);
/// However old it is, a block keeps about this many stacks. That holds each function within half a point.
const FEWEST_STACKS: u64 = 2000;
/// An overview is first thinned at random, to this many times its final size.
const OVERVIEW_CANDIDATES: u64 = 4;

/// What a draft is for.
#[derive(Clone, Copy)]
pub enum Purpose {
    Block,
    /// The overview of a segment.
    Overview {
        /// What one of its stacks may stand for.
        threshold: u64,
        /// A brief process with less weight than this is not listed.
        least_listed: u64,
    },
}

/// One block, as it was read.
pub struct Source<'a> {
    pub summary: &'a Summary,
    pub stacks: &'a StoredStacks,
    pub dictionary: &'a Dictionary,
    pub extent: Range<Monotonic>,
    /// The part of that which lies within its segment.
    pub span: Range<Monotonic>,
    pub level: Level,
}

impl Source<'_> {
    fn is_brief(&self, started: Monotonic, ended: Option<Monotonic>) -> bool {
        started >= self.span.start && ended.is_some_and(|ended| ended - started < BRIEF)
    }
}

pub struct Draft {
    purpose: Purpose,
    level: Level,
    period: u64,
    set: StackSet,
    /// Their strata are cells.
    rows: Vec<Weighted>,
    summary: SummaryWriter,
    roster: Roster<StoredStack>,
    /// In an overview, all stacks of an owner belong to its first cell.
    first_cells: HashMap<u32, u32>,
    extent: Option<Range<Monotonic>>,
    needs_thinning: bool,
}

impl Draft {
    pub fn new(purpose: Purpose, level: Level, period: u64) -> Self {
        let (set, rows, roster, first_cells, extent) = Default::default();
        let (summary, needs_thinning) = (SummaryWriter::new(period, level), false);
        Self { purpose, level, period, set, rows, summary, roster, first_cells, extent, needs_thinning }
    }

    /// How many rows it would have without thinning, at most.
    pub fn rows(&self) -> u64 {
        (self.rows.len().max(self.set.tree.bytes() / 128)
            + self.roster.processes.len()
            + self.roster.threads.len()) as u64
    }

    pub fn bytes(&self) -> usize {
        let records = self.roster.processes.allocation_size() + self.roster.threads.allocation_size();
        self.set.bytes() + size_of_val(&self.rows[..]) + self.summary.bytes() + records
    }

    fn is_overview(&self) -> bool {
        matches!(self.purpose, Purpose::Overview { .. })
    }

    /// Adds the block that follows those which it has. If that fails, it is of no further use.
    pub fn add(&mut self, source: &Source<'_>) -> io::Result<()> {
        let (summary, import) = (source.summary, &mut Import::new(source.dictionary, self.level.has_lines()));
        let known = self.extent.take().unwrap_or(source.extent.clone());
        self.extent = Some(known.start.min(source.extent.start)..known.end.max(source.extent.end));
        self.needs_thinning |= self.is_overview() || source.level.thinning() < self.level.thinning();

        let left_out = self.left_out(source);
        self.add_records(source, &left_out, import);
        let has_threads = self.level.has_threads() && !self.is_overview();
        let owner = |owner: &Arc<Owner>| match owner.process {
            process if left_out.contains(&process) => self.summary.owner(&without_process(owner)),
            _ if has_threads => self.summary.owner(owner),
            _ => self.summary.owner(&merge_threads(owner)),
        };
        let owners: Vec<u32> = summary.owners.iter().map(owner).collect();

        let width = self.level.bucket_seconds();
        let (bucket, mut counted) = (|second: u64| second / width * width, HashSet::new());
        let mut strata = Vec::with_capacity(summary.cells.len());
        for cell in &summary.cells {
            let (owner, process) = (owners[cell.owner as usize], summary.owners[cell.owner as usize].process);
            let folded =
                u32::from(cell.samples > 0 && left_out.contains(&process) && counted.insert(process));
            let number = self.summary.add_cell(Cell { second: bucket(cell.second), owner, folded, ..*cell });
            strata.push(if self.is_overview() {
                *self.first_cells.entry(owner).or_insert(number)
            } else {
                number
            });
        }
        summary
            .losses
            .iter()
            .for_each(|&loss| self.summary.add_loss(LossRow { second: bucket(loss.second), ..loss }));
        for (second, members, throttled) in &summary.throttling {
            let members = members.iter().filter_map(|&member| owners.get(member as usize).copied()).collect();
            self.summary.add_throttling(bucket(*second), members, *throttled);
        }

        let rows = source
            .stacks
            .rows(self.period)
            .map(|row| Weighted { stratum: strata[row.stratum as usize], ..row });
        let rows = match self.purpose {
            Purpose::Block => rows.collect(),
            Purpose::Overview { threshold, .. } => {
                thin_at_random(rows, threshold / OVERVIEW_CANDIDATES, strata.len() as u64)
            }
        };
        self.rows.append(&mut self.set.import(source.stacks, rows, import)?);
        Ok(())
    }

    /// The brief processes of `source` that count only for their names, labels and users.
    fn left_out(&self, source: &Source<'_>) -> HashSet<ProcessKey> {
        let (summary, mut weights) = (source.summary, HashMap::<ProcessKey, u64>::new());
        for cell in summary.cells.iter().filter(|cell| cell.samples > 0) {
            let weight = weights.entry(summary.owners[cell.owner as usize].process).or_default();
            *weight = weight.saturating_add(cell.weight);
        }
        let least = match self.purpose {
            Purpose::Overview { least_listed, .. } => least_listed.max(1),
            Purpose::Block => 1,
        };
        let creators =
            summary.threads.values().filter_map(|thread| Some(thread.creation.as_ref()?.0.process));
        weights.extend(creators.filter(|_| !self.is_overview()).map(|process| (process, u64::MAX)));
        let brief =
            summary.processes.iter().filter(|it| source.is_brief(it.started, it.ended)).map(|it| it.key);
        brief
            .filter(|key| {
                weights.get(key).is_none_or(|&it| it < least) && !self.roster.processes.contains_key(key)
            })
            .collect()
    }

    fn add_records(&mut self, source: &Source<'_>, left_out: &HashSet<ProcessKey>, import: &mut Import<'_>) {
        self.roster.follow(source.summary, source.span.end);
        let mut kept = source.summary.processes.clone();
        kept.retain(|record| !left_out.contains(&record.key));
        let mut processes: Vec<_> = kept.iter().collect();
        processes.sort_unstable_by_key(|record| (record.started, record.pid));
        for record in processes {
            self.summary.process_slot(record.key);
            self.roster.add_process(record);
        }

        let has_all = self.level.has_threads() && !self.is_overview();
        let mut threads: Vec<_> = source.summary.threads.values().collect();
        threads.retain(|it| {
            let has_ended_here = it.record.started >= source.span.start && it.record.ended.is_some();
            !left_out.contains(&it.record.process) && (has_all || !has_ended_here)
        });
        threads.sort_unstable_by_key(|thread| (thread.record.started, thread.record.tid));
        let mut stacks: HashMap<usize, Option<StoredStack>> = HashMap::new();
        for thread in threads {
            self.summary.thread_slot(thread.record.key);
            self.roster.add_thread(thread, |frames| {
                let copy =
                    || frames.iter().map(|&frame| import.frame(frame, &mut self.set.dictionary)).collect();
                stacks.entry(frames.as_ptr().addr()).or_insert_with(copy).clone()
            });
        }
    }

    /// Thins the stacks. A program with little of the time gets more than its share of them, so that its own profile
    /// stays useful.
    fn thin(&mut self) {
        let mut weights: HashMap<u32, f64> = HashMap::new();
        self.summary
            .new_cells()
            .for_each(|(cell, class)| *weights.entry(class).or_default() += cell.weight as f64);
        let total: f64 = self.summary.new_cells().map(|(cell, _)| cell.weight as f64).sum();
        let most = match self.purpose {
            Purpose::Overview { threshold, .. } => threshold,
            Purpose::Block => {
                self.period.saturating_mul(self.level.thinning()).min(total as u64 / FEWEST_STACKS)
            }
        };
        let threshold = |(_, class): (&Cell, u32)| (most as f64 * (weights[&class] / total).sqrt()) as u64;
        let thresholds: Vec<u64> = self.summary.new_cells().map(threshold).collect();
        thin_in_balance(&mut self.rows, &self.set, |cell| thresholds[cell as usize]);
    }

    /// Writes it as `block`, and adds its frames to `dictionary`. False if it is empty.
    pub fn write(
        mut self,
        block: u32,
        dictionary: &mut Dictionary,
        record: &mut RecordWriter<impl Write + Seek>,
    ) -> io::Result<bool> {
        let Some(extent) = self.extent.take() else { return Ok(false) };
        if self.needs_thinning {
            self.thin();
        }
        let Self { set, mut rows, mut summary, roster, period, .. } = self;
        let mut import = Import::new(&set.dictionary, true);
        let mut number = |frame: u32, into: &mut Dictionary| import.frame(frame, into).unwrap_or_default();

        let mut processes: Vec<_> =
            roster.processes.values().map(|it| (summary.process_slot(it.key), it)).collect();
        processes.sort_unstable_by_key(|(slot, _)| *slot);
        processes.into_iter().for_each(|(_, record)| summary.add_process(record));
        let mut threads: Vec<_> =
            roster.threads.values().map(|it| (summary.thread_slot(it.record.key), it)).collect();
        threads.sort_unstable_by_key(|(slot, _)| *slot);
        for (_, thread) in threads {
            let frames = thread.creation.iter().flat_map(|(_, frames)| frames.iter());
            summary.add_thread(thread, &frames.map(|&frame| number(frame, dictionary)).collect::<Vec<_>>());
        }

        let part = Part { block, from: extent.start.0, until: extent.end.0, ..Part::default() };
        record.add(
            Part { kind: kind::SUMMARY, rows: summary.new_records() as u64, ..part },
            &summary.gained(),
        )?;
        drop((summary, roster));
        let (stacks, size) =
            encode_stacks(&set.tree, &mut rows, period, dictionary, |id, into| number(id.0, into));
        record.add(size.describe(part), &stacks)?;
        Ok(true)
    }
}
