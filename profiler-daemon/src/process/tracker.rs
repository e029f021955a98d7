//! Applies events in time order, and reads `/proc` for what makes none.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use profiler_common::Patience;

use super::hook_manager::HookManager;
use super::known_files::KnownFiles;
use super::labelling::Labelling;
use super::lost_records::LostRecords;
use super::off_cpu::OffCpu;
use super::postponed::Postponed;
use super::sampling::{Moment, Sampler};
use super::search::{FileSearch, Searches};
use super::table::ProcessTable;
use super::thread_calls::PendingCalls;
use super::throttling;
use crate::budget::{Budget, EvictionLevel, Shed};
use crate::capture::{Drained, OffCpuTracer, Scope};
use crate::elf::DebugSources;
use crate::hooks::Hooks;
use crate::labels;
use crate::model::{Filter, Pid, Tid};
use crate::runtime::Shared;
use crate::target::{Hints, MemoryPool, NoHints};
use crate::time::Monotonic;
use crate::trace::{SpareIds, UpdateBuffer};
use crate::unwind::UserState;

/// A thread goes on running, and being sampled, for a moment after its exit is reported.
const KEEP_PROGRAM_AFTER_EXIT: Duration = Duration::from_millis(500);
const TIDY_EVERY: Duration = Duration::from_secs(1);
const RECONCILE_EVERY: Duration = Duration::from_secs(10);
/// In the background, this much unexplained CPU time is not worth reading a file for every thread.
const RECONCILE_TOLERANCE: Duration = Duration::from_millis(20);
/// A process that has lived this long will likely still be there when its mappings are needed again.
const SETTLED_AFTER: Duration = Duration::from_secs(5);

/// What a tracker works with. By default it follows only what it is told of, and steers no BPF program.
pub struct TrackerParts {
    /// The processes to follow.
    pub scope: Scope,
    /// The processes that `--pid` covered at the start.
    pub members: Vec<Pid>,
    /// The frame ids that history gives back.
    pub spare: SpareIds,
    /// The BPF programs' maps.
    pub hints: Box<dyn Hints>,
    /// Where the memory of processes comes from.
    pub memories: Rc<MemoryPool>,
    /// The thread hooks, unless they are turned off.
    pub hooks: Option<Hooks>,
    /// Off-CPU time is measured whenever this is on.
    pub off_cpu: Option<Arc<OffCpuTracer>>,
    /// How processes are labelled, and which are left out.
    pub labels: labels::Settings,
    /// What its tables and caches count against.
    pub budget: Budget,
    /// Where debug files are, besides the mounts of processes.
    pub debug_sources: DebugSources,
}

impl Default for TrackerParts {
    fn default() -> Self {
        let (members, spare, hooks, off_cpu, labels, debug_sources) = Default::default();
        let (scope, hints, memories) = (Scope::own_children(), Box::new(NoHints), MemoryPool::live());
        Self {
            scope,
            members,
            spare,
            hints,
            memories,
            hooks,
            off_cpu,
            labels,
            budget: Budget::unbounded(),
            debug_sources,
        }
    }
}

/// How much the tracker holds.
#[derive(Clone, Copy, Debug)]
pub struct TrackerUsage {
    /// Processes, living or just ended.
    pub processes: usize,
    /// Distinct binaries.
    pub modules: usize,
    /// The modules whose files are open.
    pub open_files: usize,
}

/// Turns events into updates for history. It cannot move between threads.
pub struct Tracker {
    pub(super) table: ProcessTable,
    pub(super) sampler: Sampler,
    pub(super) calls: PendingCalls,
    pub(super) off_cpu: OffCpu,
    pub(super) searches: Searches,
    /// Processes with hooks that have lost a thread in this batch. Their hooks may have to move.
    pub(super) lost_thread: Vec<Pid>,
    pub(super) known_files: KnownFiles,
    /// The processes that have had events in this batch.
    pub(super) active: Vec<Pid>,
    /// The least patience among those of the last batch.
    patience: Option<Patience>,
    postponed: Postponed,
    lost_records: LostRecords,
    tidied: Monotonic,
    reconciled: Monotonic,
}

