//! Answers queries from history.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::History;
use super::builder::Builder;
use super::live::{Live, LiveId};
use super::tally::Tally;
use crate::model::{
    Filter, Pid, ProcessSummary, Profile, Query, QueryError, Tid, TimeRange, When, comm_bytes, comm_text,
};
use crate::time::{Monotonic, WallClock};
use crate::trace::{Owner, ProcessKey, ProcessRecord};

/// A process is still sampled for a moment after it has ended, while the kernel takes its memory apart.
const AFTERMATH: Duration = Duration::from_millis(200);
const ALL_TIME: Range<Monotonic> = Monotonic(0)..Monotonic::NEVER;

/// A filter, with its pid or tid resolved to one process.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    process: Option<ProcessKey>,
    tid: Option<Tid>,
    comm: Option<Arc<str>>,
}

impl Selection {
    pub fn includes(&self, owner: &Owner) -> bool {
        self.process.is_none_or(|key| key == owner.process)
            && self.tid.is_none_or(|tid| tid == owner.task.tid)
            && self.comm.as_ref().is_none_or(|comm| *comm == owner.task.comm)
    }

    /// Whether it chooses the process as it is now.
    fn includes_process(&self, record: &ProcessRecord) -> bool {
        self.process.is_none_or(|key| key == record.key)
            && self.comm.as_ref().is_none_or(|comm| *comm == record.comm)
    }
}

fn lived_in(record: &ProcessRecord, span: &Range<Monotonic>, clock: WallClock) -> bool {
    clock.to_monotonic(record.started_at) < span.end && record.ended.is_none_or(|ended| ended >= span.start)
}

impl History {
    /// A profile of the past. `thread_home` is the process of the filter's thread, if that is alive.
    pub fn profile(
        &self,
        query: &Query,
        when: When,
        thread_home: Option<Pid>,
    ) -> Result<Profile, QueryError> {
        let (selection, span) = self.resolve(&query.filter, when, thread_home)?;
        let buckets = self.timeline.overlapping(&span);
        let mut builder = Builder::default();
        buckets.clone().for_each(|bucket| builder.add(&bucket.tally, &selection));
        // Buckets are taken whole, so the profile may cover more than was asked for.
        let covered = buckets.fold(span, |span, it| span.start.min(it.span.start)..span.end.max(it.span.end));
        Ok(builder.finish(&self.stacks, &self.frames, query.kind, self.known_part(covered), self.period))
    }

    /// The processes that lived at some time in `when`, busiest first.
    pub fn processes(
        &self,
        filter: &Filter,
        when: When,
        thread_home: Option<Pid>,
    ) -> Result<Vec<ProcessSummary>, QueryError> {
        let (selection, span) = self.resolve(filter, when, thread_home)?;
        let mut cpu: HashMap<ProcessKey, u64> = HashMap::new();
        let entries = self.timeline.overlapping(&span).flat_map(|bucket| &bucket.tally.entries);
        for entry in entries.filter(|entry| selection.includes(&entry.owner)) {
            *cpu.entry(entry.owner.process).or_default() += entry.nanos;
        }
        let clock = WallClock::now();
        let records = self.processes.values().filter(|record| {
            cpu.contains_key(&record.key)
                || (selection.includes_process(record) && lived_in(record, &span, clock))
        });
        let mut summaries: Vec<ProcessSummary> = records
            .map(|record| ProcessSummary {
                pid: record.pid,
                comm: Arc::clone(&record.comm),
                runtime: record.runtime,
                cpu: Duration::from_nanos(cpu.get(&record.key).copied().unwrap_or(0)),
                started_at: record.started_at,
                ended_at: record.ended.map(|ended| clock.to_wall(ended)),
                hooks: Arc::clone(&record.hooks),
            })
            .collect();
        summaries.sort_by_key(|summary| (std::cmp::Reverse(summary.cpu), summary.pid, summary.started_at));
        Ok(summaries)
    }

    /// Begins to collect the samples of the clock of `period`, from now on.
    pub fn begin_live(
        &mut self,
        query: &Query,
        period: u64,
        thread_home: Option<Pid>,
    ) -> Result<LiveId, QueryError> {
        let selection = self.select(&query.filter, &ALL_TIME, thread_home)?;
        let (span, (before_cut, after_cut)) = (Monotonic::now()..Monotonic::NEVER, Default::default());
        self.next_live += 1;
        let id = LiveId(self.next_live);
        self.live.insert(id, Live { kind: query.kind, selection, period, span, before_cut, after_cut });
        Ok(id)
    }

