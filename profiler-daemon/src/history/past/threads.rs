//! The list of threads, and profiles of where they were made.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;

use super::coverage::Tally;
use super::lists::follow_to_the_present;
use super::plan::{Needs, plan};
use super::question::{Opened, Question};
use super::reader::{Place, Reader};
use super::usage;
use crate::history::query::creations;
use crate::model::{Creator, Empty, Listing, Profile, Query, QueryError, Role, ThreadSummary};
use crate::store::{Dated, Roster, StoredStack};
use crate::time::WallClock;
use crate::trace::{NamedStack, ProcessTable, Thread, ThreadKey};

/// A thread while the answer is built.
const THREAD_BYTES: usize = 500;

/// The threads in `places` that are `wanted`, as they last were, and their processes. `count` sees each block
/// first.
fn collect<'a>(
    reader: &Reader<'a>,
    question: &Question<'_>,
    places: &[Place<'a>],
    mut count: impl FnMut(&Opened<'_>),
    wanted: impl Fn(&Opened<'_>, &Thread<StoredStack>) -> bool,
) -> Result<(Vec<Thread>, ProcessTable), QueryError> {
    let (mut roster, most) = (Roster::<(&Dated, StoredStack)>::default(), reader.room / THREAD_BYTES);
    for opened in places.iter().filter_map(|&place| question.open(reader, place)) {
        count(&opened);
        roster.follow(&opened.summary, opened.place.span().end);
        for thread in opened.summary.threads.values() {
            let is_wanted = roster.threads.contains_key(&thread.record.key) || wanted(&opened, thread);
            if let Some(process) = opened.summary.processes.get(thread.record.process).filter(|_| is_wanted) {
                roster.add_process(process);
                roster.add_thread(thread, |frames| Some((opened.place.dated, Arc::clone(frames))));
            }
        }
        if roster.threads.len() > most {
            return Err(QueryError::no_memory());
        }
    }
    follow_to_the_present(reader, &mut roster, places.last());

    let mut stacks: HashMap<*const Dated, (&Dated, HashMap<StoredStack, Option<NamedStack>>)> =
        HashMap::new();
    for (_, (dated, frames)) in roster.threads.values().filter_map(|thread| thread.creation.as_ref()) {
        stacks.entry(*dated).or_insert_with(|| (dated, HashMap::new())).1.insert(Arc::clone(frames), None);
    }
    for (dated, stacks) in stacks.values_mut() {
        let Some(dictionary) = reader.dictionary(dated) else { continue };
        let mut frames = dictionary.reader();
        stacks.iter_mut().for_each(|(stored, named)| *named = Some(frames.stack(stored)));
    }
    let named = |Thread { record, creation, has_hooks }: Thread<(&Dated, StoredStack)>| {
        let creation = creation.and_then(|(creator, (dated, frames))| {
            Some((creator, stacks[&std::ptr::from_ref(dated)].1[&frames].clone()?))
        });
        Thread { record, creation, has_hooks }
    };
    let mut processes = ProcessTable::default();
    roster.processes.into_values().for_each(|record| _ = processes.set(record));
    Ok((roster.threads.into_values().map(named).collect(), processes))
}

fn places_with_threads<'a>(reader: &Reader<'a>, question: &Question<'_>) -> Vec<Place<'a>> {
    plan(reader, question, Needs { threads: true, ..Needs::default() }, |_| 0, 0)
}

pub fn list(reader: &Reader<'_>, question: &Question<'_>) -> Result<Listing<ThreadSummary>, QueryError> {
    let (selection, places, mut tally) =
        (&question.selection, places_with_threads(reader, question), Tally::new(reader, question));
    let sampled = RefCell::new(HashMap::<ThreadKey, u64>::new());
    let count = |opened: &Opened<'_>| {
        tally.add(opened);
        let mut sampled = sampled.borrow_mut();
        for (owner, more) in usage::by_owner(reader, question, opened) {
            let sum = sampled.entry(owner.thread).or_default();
            *sum = sum.saturating_add(more.nanos);
        }
    };
    // One that has chosen samples is listed, whatever it or its process has been called since.
    let wanted = |opened: &Opened<'_>, Thread { record, .. }: &Thread<StoredStack>| {
        let process = opened.summary.processes.get(record.process);
        sampled.borrow().contains_key(&record.key)
            || (record.lived_in(&question.known)
                && process.is_some_and(|it| opened.selection.includes_process(it))
                && selection.includes_thread(record))
    };
    let (threads, processes) = collect(reader, question, &places, count, wanted)?;
    let sampled = sampled.into_inner();
    let summary = |Thread { record, creation, .. }: Thread| {
        let process = processes.get(record.process).filter(|it| selection.may_see(it.user))?;
        let is_chosen = selection.includes_process(process)
            && record.lived_in(&question.known)
            && selection.includes_thread(&record);
        let sampled = sampled.get(&record.key).copied();
        let creation = creation.filter(|(creator, _)| selection.may_see(creator.user));
        let creator = creation.map(|(creator, stack)| Creator { tid: creator.task.tid, stack });
        // A Java thread whose object is being destroyed looks like one of the VM's own.
        let is_doubtful = matches!(record.role, Role::Native | Role::Vm);
        let implied = creator.as_ref().filter(|_| is_doubtful).and_then(Creator::implied_role);
        (is_chosen || sampled.is_some()).then(|| ThreadSummary {
            pid: process.pid,
            tid: record.tid,
            name: record.name,
            name_is_cut: record.name_is_cut,
            role: implied.unwrap_or(record.role),
            cpu: Duration::from_nanos(record.cpu),
            sampled: Duration::from_nanos(sampled.unwrap_or(0)),
            started_at: WallClock::DATES.to_wall(record.started),
            ended_at: record.ended.map(|ended| WallClock::DATES.to_wall(ended)),
            creator,
            vm_thread: record.vm_thread,
        })
    };
    let mut rows: Vec<_> = threads.into_iter().filter_map(summary).collect();
    // `/proc` gives the ages of threads from before the daemon only to a tick.
    rows.sort_by_key(|summary| (summary.started_at, summary.tid));
    tally.listing(rows, || {
        question.explain(reader, &places, |it| it.mismatch().unwrap_or(Empty::NoneMeetsAll))
    })
}