impl Tracker {
    /// A tracker that has read nothing yet.
    pub fn new(
        TrackerParts {
            scope,
            members,
            spare,
            hints,
            memories,
            hooks,
            off_cpu,
            labels,
            budget,
            debug_sources,
        }: TrackerParts,
    ) -> Self {
        let table =
            ProcessTable::new(scope, members, Labelling::new(labels), HookManager::new(hooks), memories);
        let mut shared = Shared::new(UpdateBuffer::new(spare), hints, budget);
        shared.modules.sources = debug_sources;
        Self {
            sampler: Sampler::new(shared),
            calls: PendingCalls::default(),
            off_cpu: OffCpu::new(off_cpu),
            searches: Searches::default(),
            lost_thread: Vec::new(),
            known_files: KnownFiles::default(),
            active: Vec::new(),
            patience: None,
            postponed: Postponed::default(),
            lost_records: LostRecords::default(),
            tidied: table.now,
            reconciled: table.now,
            table,
        }
    }

    /// The updates for history.
    pub fn updates(&mut self) -> &mut UpdateBuffer {
        &mut self.sampler.shared.updates
    }

    /// Closes the files that may be open only while a batch of events is applied.
    pub fn end_batch(&mut self) {
        self.sampler.shared.modules.end_batch();
    }

    /// How much it holds.
    pub fn usage(&self) -> TrackerUsage {
        let (modules, open_files) = self.sampler.shared.modules.counts();
        TrackerUsage { processes: self.table.processes.len(), modules, open_files }
    }

    /// Whether [`Tracker::catch_up`] has work.
    pub fn is_behind(&self) -> bool {
        self.table.is_behind()
    }

    /// Reads some more of the processes that were there before the daemon.
    pub fn catch_up(&mut self) {
        self.table.catch_up(&mut self.sampler.shared);
    }

    /// When it needs its next batch, even an empty one.
    pub fn due(&self) -> Monotonic {
        self.postponed.due().min(self.off_cpu.due())
    }

    /// The least patience among the processes that had events in the last batch.
    pub fn patience(&self) -> Option<Patience> {
        self.patience
    }

    /// Keeps the samples of `batch` that can wait for a later one. If `is_awaited`, none can.
    pub fn postpone(&mut self, batch: &mut Drained, is_awaited: bool) {
        let has_losses =
            batch.lost_events > 0 || batch.lost_mmaps.is_some() || self.sampler.lost_mmaps.is_some();
        if has_losses { self.postponed.cancel(batch) } else { self.postponed.postpone(batch, is_awaited) }
    }

    /// Takes a thread snapshot for off-CPU profiling, if one is due or a new request `is_awaited`.
    pub fn tend_off_cpu(&mut self, is_awaited: bool) {
        self.off_cpu.tend(is_awaited, &mut self.table, &mut self.sampler.shared);
    }

    /// Applies a batch of events.
    pub fn apply(&mut self, batch: Drained) {
        self.lost_records.note(&batch, &mut self.sampler);
        self.table.hook_manager.take_reports(&mut self.table.processes, &mut self.sampler.shared.updates);
        for event in batch.events {
            self.table.now = event.time;
            LostRecords::invalidate_mappings(&mut self.table, &mut self.sampler);
            if !(self.sampler.shared.budget.is_exhausted() && self.sheds(&event)) {
                self.apply_event(event);
            }
        }
        self.table.now = batch.until;
        // When a process ends, its threads do so one by one. Waiting spares the hooks a move for each.
        self.lost_thread.drain(..).for_each(|pid| self.table.tend_hooks(pid, &mut self.sampler.shared));
        let Shared { modules, hints, .. } = &mut self.sampler.shared;
        let judge = |pid| self.table.processes.get_mut(&pid)?.judge_pace(modules, &mut **hints, batch.until);
        self.patience = self.active.drain(..).map(judge).map(|it| it.unwrap_or(Patience::LONGEST)).min();
        if batch.until - self.tidied >= TIDY_EVERY {
            self.tidy();
        } else if self.sampler.shared.modules.has_closed {
            self.withdraw_patience();
        }
    }

