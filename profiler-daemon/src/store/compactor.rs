//! Does what [`ageing`](super::ageing) decides, in memory and on disk, and deletes the files that are no longer needed.

use std::collections::HashSet;
use std::io::{self, Cursor, Seek, SeekFrom};
use std::sync::{Arc, Weak};
use std::time::Duration;

use hashbrown::HashMap;

use super::ageing::{Entry, Job, Room, next_job};
use super::archive::{Archive, Loading, MEMORY_SLACK_PART, State};
use super::folder::{self, Folder};
use super::index::Index;
use super::level::Level;
use super::log::fresh_id;
use super::namesakes::NamesakeFinder;
use super::rewrite::{Rewritten, rewrite};
use super::segment::{Home, Segment};
use super::snapshot::{Dated, SAME_CLOCK, date_all, has_unreadable_between};
use crate::budget::{Part, Shed, trim_heap};
use crate::model::{HistoryLimit, Pid};
use crate::time::Monotonic;
use crate::trace::Thread;

/// A segment whose rewrite has failed is left alone for this long.
const RETRY_AFTER: Duration = Duration::from_mins(1);
/// Only the wall clock tells how long the host was down. It may be wrong, so nothing is deleted by it until it has run
/// for this long without a step.
const TRUST_CLOCK_AFTER: Duration = Duration::from_hours(24);
const LEAST_STEP: Duration = Duration::from_mins(1);
/// A merge of files lets queries go first for this long.
const PATIENCE_FOR_QUERIES: Duration = Duration::from_secs(3);
/// In memory, one rewrite takes at most one part in this many of the room.
const MEMORY_MERGE_PART: u64 = 6;

pub struct Compactor {
    archive: Archive,
    /// Those that are no longer listed. A query may still be reading their files.
    retired: Vec<(u64, Weak<Segment>)>,
    /// The date at which each rewrite failed.
    failed: HashMap<u64, Monotonic>,
    /// The date of this boot, and since when the wall clock has agreed with that.
    steady_clock: Option<(Duration, Monotonic)>,
}

/// The segments in memory, or those on disk.
struct Tier {
    segments: Vec<Arc<Segment>>,
    entries: Vec<Entry>,
    room: Room,
    folder: Option<Arc<Folder>>,
}

/// Whether one segment can have the data of both.
fn can_join(earlier: &Segment, later: &Segment) -> bool {
    let (one, other) = (&earlier.header, &later.header);
    (&one.boot, &one.scope, one.period) == (&other.boot, &other.scope, other.period)
        && one.grid.abs_diff(other.grid) < SAME_CLOCK
        && earlier.span.end <= later.span.start
}

impl Compactor {
    pub fn new(archive: &Archive) -> Self {
        let (retired, failed, steady_clock) = Default::default();
        Self { archive: archive.clone(), retired, failed, steady_clock }
    }

    /// Does one job. False if there was none.
    pub fn run(&mut self) -> bool {
        self.finish_loading();
        let Some(now) = self.drop_expired() else { return false };
        self.failed.retain(|_, failed| now - *failed < RETRY_AFTER);
        let tier = self.tier(None, now);
        if self.work_on(tier) {
            return true;
        }
        let state = self.archive.state();
        let (folder, limit) = (state.folder.clone(), self.archive.limits().own_part(state.disk));
        let is_writable = state.trouble.is_none() || state.is_short_of_room;
        drop(state);
        let Some(folder) = folder else { return false };
        // A file that should have gone would count beside its successor's successor, or take the room of that.
        if let Err(error) = self.delete_unwanted(&folder) {
            tracing::debug!("cannot delete a segment: {error}");
            return false;
        }
        // Without writing, only dropping time makes room. Nothing but a lowered limit calls for that.
        if !self.retired.is_empty() || !(is_writable || folder.bytes() > limit) {
            return false;
        }
        let mut tier = self.tier(Some(folder), now);
        tier.entries.iter_mut().for_each(|entry| entry.is_busy |= !is_writable);
        self.work_on(tier)
    }

    fn finish_loading(&mut self) {
        if self.archive.state().loading == Loading::Listed {
            let inherited = living_threads(&self.archive);
            self.archive.state().inherited = inherited;
            self.archive.find_namesakes();
            trim_heap();
            self.archive.change(|state| state.loading = Loading::Done);
        }
    }