/// The profile of the threads that were made, or of those among them that still live.
pub fn creations(reader: &Reader<'_>, question: &Question<'_>, query: &Query) -> Result<Profile, QueryError> {
    let (is_of_living, mut tally) = (!query.kind.adds_up, Tally::new(reader, question));
    // Living threads outlast history, and the newest block has all of them.
    let (span, places) = match is_of_living {
        true => (&question.span, Vec::from_iter(reader.newest())),
        false => (&question.known, places_with_threads(reader, question)),
    };
    let wanted = |it: &Opened<'_>, thread: &Thread<StoredStack>| {
        creations::counts(thread, &it.summary.processes, &it.selection, span, query.kind)
    };
    let (mut threads, processes) = collect(reader, question, &places, |it| tally.add_throttling(it), wanted)?;
    // A block may have had a thread before it had its creator.
    threads.retain(|thread| creations::counts(thread, &processes, &question.selection, span, query.kind));

    let (missing, mut range) =
        (if is_of_living { Default::default() } else { tally.missing()? }, tally.range());
    if let Some(oldest) = threads.iter().map(|thread| thread.record.started).min() {
        range.from = range.from.min(WallClock::DATES.to_wall(oldest));
    }
    let known: Vec<_> = reader.snapshot.namesakes.iter().collect();
    let mut profile =
        creations::profile(threads.iter(), &processes, &known, reader.past.budget, query, range);
    let counts = &mut profile.completeness;
    (counts.missing, counts.throttled, counts.cpus_left_out) =
        (missing, tally.counts.throttled, tally.counts.cpus_left_out);
    if profile.samples.is_empty() {
        counts.empty = Some(question.explain(reader, &places, |it| it.why_empty(query.kind, counts)));
    }
    Ok(profile)
}
