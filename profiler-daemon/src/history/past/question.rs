//! Resolves a query's filter and times against what history holds.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use hashbrown::HashSet;

use super::reader::{Place, Reader};
use crate::history::query::Explainer;
use crate::history::select::{
    ALL_TIME, Selection, check_user, families, no_such_process, no_such_thread, overlap,
};
use crate::model::{Filter, Matcher, Pid, QueryError, Role, Tid, When};
use crate::store::{Cell, Summary};
use crate::time::{Monotonic, WallClock};
use crate::trace::{Family, Owner, ProcessKey, ProcessRecord, ProcessTable};

/// A process is still sampled for a moment after it has ended, while the kernel takes its memory apart.
const AFTERMATH: Duration = Duration::from_millis(200);
/// After a step of the clock, whole seconds lie this close to the edges of buckets.
const SLACK: Duration = Duration::from_millis(1);
/// An empty answer is explained by at most this many processes, and as many threads.
const MOST_WITNESSES: usize = 20_000;

/// A filter and a time, resolved.
pub struct Question<'a> {
    pub filter: &'a Filter,
    pub when: When,
    pub span: Range<Monotonic>,
    /// The part of that which lies after the start of history.
    pub known: Range<Monotonic>,
    /// It leaves out the filter's trees, whose members differ from block to block.
    pub selection: Selection,
    process: Option<ProcessRecord>,
    roots: Vec<ProcessRecord>,
}

/// A block, as one question sees it.
pub struct Opened<'a> {
    pub place: Place<'a>,
    pub summary: Rc<Summary>,
    pub selection: Selection,
    /// For each owner, whether it is chosen.
    pub chosen: Vec<bool>,
}

impl<'a> Question<'a> {
    pub fn resolve(reader: &Reader<'_>, filter: &'a Filter, when: When) -> Result<Self, QueryError> {
        let (from, until) = when.bounds().unwrap_or_default();
        let date = |time| WallClock::DATES.to_monotonic(time);
        let span = from.map_or(ALL_TIME.start, date)..until.map_or(ALL_TIME.end, date);
        let find = |pid: Pid| {
            let found = find_process(reader, pid, &span).or_else(|| find_process(reader, pid, &ALL_TIME));
            check_user(filter, &found.ok_or_else(|| no_such_process(pid))?).cloned()
        };
        let all = |pids: &[Pid]| pids.iter().map(|&pid| find(pid)).collect::<Result<Vec<_>, _>>();
        let (mut process, roots) = (filter.pid.map(find).transpose()?, all(&filter.trees)?);
        if let Some(tid) = filter.tid {
            let wanted = process.map(|record| record.key);
            let alive = reader.past.thread_pid.and_then(|pid| find_process(reader, pid, &ALL_TIME));
            let alive = alive.filter(|record| wanted.is_none_or(|key| key == record.key));
            let found = alive.clone().filter(|_| span.end >= reader.snapshot.span.end);
            let found = found.or_else(|| find_thread(reader, tid, wanted, &span)).or(alive);
            let found = found.or_else(|| find_thread(reader, tid, wanted, &ALL_TIME));
            process = Some(check_user(filter, &found.ok_or_else(|| no_such_thread(tid, filter))?)?.clone());
        }
        let mut selection = Selection::new(filter, process.as_ref().map(|record| record.key), None);
        selection.among = all(&filter.among)?.iter().map(|record| record.key).collect();
        let mut question = Self { filter, when, known: span.clone(), span, selection, process, roots };
        if when == When::Recent {
            let end = question.last_end(reader).map_or(Monotonic::NEVER, |ended| ended + AFTERMATH);
            let end = end.min(reader.snapshot.span.end);
            question.span = end - When::RECENT..end + 2 * SLACK;
        }
        question.known = question.span.start.max(reader.snapshot.span.start)..question.span.end;
        Ok(question)
    }

    /// The process that the filter's pid or tid stands for.
    pub fn subject(&self) -> Option<&ProcessRecord> {
        self.process.as_ref().or(self.roots.first().filter(|_| self.roots.len() == 1))
    }

    /// Whether it may tell apart processes that an overview has as one.
    pub fn is_about_pids(&self) -> bool {
        !self.roots.is_empty()
            || !self.filter.among.is_empty()
            || self.filter.labels.iter().any(Matcher::is_about_pid)
    }