    /// Copies into `user` what the BPF programs would have for thread `tid`, which must not run meanwhile. `stack`
    /// is the part of its stack that is in use.
    pub fn read_stopped(&mut self, pid: Pid, tid: Tid, stack: Range<u64>, user: &mut UserState) {
        let at = Moment { tid, time: self.table.now, parent: None };
        self.table
            .shown(pid)
            .into_iter()
            .for_each(|it| self.sampler.read_stopped(it, at, stack.clone(), user));
    }

    /// Brings the processes that `filter` chooses fully up to date, for a query about them at `time`.
    pub fn refresh(&mut self, filter: &Filter, time: Monotonic) {
        let (table, shared) = (&mut self.table, &mut self.sampler.shared);
        if filter.pid.is_none_or(|pid| !table.processes.contains_key(&pid)) {
            table.catch_up_fully(shared);
        }
        // An idle process that is moved between cgroups makes no event.
        if let Some(pid) = filter.pid
            && table.processes.get_mut(&pid).is_some_and(|it| table.labelling.read_cgroups(it))
        {
            table.relabel(pid, shared);
            table.identify_program(pid, shared);
        }
        throttling::read(table, Some(filter), &mut shared.updates);
        // Labels or a tree may choose the whole host.
        let is_broad = Filter { labels: Vec::new(), trees: Vec::new(), ..filter.clone() }.is_broad();
        let tolerance = if is_broad { RECONCILE_TOLERANCE } else { Duration::ZERO };
        for process in table.processes.values_mut().filter(|it| it.is_chosen_but_for_its_user(filter)) {
            if filter.user.is_some() {
                process.read_user(&mut shared.updates);
            }
            // The report of an exit may be more than a query away.
            process.cpu.was_missing = false;
            process.reconcile(tolerance, time, &mut shared.updates);
            // Reading a file for every thread of the host would take too long, and pushes would poll idle processes.
            let reads_all = !is_broad || process.program.mappings.hooked_library.is_some();
            if reads_all {
                process.threads.read_from_proc(table.now);
            }
            let due =
                process.threads.living().filter(|(_, it)| reads_all || it.identity.is_pending(it.started));
            for tid in due.map(|(tid, _)| tid).collect::<Vec<_>>() {
                process.refresh_identity(tid, shared);
            }
            process.threads.settle_all(&process.summary, &mut shared.updates);
        }
    }

    /// Runs `search` on all processes, and from now on on each that maps its file or ends.
    pub fn search(&mut self, search: &Arc<FileSearch>) {
        self.searches.add(search);
        let (table, modules) = (&self.table, &mut self.sampler.shared.modules);
        table.processes.values().for_each(|process| search.look_at(process, modules, table.now));
    }

