//! Resolves a query's filter and times against what history holds.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::store::{Aggregate, Family, ProcessTable, Store};
use crate::model::{Filter, Glob, Matcher, Pid, QueryError, Tid, Uid, When, comm_bytes, comm_text};
use crate::time::{Monotonic, WallClock};
use crate::trace::{Owner, ProcessKey, ProcessRecord, ThreadRecord};

/// A process is still sampled for a moment after it has ended, while the kernel takes its memory apart.
const AFTERMATH: Duration = Duration::from_millis(200);
pub const ALL_TIME: Range<Monotonic> = Monotonic(0)..Monotonic::NEVER;

/// A filter, with its pid or tid resolved to one process.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub process: Option<ProcessKey>,
    family: Option<Family>,
    tid: Option<Tid>,
    pub comm: Option<Arc<str>>,
    thread: Option<Glob>,
    labels: Vec<Matcher>,
    user: Option<Uid>,
}

impl Selection {
    /// What `filter` chooses, preferring what lived in `span`. `thread_pid` is the process of the filter's
    /// thread, if that is alive.
    pub fn new(
        store: &Store,
        filter: &Filter,
        span: &Range<Monotonic>,
        thread_pid: Option<Pid>,
    ) -> Result<Self, QueryError> {
        let newest = |pid: Pid| {
            let same_id = store.processes.iter().filter(|record| record.pid == pid);
            same_id.max_by_key(|record| (lived_in(record, span), record.key)).map(|record| record.key)
        };
        let not_found = |what: String| {
            QueryError::NotFound(format!(
                "{what} is neither alive in this daemon's scope nor in its history: /processes lists what is"
            ))
        };
        let find = |pid: Option<Pid>| {
            let key =
                pid.map(|pid| newest(pid).ok_or_else(|| not_found(format!("process {pid}")))).transpose()?;
            check_user(store, filter, key).map(|()| key)
        };
        let (mut process, root) = (find(filter.pid)?, find(filter.tree)?);
        if let Some(tid) = filter.tid {
            let in_process = |key: &ProcessKey| process.is_none_or(|wanted| wanted == *key);
            let seen_in = |span| {
                let newest_first =
                    store.timeline.overlapping(span).rev().flat_map(|bucket| owners(&bucket.aggregate));
                newest_first.filter(|owner| owner.task.tid == tid).map(|owner| owner.process).find(in_process)
            };
            let listed = || {
                let same_id =
                    store.threads.iter().filter(|it| it.record.tid == tid && in_process(&it.record.process));
                same_id.max_by_key(|it| (it.lived_in(span), it.record.key)).map(|it| it.record.process)
            };
            let alive = thread_pid.and_then(newest).filter(in_process);
            let found = alive.filter(|_| span.end >= store.reached).or_else(|| seen_in(span)).or(alive);
            let whose = filter.pid.map_or(String::new(), |pid| format!(" of process {pid}"));
            process = Some(
                found
                    .or_else(listed)
                    .or_else(|| seen_in(&ALL_TIME))
                    .ok_or_else(|| not_found(format!("thread {tid}{whose}")))?,
            );
            check_user(store, filter, process)?;
        }
        Ok(Self {
            process,
            family: root.map(|root| store.processes.family(root)),
            tid: filter.tid,
            comm: filter.comm.as_ref().map(|comm| comm_text(&comm_bytes(comm))),
            thread: filter.thread.clone(),
            labels: filter.labels.clone(),
            user: filter.user,
        })
    }

    /// The same for `when`, with the span that it stands for.
    pub fn resolve(
        store: &Store,
        filter: &Filter,
        when: When,
        thread_pid: Option<Pid>,
    ) -> Result<(Self, Range<Monotonic>), QueryError> {
        let Some((from, until)) = when.bounds() else {
            let selection = Self::new(store, filter, &ALL_TIME, thread_pid)?;
            let chosen = store.processes.iter().filter(|record| selection.includes_process(record));
            let last_end = chosen.map(|record| record.ended.unwrap_or(Monotonic::NEVER)).max();
            let end = last_end.map_or(store.reached, |ended| (ended + AFTERMATH).min(store.reached));
            return Ok((selection, end - When::RECENT..end + Duration::from_millis(2)));
        };
        let clock = WallClock::now();
        let span = from.map_or(ALL_TIME.start, |time| clock.to_monotonic(time))
            ..until.map_or(ALL_TIME.end, |time| clock.to_monotonic(time));
        Ok((Self::new(store, filter, &span, thread_pid)?, span))
    }