    /// When the last of the chosen processes ended. None if one lives, or there is none.
    fn last_end(&self, reader: &Reader<'_>) -> Option<Monotonic> {
        if *self.filter == Filter::default() {
            return None;
        } else if let (Some(process), []) = (&self.process, &self.roots[..]) {
            return process.ended.filter(|_| self.selection.includes_process(process));
        }
        let segments = reader.segments().rev().filter(|dated| {
            Place::overview_of(dated)
                .and_then(|place| self.open(reader, place))
                .is_none_or(|it| self.may_be_in(&it))
        });
        let places = segments.flat_map(|dated| reader.blocks_of(dated, &ALL_TIME).rev());
        let places = places.filter(|place| self.subject().is_none_or(|it| reader.mentions(place, it.pid.0)));
        let mut ends = places.filter_map(|place| self.open(reader, place)).filter_map(|opened| {
            let unseen =
                if reader.is_newest(&opened.place) { Monotonic::NEVER } else { opened.place.span().end };
            opened.processes().map(|record| record.ended.unwrap_or(unseen)).max()
        });
        ends.next()
    }

    /// Whether the segment of this `overview` may have anything that is chosen.
    pub fn may_be_in(&self, overview: &Opened<'_>) -> bool {
        let (summary, selection) = (&overview.summary, &overview.selection);
        match self.subject() {
            Some(it) => summary.processes.get(it.key).is_some() || it.lived_in(&overview.place.extent()),
            None if self.is_about_pids() => true,
            None => {
                overview.processes().next().is_some()
                    || summary.owners.iter().any(|it| selection.includes_process_of(it))
            }
        }
    }

    pub fn open<'r>(&self, reader: &Reader<'r>, place: Place<'r>) -> Option<Opened<'r>> {
        let (summary, mut selection) = (reader.summary(place)?, self.selection.clone());
        selection.family = families(&summary.processes, self.roots.iter().map(|root| root.key));
        let is_chosen = |owner: &Owner| {
            selection.includes(owner)
                && selection.includes_role(|| role_of(owner, &summary))
                && !reader.is_owner_excluded(owner, &summary)
        };
        let chosen = summary.owners.iter().map(|owner| is_chosen(owner)).collect();
        Some(Opened { place, summary, selection, chosen })
    }

    /// Whether a bucket with these dates counts, if only in part.
    pub fn takes(&self, bucket: &Range<Monotonic>) -> bool {
        bucket.end > self.known.start + SLACK && bucket.start + SLACK < self.known.end
    }

    /// The share of `cell` that counts.
    pub fn share_of(&self, reader: &Reader<'_>, opened: &Opened<'_>, cell: &Cell) -> f64 {
        let (bucket, span) = (opened.bucket(cell.second), &self.span);
        if !opened.chosen[cell.owner as usize] || !self.takes(&bucket) {
            return 0.0;
        } else if !matches!(self.when, When::Exactly { .. })
            || (span.start <= bucket.start && bucket.end <= span.end)
        {
            return 1.0;
        }
        // Its samples are taken to be spread evenly over the part of the bucket in which it lived.
        let whole = elapsed_part(reader, &bucket);
        let process = opened.summary.processes.get(opened.summary.owners[cell.owner as usize].process);
        let life = process
            .map(|it| whole.start.max(it.started)..whole.end.min(it.ended.unwrap_or(Monotonic::NEVER)));
        overlap(&life.filter(|life| !life.is_empty()).unwrap_or(whole), span)
    }