    fn tidy(&mut self) {
        let (table, shared) = (&mut self.table, &mut self.sampler.shared);
        let now = table.now;
        self.tidied = now;
        let reconcile = now - self.reconciled >= RECONCILE_EVERY;
        if reconcile {
            self.reconciled = now;
            self.lost_records.reap_missing_threads(table, &mut shared.updates);
            self.off_cpu.tidy(table);
            table.look_for_residents(shared);
        }
        self.calls.tidy(now);
        table.memories.tidy(now);
        table.tidy_labels(shared);
        throttling::read(table, None, &mut shared.updates);
        table.processes.retain(|&pid, process| {
            if process.summary.is_shown {
                process.tend_runtimes(shared, now);
            }
            let thread = process.living_thread();
            process.program.mappings.prune(pid, thread, now);
            if reconcile {
                process.reconcile(RECONCILE_TOLERANCE, now, &mut shared.updates);
                process.threads.forget_ended(now);
            }
            table.hook_manager.tend(process, now, &mut shared.updates);
            if process.summary.record.ended.is_none_or(|ended| now - ended < KEEP_PROGRAM_AFTER_EXIT) {
                return true;
            }
            process.program.replace();
            process.threads.count() > 0
        });
        shared.guards.release_dropped(&mut shared.updates);
        if let Some(unused) = shared.updates.take_unused() {
            table.processes.values_mut().for_each(|it| it.program.runtimes.forget_unused(&unused, now));
            self.sampler.forget_unused(&unused);
        }
        let level = self.sampler.shared.budget.take_eviction_request();
        level.into_iter().filter(|&level| level >= EvictionLevel::Rules).for_each(|level| self.evict(level));
        let Shared { modules, updates, .. } = &mut self.sampler.shared;
        modules.tidy(now, level, updates);
        self.withdraw_patience();
    }

    /// Tells the BPF programs of the files and processes that can no longer wait.
    fn withdraw_patience(&mut self) {
        let (Shared { modules, hints, .. }, now) = (&mut self.sampler.shared, self.table.now);
        self.known_files.tidy(&mut **hints, now);
        let has_closed_files = std::mem::take(&mut modules.has_closed);
        for process in
            self.table.processes.values_mut().filter(|it| it.pace.may_have_lapsed(has_closed_files, now))
        {
            process.judge_pace(modules, &mut **hints, now);
        }
    }

    /// Empties the caches of its processes, as the governor has asked.
    fn evict(&mut self, level: EvictionLevel) {
        self.sampler.shared.budget.shed(Shed::Caches);
        let settled = self.table.now - SETTLED_AFTER;
        for process in self.table.processes.values_mut() {
            let can_be_read = !process.has_ended() && process.summary.record.started < settled;
            let program = &mut process.program;
            program.generated.forget();
            program.runtimes.evict();
            if level == EvictionLevel::Mappings && can_be_read && program.mappings.hooked_library.is_none() {
                program.mappings.evict();
            }
        }
        self.table.processes.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capture::{Event, EventKind, Origin};

    #[test]
    fn ended_process_is_dropped_as_soon_as_the_kernel_frees_it() {
        let mut tracker = Tracker::new(TrackerParts::default());
        let (pid, origin, time) = (Pid(1 << 23), Origin::default(), Monotonic::now());
        let mut is_kept_after = |kind| {
            let events = vec![Event { time, pid, tid: pid.main_thread(), kind }];
            tracker.apply(Drained { events, until: time, ..Drained::default() });
            tracker.table.processes.contains_key(&pid)
        };
        assert!(is_kept_after(EventKind::Fork { origin, parent_pid: Pid(1 << 24), parent_start: time }));
        assert!(is_kept_after(EventKind::Exit { origin, cpu_time: 1, last_thread: true }));
        assert!(!is_kept_after(EventKind::Freed { origin, cpu_time: 2 }));
    }

    #[test]
    fn thread_whose_exit_was_lost_is_dropped_without_any_query() {
        let mut tracker = Tracker::new(TrackerParts::default());
        // No thread has so high an id.
        let (pid, tid, time) = (Pid(std::process::id()), Tid(1 << 23), Monotonic::now());
        let kind = EventKind::Fork { origin: Origin::default(), parent_pid: pid, parent_start: time };
        let events = vec![Event { time, pid, tid, kind }];
        tracker.apply(Drained { events, until: time, lost_events: 1, ..Drained::default() });
        assert!(tracker.table.processes[&pid].threads.get(tid).is_some());
        for round in 1..=3 {
            tracker.apply(Drained {
                until: Monotonic::now() + RECONCILE_EVERY * 2 * round,
                ..Drained::default()
            });
        }
        let threads = &tracker.table.processes[&pid].threads;
        assert!(threads.get(tid).is_none() && threads.get(pid.main_thread()).is_some());
    }
}