    pub fn includes(&self, owner: &Owner) -> bool {
        self.chooses(owner.process)
            && self.may_see(owner.user)
            && self.tid.is_none_or(|tid| tid == owner.task.tid)
            && self.comm.as_ref().is_none_or(|comm| *comm == owner.task.comm)
            && self.thread.as_ref().is_none_or(|glob| glob.matches(&owner.task.thread))
            && self.labels.iter().all(|matcher| matcher.matches(owner.task.subject()))
    }

    fn chooses(&self, process: ProcessKey) -> bool {
        self.process.is_none_or(|key| key == process)
            && self.family.as_ref().is_none_or(|it| it.contains(process))
    }

    /// Whether it tells the threads of one process apart.
    pub fn is_about_threads(&self) -> bool {
        self.tid.is_some() || self.thread.is_some()
    }

    /// The same for all of `family`, in place of one process.
    pub fn widened_to(&self, family: Family) -> Self {
        Self { process: None, family: Some(family), ..self.clone() }
    }

    /// Chooses a new process too, if it descends from a chosen tree.
    pub fn adopt(&mut self, child: &ProcessRecord, table: &ProcessTable) {
        self.family.iter_mut().for_each(|family| family.adopt(child, table));
    }

    /// Forgets the processes that `table` has dropped.
    pub fn prune(&mut self, table: &ProcessTable) {
        self.family.iter_mut().for_each(|family| family.prune(table));
    }

    /// Whether whoever asks may see what is `user`'s.
    pub fn may_see(&self, user: Uid) -> bool {
        self.user.is_none_or(|asker| asker == user)
    }

    /// Whether it chooses the thread as it is now, given that it chooses its process.
    pub fn includes_thread(&self, record: &ThreadRecord) -> bool {
        self.tid.is_none_or(|tid| tid == record.tid)
            && self.thread.as_ref().is_none_or(|glob| glob.matches(&record.name))
    }

    /// Whether it chooses the process as it is now.
    pub fn includes_process(&self, record: &ProcessRecord) -> bool {
        self.chooses(record.key)
            && self.may_see(record.user)
            && self.comm.as_ref().is_none_or(|comm| *comm == record.comm)
            && self.labels.iter().all(|matcher| matcher.matches(record.subject()))
    }

    /// Whether it chooses one of `members` that lived in `span`.
    pub fn includes_any(
        &self,
        members: &[ProcessKey],
        table: &ProcessTable,
        span: &Range<Monotonic>,
    ) -> bool {
        let mut records = members.iter().filter_map(|&key| table.get(key));
        records.any(|record| self.includes_process(record) && lived_in(record, span))
    }

    /// What the scheduler charged to the threads that it chooses, in `aggregate`.
    pub fn kernel_cpu(&self, aggregate: &Aggregate) -> Duration {
        let chosen = aggregate.kernel_cpu.iter().filter(|(owner, _)| self.includes(owner));
        Duration::from_nanos(chosen.map(|(_, nanos)| nanos).sum())
    }
}

pub fn lived_in(record: &ProcessRecord, span: &Range<Monotonic>) -> bool {
    record.started < span.end && record.ended.is_none_or(|ended| ended >= span.start)
}

/// The share of `span` that lies in `window`.
pub fn overlap(span: &Range<Monotonic>, window: &Range<Monotonic>) -> f64 {
    let inside = span.end.min(window.end) - span.start.max(window.start);
    if inside.is_zero() { 0.0 } else { inside.div_duration_f64(span.end - span.start) }
}

fn check_user(store: &Store, filter: &Filter, process: Option<ProcessKey>) -> Result<(), QueryError> {
    let (Some(user), Some(key)) = (filter.user, process) else { return Ok(()) };
    if store.processes.get(key).is_some_and(|record| record.user == user) {
        return Ok(());
    }
    Err(QueryError::Forbidden(format!(
        "that process is another user's, or has privileges that user {} lacks: ask as its user or as root",
        user.0
    )))
}

fn owners(aggregate: &Aggregate) -> impl Iterator<Item = &Arc<Owner>> {
    aggregate
        .entries
        .by_owner()
        .map(|(owner, _)| owner)
        .chain(aggregate.kernel_cpu.iter().map(|(owner, _)| owner))
}
