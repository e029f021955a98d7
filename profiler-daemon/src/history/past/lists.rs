//! The list of processes.

use std::cmp::Reverse;
use std::time::Duration;

use hashbrown::{HashMap, HashSet};

use super::coverage::Tally;
use super::plan::{Needs, plan};
use super::question::{Opened, Question};
use super::reader::{Place, Reader};
use super::usage::{self, Usage};
use crate::history::select::ALL_TIME;
use crate::model::{Empty, Listing, ProcessSummary, QueryError};
use crate::store::Roster;
use crate::time::WallClock;
use crate::trace::{ProcessKey, ProcessRecord};

/// Of the processes that have ended, only so many of the busiest are listed.
const MOST_ENDED: usize = 10_000;
/// Or one for so many bytes of free memory, which also has to hold the blocks that are read.
const BYTES_FOR_ENDED: usize = 3000;
/// If overviews stand for more brief processes than this, they are not read one by one.
const MOST_UNFOLDED: u64 = 100_000;
/// A process that ended soon and without samples is listed for this long.
const KEEP_UNSAMPLED: Duration = Duration::from_mins(10);
const SOON: Duration = Duration::from_secs(10);

/// The chosen processes so far.
#[derive(Default)]
struct List {
    roster: Roster<()>,
    cpu: HashMap<ProcessKey, Usage>,
    /// The time of those that are left out, if any are.
    unlisted: Option<u64>,
}

impl List {
    fn add(&mut self, reader: &Reader<'_>, question: &Question<'_>, opened: &Opened<'_>) {
        let (summary, selection) = (&opened.summary, &opened.selection);
        self.roster.follow(summary, opened.place.span().end);
        for (owner, sampled) in usage::by_owner(reader, question, opened) {
            if owner.process == ProcessKey::NONE && opened.place.is_overview() {
                self.unlisted = Some(self.unlisted.unwrap_or(0).saturating_add(sampled.nanos));
            } else {
                self.cpu.entry(owner.process).or_default().add(owner, sampled);
            }
        }
        let with_thread: Option<HashSet<ProcessKey>> = question.filter.thread.as_ref().map(|_| {
            let threads =
                summary.threads.values().map(|it| &it.record).filter(|it| it.lived_in(&question.known));
            threads.filter(|it| selection.includes_thread(it)).map(|it| it.process).collect()
        });
        let recent = reader.snapshot.span.end - KEEP_UNSAMPLED;
        for record in summary.processes.iter() {
            let is_forgotten =
                record.ended.is_some_and(|ended| ended < recent && ended - record.started < SOON);
            let is_chosen = || {
                (!is_forgotten || selection.process.is_some())
                    && record.lived_in(&question.known)
                    && selection.includes_process(record)
                    && with_thread.as_ref().is_none_or(|keys| keys.contains(&record.key))
            };
            if self.cpu.contains_key(&record.key) || is_chosen() {
                self.roster.add_process(record);
            }
        }
    }

    /// Leaves out all but the `most` busiest of those that have ended, if they are over `tolerated`.
    fn shorten(&mut self, most: usize, tolerated: usize) {
        let ended = self.roster.processes.values().filter(|record| record.ended.is_some());
        let rank = |it: &ProcessRecord| {
            (Reverse((self.cpu.get(&it.key).map_or(0, Usage::nanos), it.started)), it.key)
        };
        let mut ranks: Vec<_> = ended.map(rank).collect();
        if ranks.len() > tolerated {
            ranks.select_nth_unstable(most);
            for (Reverse((cpu, _)), key) in &ranks[most..] {
                self.unlisted = Some(self.unlisted.unwrap_or(0).saturating_add(*cpu));
                self.roster.processes.remove(key);
                self.cpu.remove(key);
            }
        }
    }
}

pub fn processes(
    reader: &Reader<'_>,
    question: &Question<'_>,
) -> Result<Listing<ProcessSummary>, QueryError> {
    let folded = |it: &Opened<'_>| {
        it.summary
            .cells
            .iter()
            .filter(|cell| it.chosen[cell.owner as usize])
            .map(|cell| u64::from(cell.folded))
            .sum()
    };
    let places = plan(reader, question, Needs::default(), folded, MOST_UNFOLDED);
    let (mut tally, mut list) = (Tally::new(reader, question), List::default());
    let most = MOST_ENDED.min(reader.room / BYTES_FOR_ENDED);
    for opened in places.iter().filter_map(|&place| question.open(reader, place)) {
        tally.add(&opened);
        list.add(reader, question, &opened);
        list.shorten(most, 2 * most);
    }
    follow_to_the_present(reader, &mut list.roster, places.last());
    // Later blocks may have told that one had ended by then, or has since become another program.
    list.roster.processes.retain(|key, it| {
        let is_chosen = || it.lived_in(&question.known) && question.selection.includes_process(it);
        question.selection.may_see(it.user) && (list.cpu.contains_key(key) || is_chosen())
    });
    list.shorten(most, most);

    let summary = |mut record: ProcessRecord| {
        let usage = list.cpu.remove(&record.key).unwrap_or_default();
        // A record has the latest name and labels, which may be from after the range, or not the chosen ones.
        let outlasts_range = record.ended.unwrap_or(reader.snapshot.span.end) > question.known.end;
        if outlasts_range || !question.selection.includes_process(&record) {
            usage.rewind(&mut record);
        }
        ProcessSummary {
            cpu: Duration::from_nanos(usage.nanos()),
            earlier: usage.apart_from(&record),
            pid: record.pid,
            ppid: record.ppid,
            comm: record.comm,
            program: record.program,
            runtime: record.runtime,
            started_at: WallClock::DATES.to_wall(record.started),
            ended_at: record.ended.map(|ended| WallClock::DATES.to_wall(ended)),
            hooks: record.hooks,
            labels: record.labels,
        }
    };
    let mut rows: Vec<ProcessSummary> = list.roster.processes.into_values().map(summary).collect();
    rows.sort_by_key(|summary| (Reverse(summary.cpu), summary.pid, summary.started_at));
    let why_empty = || question.explain(reader, &places, |it| it.mismatch().unwrap_or(Empty::NoneMeetsAll));
    Ok(Listing { unlisted: list.unlisted.map(Duration::from_nanos), ..tally.listing(rows, why_empty)? })
}

/// Finds out what became of those in `roster` that still lived in the `last` place that it has followed.
pub fn follow_to_the_present<'a, Stack>(
    reader: &Reader<'a>,
    roster: &mut Roster<Stack>,
    last: Option<&Place<'a>>,
) {
    let Some((last, newest)) = last.zip(reader.newest()).filter(|(last, newest)| !last.is(newest)) else {
        return;
    };
    let Some(present) = reader.summary(newest) else { return };
    let segments = reader.segments().skip_while(|dated| !std::ptr::eq(*dated, last.dated));
    // An overview has all that outlive a block.
    let places =
        segments.flat_map(|dated| reader.overview_or_blocks(Place::overview_of(dated), dated, &ALL_TIME));
    for place in places.filter(|place| place.extent().end > last.extent().end) {
        if !roster.has_living_outside(&present) {
            break;
        }
        reader.summary(place).inspect(|summary| roster.follow(summary, place.span().end));
    }
    roster.follow(&present, newest.span().end);
}