    /// What `explain` makes of the processes and threads in `places`.
    pub fn explain<'r, T>(
        &self,
        reader: &Reader<'r>,
        places: &[Place<'r>],
        explain: impl FnOnce(&Explainer<'_>) -> T,
    ) -> T {
        let (mut processes, mut threads) = (ProcessTable::default(), Vec::new());
        let (mut family, mut classes, mut count) = (Family::default(), HashSet::new(), 0);
        for opened in places.iter().rev().filter_map(|&place| self.open(reader, place)) {
            for record in opened.summary.processes.iter().filter(|it| it.lived_in(&self.known)) {
                let is_chosen = opened.selection.includes_process(record);
                let is_new =
                    is_chosen || classes.insert((record.comm.clone(), record.labels.clone(), record.user));
                if is_new && count < MOST_WITNESSES && processes.get(record.key).is_none() {
                    count += usize::from(processes.set(record.clone()));
                    is_chosen.then(|| family.add(record));
                }
            }
            let chosen =
                opened.summary.threads.values().map(|it| &it.record).filter(|it| family.contains(it.process));
            let wanted = |it: &&_| threads.len() < MOST_WITNESSES || opened.selection.includes_thread(it);
            let chosen: Vec<_> =
                chosen.filter(|_| self.selection.is_about_threads()).filter(wanted).cloned().collect();
            threads.extend(chosen.into_iter().take((2 * MOST_WITNESSES).saturating_sub(threads.len())));
        }
        self.process.iter().for_each(|record| _ = processes.set(record.clone()));
        let mut selection = self.selection.clone();
        selection.family = (!self.roots.is_empty()).then_some(family);
        let (threads, filter) = (&threads.iter().collect::<Vec<_>>(), self.filter);
        explain(&Explainer {
            processes: &processes,
            threads,
            filter,
            selection: &selection,
            span: &self.known,
            clock: WallClock::DATES,
        })
    }
}

impl Opened<'_> {
    /// The dates between which the block has the samples of the bucket that begins with `second`.
    pub fn bucket(&self, second: u64) -> Range<Monotonic> {
        self.place.dated.bucket(self.place.block, second)
    }

    /// The chosen processes.
    pub fn processes(&self) -> impl Iterator<Item = &ProcessRecord> {
        self.summary.processes.iter().filter(|record| self.selection.includes_process(record))
    }
}

/// What the thread of `owner` is for.
pub fn role_of(owner: &Owner, summary: &Summary) -> Role {
    summary.threads.get(&owner.thread).map_or_else(Role::default, |thread| thread.record.role)
}

/// The part of `bucket` in which its samples can have been taken.
pub fn elapsed_part(reader: &Reader<'_>, bucket: &Range<Monotonic>) -> Range<Monotonic> {
    let start = bucket.start.max(reader.snapshot.span.start);
    start..bucket.end.min(reader.snapshot.span.end.max(start + SLACK))
}

/// The newest result of `find` in a block that overlaps `span`, and that has a process or thread with this `id`.
fn search(
    reader: &Reader<'_>,
    id: u32,
    span: &Range<Monotonic>,
    find: impl Fn(&Summary) -> Option<&ProcessRecord>,
) -> Option<ProcessRecord> {
    let places = reader.segments().flat_map(|dated| reader.blocks_of(dated, span)).rev();
    places
        .filter(|place| reader.mentions(place, id))
        .find_map(|place| {
            let record = find(&*reader.summary(place)?)?.clone();
            // No later block has it, so it has ended unseen.
            let is_gone = *span == ALL_TIME && !reader.is_newest(&place);
            Some(ProcessRecord { ended: record.ended.or(is_gone.then(|| place.span().end)), ..record })
        })
        .filter(|record| record.ended.is_none_or(|ended| ended + AFTERMATH >= reader.snapshot.span.start))
}

/// The newest process with `pid` that lived in `span`.
fn find_process(reader: &Reader<'_>, pid: Pid, span: &Range<Monotonic>) -> Option<ProcessRecord> {
    search(reader, pid.0, span, |summary| {
        summary.processes.iter().filter(|it| it.pid == pid && it.lived_in(span)).max_by_key(|it| it.started)
    })
}

/// The process of the newest thread with `tid` that lived in `span`. It is the `wanted` one, if there is such.
fn find_thread(
    reader: &Reader<'_>,
    tid: Tid,
    wanted: Option<ProcessKey>,
    span: &Range<Monotonic>,
) -> Option<ProcessRecord> {
    search(reader, tid.0, span, |summary| {
        let listed =
            summary.threads.values().map(|it| &it.record).filter(|it| it.tid == tid && it.lived_in(span));
        // A thread that was dropped before it was recorded still has its samples.
        let unlisted = summary
            .owners
            .iter()
            .filter(|it| it.task.tid == tid && !summary.threads.contains_key(&it.thread));
        let all =
            listed.map(|it| (it.started, it.process)).chain(unlisted.map(|it| (Monotonic(0), it.process)));
        summary.processes.get(all.filter(|(_, process)| wanted.is_none_or(|key| key == *process)).max()?.1)
    })
}