    /// Ends the present part of a collection now, and returns when that is.
    pub fn cut_live(&mut self, id: LiveId) -> Monotonic {
        let now = Monotonic::now();
        self.live.entry(id).and_modify(|live| live.span.end = now);
        now
    }

    /// Takes the part of a collection that was ended by [`History::cut_live`].
    pub fn take_live(&mut self, id: LiveId) -> Option<Profile> {
        let live = self.live.get_mut(&id)?;
        let (kind, period, (span, tally)) = (live.kind, live.period, live.take());
        let mut builder = Builder::default();
        builder.add(&tally, &Selection::default());
        let range = wall_range(span.start..span.end.min(self.reached).max(span.start));
        Some(builder.finish(&self.stacks, &self.frames, kind, range, period))
    }

    /// How many samples a collection holds.
    pub fn live_samples(&self, id: LiveId) -> u64 {
        self.live.get(&id).map_or(0, |live| live.before_cut.samples)
    }

    /// Drops a collection.
    pub fn end_live(&mut self, id: LiveId) {
        self.live.remove(&id);
    }

    fn resolve(
        &self,
        filter: &Filter,
        when: When,
        thread_home: Option<Pid>,
    ) -> Result<(Selection, Range<Monotonic>), QueryError> {
        let When::Between { from, until } = when else {
            let selection = self.select(filter, &ALL_TIME, thread_home)?;
            let chosen = self.processes.values().filter(|record| selection.includes_process(record));
            let last_end = chosen.map(|record| record.ended.unwrap_or(Monotonic::NEVER)).max();
            let end = last_end.map_or(self.reached, |ended| (ended + AFTERMATH).min(self.reached));
            return Ok((selection, end - When::RECENT..end + Duration::from_millis(2)));
        };
        let clock = WallClock::now();
        let span = from.map_or(ALL_TIME.start, |time| clock.to_monotonic(time))
            ..until.map_or(ALL_TIME.end, |time| clock.to_monotonic(time));
        Ok((self.select(filter, &span, thread_home)?, span))
    }

    fn select(
        &self,
        filter: &Filter,
        span: &Range<Monotonic>,
        thread_home: Option<Pid>,
    ) -> Result<Selection, QueryError> {
        let clock = WallClock::now();
        let newest = |pid: Pid| {
            let namesakes = self.processes.values().filter(|record| record.pid == pid);
            namesakes
                .max_by_key(|record| (lived_in(record, span, clock), record.key))
                .map(|record| record.key)
        };
        let not_found = |what: String| {
            QueryError::NotFound(format!(
                "{what} is neither alive in this daemon's scope nor in its history: /processes lists what is"
            ))
        };
        let mut process = filter
            .pid
            .map(|pid| newest(pid).ok_or_else(|| not_found(format!("process {pid}"))))
            .transpose()?;
        if let Some(tid) = filter.tid {
            let in_process = |key: &ProcessKey| process.is_none_or(|wanted| wanted == *key);
            let seen_in = |span| {
                let newest_first =
                    self.timeline.overlapping(span).rev().flat_map(|bucket| owners(&bucket.tally));
                newest_first.filter(|owner| owner.task.tid == tid).map(|owner| owner.process).find(in_process)
            };
            let alive = thread_home.and_then(newest).filter(in_process);
            let found = alive.filter(|_| span.end >= self.reached).or_else(|| seen_in(span)).or(alive);
            let whose = filter.pid.map_or(String::new(), |pid| format!(" of process {pid}"));
            process = Some(
                found
                    .or_else(|| seen_in(&ALL_TIME))
                    .ok_or_else(|| not_found(format!("thread {tid}{whose}")))?,
            );
        }
        Ok(Selection {
            process,
            tid: filter.tid,
            comm: filter.comm.as_ref().map(|comm| comm_text(&comm_bytes(comm))),
        })
    }

    /// The part of `span` that history knows about.
    fn known_part(&self, span: Range<Monotonic>) -> TimeRange {
        let known =
            |time: Monotonic| time.max(self.timeline.start).min(self.reached.max(self.timeline.start));
        wall_range(known(span.start)..known(span.end))
    }
}

fn owners(tally: &Tally) -> impl Iterator<Item = &Arc<Owner>> {
    tally.entries.iter().map(|entry| &entry.owner).chain(tally.kernel_cpu.iter().map(|(owner, _)| owner))
}

fn wall_range(span: Range<Monotonic>) -> TimeRange {
    let clock = WallClock::now();
    TimeRange { from: clock.to_wall(span.start), until: clock.to_wall(span.end) }
}