    /// Drops what is older than the limit, and returns the present date. None before anything is recorded.
    fn drop_expired(&mut self) -> Option<Monotonic> {
        let archive = self.archive.clone();
        let mut state = archive.state();
        let (dated, (boot, start)) = (date_all(&state.segments), state.run.clone()?);
        let newest =
            dated.last().filter(|it| it.segment.header.boot == boot && it.segment.span.end >= start)?;
        let (now, uptime, age) = (newest.span().end, newest.segment.span.end, state.age);
        let steady = self.steady_clock.filter(|(shift, _)| shift.abs_diff(newest.shift) < LEAST_STEP);
        let (_, steady_since) = *self.steady_clock.insert(steady.unwrap_or((newest.shift, uptime)));
        let (oldest, trusts_clock) = (now - age, uptime - steady_since >= TRUST_CLOCK_AFTER.min(age));
        // The host has been up for at least this long since the end of each boot.
        let mut later = Duration::ZERO;
        for boot in dated.chunk_by(|one, next| one.segment.header.boot == next.segment.header.boot).rev() {
            let last = &boot[boot.len() - 1].segment;
            for it in boot {
                let by_own_clock = it.segment.span.end + Duration::from_nanos(last.anchor);
                let is_old_by_clock = trusts_clock && it.span().end.max(by_own_clock) <= oldest;
                if is_old_by_clock || later.saturating_add(last.span.end - it.segment.span.end) >= age {
                    self.retire(&mut state, &it.segment);
                }
            }
            later = later.saturating_add(last.span.end - Monotonic(0));
        }
        // Its gap ends where the next segment begins.
        let has_expired = |date| dated.iter().any(|it| (date..=oldest).contains(&it.span().start));
        state.unreadable.retain(|file| !(trusts_clock && has_expired(file.date)));
        let first = state.segments.iter().map(|segment| segment.header.sequence).min();
        state.namesakes.forget_before(first.unwrap_or(0));
        Some(now)
    }

    fn retire(&mut self, state: &mut State, segment: &Segment) {
        for listed in state.segments.extract_if(.., |it| it.id() == segment.id()) {
            self.retired.extend(listed.is_on_disk().then(|| (listed.id(), Arc::downgrade(&listed))));
        }
    }

    fn delete_unwanted(&mut self, folder: &Folder) -> io::Result<()> {
        self.retired.retain(|(_, segment)| segment.strong_count() > 0);
        folder.delete_unless(|| {
            let state = self.archive.state();
            let listed = state.segments.iter().map(|segment| segment.id()).chain(state.ids_in_memory());
            let others =
                state.unreadable.iter().map(|file| file.id).chain(self.retired.iter().map(|(id, _)| *id));
            listed.chain(others).collect::<HashSet<_>>()
        })
    }

    fn tier(&self, folder: Option<Arc<Folder>>, now: Monotonic) -> Tier {
        let state = self.archive.state();
        let (all, mut segments, mut entries) = (date_all(&state.segments), Vec::new(), Vec::new());
        let is_member = |it: &Dated| it.segment.is_on_disk() == folder.is_some();
        for (place, dated) in all.iter().enumerate().filter(|(_, it)| is_member(it)) {
            let joins = |previous: &Dated| {
                is_member(previous)
                    && can_join(&previous.segment, &dated.segment)
                    && !has_unreadable_between(previous, dated, &state.unreadable)
            };
            let segment = &dated.segment;
            entries.push(Entry {
                level: segment.level(),
                bytes: if folder.is_some() { folder::on_disk(segment.bytes) } else { segment.bytes },
                span: dated.span(),
                joins_previous: all[..place].last().is_some_and(joins),
                is_full: segment.header.is_full,
                is_busy: Some(segment.id()) == state.open_log || self.failed.contains_key(&segment.id()),
            });
            segments.push(Arc::clone(segment));
        }
        let disk = self.archive.limits().own_part(state.disk);
        let for_merge = self.archive.limits().folder.as_ref().map_or(u64::MAX, |_| folder::reserve(disk) / 2);
        let (bytes, merge_bytes) = match folder {
            Some(_) => {
                let unreadable = state.unreadable.iter().map(|file| file.bytes);
                let waiting = state
                    .in_memory()
                    .next()
                    .filter(|_| state.is_short_of_room)
                    .map(|it| folder::on_disk(it.bytes));
                (folder::room(disk).saturating_sub(unreadable.chain(waiting).sum()), for_merge)
            }
            None => (
                state.memory_limit - state.memory_limit / MEMORY_SLACK_PART,
                for_merge.min(state.memory_limit / MEMORY_MERGE_PART),
            ),
        };
        Tier { segments, entries, room: Room { now, age: state.age, bytes, merge_bytes }, folder }
    }

