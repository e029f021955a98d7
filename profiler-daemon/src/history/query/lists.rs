//! The lists of processes and of threads.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::View;
use super::coverage::Basis;
use super::explain::Explainer;
use crate::history::select::{Selection, lived_in};
use crate::history::store::StackId;
use crate::model::{
    Creator, Empty, Filter, Frame, Listing, Missing, Pid, ProcessSummary, QueryError, Role, ThreadSummary,
    TimeRange, When,
};
use crate::time::{Monotonic, WallClock};
use crate::trace::ProcessKey;

impl View<'_> {
    /// The processes that lived at some time in `when`, busiest first.
    pub fn processes(
        &self,
        filter: &Filter,
        when: When,
        thread_pid: Option<Pid>,
    ) -> Result<Listing<ProcessSummary>, QueryError> {
        let (selection, span) = Selection::resolve(self.store, filter, when, thread_pid)?;
        let missing = self.coverage().missing(when, &span, Basis::Samples)?;
        let mut cpu: HashMap<ProcessKey, u64> = HashMap::new();
        let entries =
            self.store.timeline.overlapping(&span).flat_map(|bucket| bucket.aggregate.entries.by_owner());
        for (owner, run) in entries.filter(|(owner, _)| selection.includes(owner)) {
            *cpu.entry(owner.process).or_default() += run.map(|entry| entry.weight).sum::<u64>();
        }
        let with_thread: Option<HashSet<ProcessKey>> = filter.thread.as_ref().map(|_| {
            let threads = self.store.threads.iter().filter(|thread| thread.lived_in(&span));
            threads.filter(|it| selection.includes_thread(&it.record)).map(|it| it.record.process).collect()
        });
        let clock = WallClock::now();
        let records = self.store.processes.iter().filter(|record| {
            (cpu.contains_key(&record.key) && selection.may_see(record.user))
                || (selection.includes_process(record)
                    && lived_in(record, &span)
                    && with_thread.as_ref().is_none_or(|keys| keys.contains(&record.key)))
        });
        let mut rows: Vec<ProcessSummary> = records
            .map(|record| ProcessSummary {
                pid: record.pid,
                comm: Arc::clone(&record.comm),
                runtime: record.runtime,
                cpu: Duration::from_nanos(cpu.get(&record.key).copied().unwrap_or(0)),
                started_at: clock.to_wall(record.started),
                ended_at: record.ended.map(|ended| clock.to_wall(ended)),
                hooks: Arc::clone(&record.hooks),
                labels: record.labels.clone(),
            })
            .collect();
        rows.sort_by_key(|summary| (std::cmp::Reverse(summary.cpu), summary.pid, summary.started_at));
        let explainer = Explainer { store: self.store, filter, selection: &selection, span: &span };
        let empty = rows.is_empty().then(|| explainer.mismatch().unwrap_or(Empty::NoneMeetsAll));
        Ok(self.listing(self.coverage().covered(when, &span), rows, missing, empty))
    }

    /// The threads that lived at some time in `when`, oldest first.
    pub fn threads(
        &self,
        filter: &Filter,
        when: When,
        thread_pid: Option<Pid>,
    ) -> Result<Listing<ThreadSummary>, QueryError> {
        let (selection, span) = Selection::resolve(self.store, filter, when, thread_pid)?;
        let missing = self.coverage().missing(when, &span, Basis::Records(Monotonic(0)))?;
        let (clock, known) = (WallClock::now(), span.start.max(self.store.timeline.start)..span.end);
        let mut stacks: HashMap<StackId, Arc<[Arc<Frame>]>> = HashMap::new();
        let mut rows = Vec::new();
        for thread in self.store.threads.iter().filter(|it| it.lived_in(&known)) {
            let record = &thread.record;
            let process =
                self.store.processes.get(record.process).filter(|it| selection.includes_process(it));
            let Some(process) = process.filter(|_| selection.includes_thread(record)) else { continue };
            let creation = thread.creation.as_ref().filter(|(creator, _)| selection.may_see(creator.user));
            let creator = creation.map(|(creator, stack)| Creator {
                tid: creator.task.tid,
                stack: Arc::clone(stacks.entry(*stack).or_insert_with(|| self.named_stack(*stack))),
            });
            // A Java thread whose object is being destroyed looks like one of the VM's own.
            let is_doubtful = matches!(record.role, Role::Native | Role::Vm);
            let implied = creator.as_ref().filter(|_| is_doubtful).and_then(Creator::implied_role);
            rows.push(ThreadSummary {
                pid: process.pid,
                tid: record.tid,
                name: Arc::clone(&record.name),
                name_is_cut: record.name_is_cut,
                role: implied.unwrap_or(record.role),
                cpu: Duration::from_nanos(record.cpu),
                started_at: clock.to_wall(record.started),
                ended_at: record.ended.map(|ended| clock.to_wall(ended)),
                creator,
                vm_thread: record.vm_thread,
            });
        }
        // `/proc` gives the ages of threads from before the daemon only to a tick.
        rows.sort_by_key(|summary| (summary.started_at, summary.tid));
        let explainer = Explainer { store: self.store, filter, selection: &selection, span: &span };
        let empty = rows.is_empty().then(|| explainer.mismatch().unwrap_or(Empty::NoneMeetsAll));
        Ok(self.listing(self.coverage().known_part(span), rows, missing, empty))
    }

    pub(super) fn listing<T>(
        &self,
        range: TimeRange,
        rows: Vec<T>,
        missing: Missing,
        empty: Option<Empty>,
    ) -> Listing<T> {
        Listing { range, rows, missing, empty, cpus_left_out: Arc::clone(&self.store.cpus_left_out) }
    }

    /// The frames of `stack`, root first.
    fn named_stack(&self, stack: StackId) -> Arc<[Arc<Frame>]> {
        let leaf_first: Vec<_> = self.frames(stack).filter_map(|id| self.store.frames.get(id)).collect();
        leaf_first.into_iter().rev().collect()
    }
}