    fn work_on(&mut self, Tier { segments, entries, room, folder }: Tier) -> bool {
        let archive = self.archive.clone();
        match next_job(&entries, room) {
            None => return false,
            // What cannot be read goes before what can.
            Some(Job::DropOldest) if folder.is_some() && archive.state().unreadable.pop().is_some() => {}
            Some(Job::DropOldest) => self.drop_oldest(&segments[0]),
            Some(Job::Rewrite(run, level)) => {
                let (inputs, budget) = (&segments[run], &archive.0.budget);
                // Memory that is full cannot wait for every query, or it would drop time.
                let _turn =
                    budget.begin_merge(if folder.is_some() { PATIENCE_FOR_QUERIES } else { Duration::ZERO });
                let needed = archive.sizes().before_merge(stored_bytes(inputs));
                let reserve = || (!budget.is_burst_waiting()).then(|| budget.wait_for_room(needed)).flatten();
                let reservation = reserve().or_else(|| {
                    trim_heap();
                    reserve()
                });
                if folder.is_some() && budget.is_burst_waiting() {
                    return false;
                }
                // Files can be thinned in no other way, and leave history's memory free for it.
                if reservation.is_none() && folder.is_none() {
                    let is_over = segments.len() > 1 && stored_bytes(&segments) > room.bytes;
                    is_over.then(|| self.drop_oldest(&segments[0]));
                    return is_over;
                }
                if folder.is_none() && !level.has_lines() && level > inputs[0].level() {
                    archive.0.budget.shed(Shed::History);
                }
                let outcome = self.replace(inputs, level, folder.as_ref());
                if let Some(error) = outcome.err().filter(|it| it.kind() != io::ErrorKind::Interrupted) {
                    tracing::warn!("cannot merge history's segments, which is tried again later: {error}");
                    self.failed.extend(inputs.iter().map(|input| (input.id(), room.now)));
                    let is_gone = |it: &&Arc<Segment>| matches!(&it.home, Home::File(path) if matches!(path.try_exists(), Ok(false)));
                    inputs.iter().filter(is_gone).for_each(|input| self.retire(&mut archive.state(), input));
                }
                trim_heap();
            }
        }
        true
    }

    fn drop_oldest(&mut self, segment: &Segment) {
        let archive = self.archive.clone();
        let mut state = archive.state();
        self.retire(&mut state, segment);
        if segment.is_on_disk() {
            state.note_drop(HistoryLimit::Disk);
        } else {
            state.note_drop(HistoryLimit::Memory);
            archive.0.budget.shed(Shed::History);
        }
    }

    /// Replaces `inputs`, or the first of them, by one segment of `level`.
    fn replace(
        &mut self,
        inputs: &[Arc<Segment>],
        level: Level,
        folder: Option<&Arc<Folder>>,
    ) -> io::Result<()> {
        let archive = self.archive.clone();
        let (id, sizes, held) = (fresh_id(), archive.sizes(), &mut archive.0.budget.hold(Part::Merging, 0));
        let (segment, replaced, dictionary) = if let Some(folder) = folder {
            let output = folder.open_temporary(id, &inputs[0].header)?;
            let Rewritten { mut sink, index, replaced, dictionary } =
                rewrite(inputs, (id, level), sizes, output, held)?;
            let end = sink.seek(SeekFrom::End(0))?;
            (segment_of(index, sink.publish()?, end), replaced, dictionary)
        } else {
            let Rewritten { sink, index, replaced, dictionary } =
                rewrite(inputs, (id, level), sizes, Cursor::new(Vec::new()), held)?;
            let bytes: Arc<[u8]> = sink.into_inner().into();
            let end = bytes.len() as u64;
            (segment_of(index, Home::Memory(vec![(0, bytes)]), end), replaced, dictionary)
        };
        let namesakes = NamesakeFinder::default().find(&dictionary);
        archive.change(|state| {
            state.namesakes.add(namesakes, segment.header.sequence);
            // Meanwhile some may have been dropped, or the folder may have been opened anew and have it already.
            let is_same_folder =
                folder.is_none_or(|it| state.folder.as_ref().is_some_and(|now| Arc::ptr_eq(it, now)));
            if is_same_folder
                && inputs[..replaced]
                    .iter()
                    .all(|input| state.segments.iter().any(|it| it.id() == input.id()))
            {
                inputs[..replaced].iter().for_each(|input| self.retire(state, input));
                state.put(segment);
            }
        });
        Ok(())
    }
}

fn stored_bytes(segments: &[Arc<Segment>]) -> u64 {
    segments.iter().map(|segment| segment.bytes).sum()
}

/// The segment that has one record, which ends with `index` at the offset `end`.
fn segment_of(mut index: Index, home: Home, end: u64) -> Segment {
    Segment::new(index.header.take().unwrap_or_default(), home).with_record(index, end).unlisted()
}

/// The boot of the newest segment on disk, and the threads with a creation that lived at its end.
fn living_threads(archive: &Archive) -> Option<(String, Vec<(Pid, Thread)>)> {
    let segment = archive.state().segments.iter().rfind(|segment| segment.is_on_disk()).cloned()?;
    let summary = segment.summary(segment.list_blocks().ok()?.last()?, Duration::ZERO).ok()?;
    let dictionary = segment.dictionary().ok()?;
    let (mut reader, mut stacks) = (dictionary.reader(), HashMap::new());
    let living =
        summary.threads.values().filter(|thread| thread.record.ended.is_none()).filter_map(|thread| {
            let (creator, frames) = thread.creation.as_ref()?;
            let stack = Arc::clone(stacks.entry(frames.as_ptr()).or_insert_with(|| reader.stack(frames)));
            let creation = Some((Arc::clone(creator), stack));
            Some((
                creator.task.pid,
                Thread { record: thread.record.clone(), creation, has_hooks: thread.has_hooks },
            ))
        });
    Some((segment.header.boot.clone(), living.collect()))
}
