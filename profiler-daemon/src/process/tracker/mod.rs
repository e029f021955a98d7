//! Keeps the table of processes: applies events in time order, and reads `/proc` for what makes none.

mod events;
mod labelling;
mod losses;
mod postponed;
mod relief;
mod throttling;
mod waiting;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::{HashMap, HashSet};

use self::losses::Losses;
use self::postponed::Postponed;
use self::waiting::Waits;
use super::cpu_limits::CpuGroups;
use super::hooking::Hooking;
use super::sampling::Sampler;
use super::search::{FileSearch, Searches};
use super::state::Process;
use super::thread_calls::PendingCalls;
use crate::capture::{Drained, Hints, Scope};
use crate::hooks::Hooks;
use crate::labels::{self, Labeller};
use crate::model::{Filter, Pid, Tid, comm_bytes};
use crate::modules::{AddressSpace, Locator};
use crate::target::{MemoryPool, ProgramMemory, proc};
use crate::time::Monotonic;
use crate::trace::{ProcessKey, UpdateBuffer};

/// A thread goes on running, and being sampled, for a moment after its exit is reported.
const KEEP_MEMORY_AFTER_EXIT: Duration = Duration::from_millis(500);
/// Its final CPU time comes when the kernel frees it, which lazy RCU may put off for ten seconds.
const KEEP_THREAD_AFTER_EXIT: Duration = Duration::from_secs(15);
const TIDY_EVERY: Duration = Duration::from_secs(1);
const RECONCILE_EVERY: Duration = Duration::from_secs(10);
/// In the background, this much unexplained CPU time is not worth reading a file for every thread.
const RECONCILE_TOLERANCE: Duration = Duration::from_millis(20);
/// How long the processes that were there before the daemon may hold up each batch of samples.
const ADOPTION_SLICE: Duration = Duration::from_millis(5);
/// Most children of a JVM call `execve` within this time, and so never need hooks.
const HOOK_FORK_AFTER: Duration = Duration::from_millis(50);

/// How much the tracker holds.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// Processes, living or just ended.
    pub processes: usize,
    /// Distinct binaries.
    pub modules: usize,
    /// Those whose files are open.
    pub open_files: usize,
}

/// Every process in the scope. It cannot move between threads.
pub struct Tracker {
    scope: Scope,
    processes: HashMap<Pid, Process>,
    /// In the scope, but not yet read from `/proc`.
    waiting: Vec<Pid>,
    sampler: Sampler,
    memories: Rc<MemoryPool>,
    labeller: Labeller,
    hooking: Hooking,
    calls: PendingCalls,
    postponed: Postponed,
    /// Processes with a libjvm.so that have lost a thread in this batch. Their hooks may have to move.
    bereaved: Vec<Pid>,
    losses: Losses,
    waits: Waits,
    cpu_groups: CpuGroups,
    searches: Searches,
    next_key: u64,
    now: Monotonic,
    tidied: Monotonic,
    reconciled: Monotonic,
}

impl Tracker {
    /// Begins with `members`, and with whoever else lives in `scope`.
    pub fn new(scope: Scope, members: Vec<Pid>, updates: UpdateBuffer, hints: Option<Hints>) -> Self {
        let now = Monotonic::now();
        let waiting = [scope.residents(), members].concat();
        let sampler = Sampler::new(updates, hints);
        Self {
            scope,
            processes: HashMap::new(),
            waiting,
            sampler,
            memories: MemoryPool::live(),
            labeller: Labeller::new(labels::Settings::default()),
            hooking: Hooking::default(),
            calls: PendingCalls::default(),
            postponed: Postponed::default(),
            bereaved: Vec::new(),
            losses: Losses::default(),
            waits: Waits::default(),
            cpu_groups: CpuGroups::default(),
            searches: Searches::default(),
            next_key: 0,
            now,
            tidied: now,
            reconciled: now,
        }
    }

    /// Has `hooks` put into each process with a libjvm.so.
    pub fn with_hooks(mut self, hooks: Option<Hooks>) -> Self {
        self.hooking.hooks = hooks;
        self
    }

    /// Has processes labelled, and left out, as `settings` say.
    pub fn with_labels(mut self, settings: labels::Settings) -> Self {
        self.labeller = Labeller::new(settings);
        self
    }

    /// Has the memory of processes opened by `memories`.
    pub fn with_memories(mut self, memories: Rc<MemoryPool>) -> Self {
        self.memories = memories;
        self
    }

    /// Copies into `user` what the BPF programs would have for thread `tid`, which must not run meanwhile. `stack`
    /// is the part of its stack that is in use.
    pub fn read_stopped(
        &mut self,
        pid: Pid,
        tid: Tid,
        mut stack: std::ops::Range<u64>,
        user: &mut crate::capture::UserState,
    ) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        process.read_goroutine(tid, &mut stack, user);
        process.read_stack(tid, stack, user);
        self.sampler.identify_at(process, tid, user.thread_pointer);
        self.sampler.look_for_companions(process, true, self.now);
        process.read_runtime_state(tid, user);
    }

    /// The updates for history.
    pub fn updates(&mut self) -> &mut UpdateBuffer {
        &mut self.sampler.updates
    }

    /// Closes the files that may be open only while a batch of events is applied.
    pub fn end_batch(&mut self) {
        self.sampler.modules.end_batch();
    }

    /// How much it holds.
    pub fn usage(&self) -> Usage {
        let (modules, open_files) = self.sampler.modules.counts();
        Usage { processes: self.processes.len(), modules, open_files }
    }

    /// Whether [`Tracker::catch_up`] has work.
    pub fn is_behind(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Reads some more of the processes that were there before the daemon.
    pub fn catch_up(&mut self) {
        let deadline = Monotonic::now() + ADOPTION_SLICE;
        while Monotonic::now() < deadline
            && let Some(pid) = self.waiting.pop()
        {
            self.adopt_if_unknown(pid);
        }
    }

    /// Applies a batch of events.
    pub fn apply(&mut self, batch: Drained) {
        self.note_losses(&batch);
        self.hooking.take_reports(&mut self.processes, &mut self.sampler.updates);
        for event in batch.events {
            self.now = event.time;
            self.pass_blind_time();
            if !self.turns_away(&event) {
                self.apply_event(event);
            }
        }
        self.now = batch.until;
        // When a process ends, its threads do so one by one. Waiting spares the hooks a move for each.
        std::mem::take(&mut self.bereaved).into_iter().for_each(|pid| self.tend_hooks(pid));
        if self.now - self.tidied >= TIDY_EVERY {
            self.tidy();
        }
    }

    /// Brings the processes that `filter` chooses fully up to date, for a query about them at `time`.
    pub fn refresh(&mut self, filter: &Filter, time: Monotonic) {
        if filter.pid.is_none_or(|pid| !self.processes.contains_key(&pid)) {
            self.look_for_residents();
            std::mem::take(&mut self.waiting).into_iter().for_each(|pid| self.adopt_if_unknown(pid));
        }
        let comm = filter.comm.as_ref().map(comm_bytes);
        // An idle process that is moved between cgroups makes no event.
        if let Some(pid) = filter.pid.filter(|&pid| self.read_place(pid)) {
            self.relabel(pid);
            self.note_program(pid);
        }
        self.read_throttling(Some(filter));
        // Labels or a tree may choose the whole host. A client's regular expressions must not hold up this thread.
        let is_broad = Filter { labels: Vec::new(), tree: None, ..filter.clone() }.is_broad();
        let tolerance = if is_broad { RECONCILE_TOLERANCE } else { Duration::ZERO };
        for (pid, process) in self.processes.iter_mut().filter(|(_, it)| it.belonging.is_shown) {
            if filter.labels.iter().all(|it| it.pattern().is_some() || it.matches(process.record.subject()))
                && filter.pid.is_none_or(|wanted| wanted == *pid)
                && filter.tid.is_none_or(|tid| process.threads.contains_key(&tid))
                && comm.is_none_or(|comm| comm == process.comm)
            {
                if filter.user.is_some() {
                    process.read_user(&mut self.sampler.updates);
                }
                // The report of an exit may be more than a query away.
                process.was_missing = false;
                process.reconcile(tolerance, time, &mut self.sampler.updates);
                // Reading a file for every thread of the host would take too long.
                if !is_broad || process.libjvm.is_some() {
                    process.read_threads(self.now);
                }
                self.sampler.refresh_identities(process);
                process.settle_threads(&mut self.sampler.updates);
            }
        }
    }

    /// Has `search` look at all processes, and from now on at each that maps its file or ends.
    pub fn search(&mut self, search: &Arc<FileSearch>) {
        self.searches.add(search);
        self.processes
            .values()
            .for_each(|process| search.look_at(process, &mut self.sampler.modules, self.now));
    }

    fn adopt_if_unknown(&mut self, pid: Pid) {
        if !self.processes.contains_key(&pid)
            && !crate::memory::is_exhausted()
            && let Some(process) = Process::adopt(self.new_key(), pid, ProgramMemory::new(&self.memories))
        {
            self.insert(process);
        }
    }

    fn new_key(&mut self) -> ProcessKey {
        self.next_key += 1;
        ProcessKey(self.next_key)
    }

    fn insert(&mut self, process: Process) {
        let (pid, is_fork) = (process.record.pid, process.parent.is_some());
        if let Some(mut earlier) = self.processes.insert(pid, process) {
            earlier.end(self.now, &mut self.sampler.updates);
            self.hooking.tend(&mut earlier, self.now, &mut self.sampler.updates);
        }
        // This is where history hears of it.
        if is_fork {
            self.label_child(pid);
        } else {
            self.label_newcomer(pid);
        }
        let Some(process) = self.processes.get_mut(&pid).filter(|it| it.belonging.is_shown) else { return };
        let delay = if is_fork { HOOK_FORK_AFTER } else { Duration::ZERO };
        self.hooking.tend(process, self.now + delay, &mut self.sampler.updates);
        if !is_fork {
            self.sampler.look_for_companions(process, false, self.now);
        }
        // A file that is deleted can be opened only while its process lives, and the first sample may be
        // read too late for that. A whole host has too many files, most of them idle, to open them all.
        if !is_fork && !self.scope.is_whole_host() {
            let locator = Locator::new(process.living_thread(), None);
            for range in process.space.ranges().iter().filter(|range| range.mmap.mapping.is_file()) {
                self.sampler.modules.bind(&range.mmap, &locator, self.now);
            }
            self.note_program(pid);
        }
    }

    fn tend_hooks(&mut self, pid: Pid) {
        if let Some(process) = self.processes.get_mut(&pid) {
            self.hooking.tend(process, self.now, &mut self.sampler.updates);
        }
    }

    /// A process that is moved into a cgroup, or out of it, makes no event.
    fn look_for_residents(&mut self) {
        if self.scope.is_whole_host() {
            return;
        }
        let residents: HashSet<Pid> = self.scope.residents().into_iter().collect();
        self.waiting.extend(residents.iter().filter(|pid| !self.processes.contains_key(*pid)));
        if !self.scope.is_cgroups_only() {
            return;
        }
        // One that is ending is not listed either, but has no mappings. Its last samples are on their way.
        let has_left = |pid: &Pid, process: &mut Process| {
            !residents.contains(pid)
                && process.living_thread().is_some_and(|tid| !proc::executable_mappings(tid).is_empty())
        };
        for (_, mut process) in self.processes.extract_if(has_left) {
            process.end(self.now, &mut self.sampler.updates);
            self.hooking.tend(&mut process, self.now, &mut self.sampler.updates);
        }
    }

    fn tidy(&mut self) {
        let now = self.now;
        self.tidied = now;
        let reconcile = now - self.reconciled >= RECONCILE_EVERY;
        if reconcile {
            self.reconciled = now;
            self.call_roll();
            self.tidy_waits();
            self.look_for_residents();
        }
        self.calls.tidy(now);
        self.memories.tidy(now);
        self.tidy_labels();
        self.read_throttling(None);
        self.processes.retain(|_, process| {
            if process.belonging.is_shown {
                self.sampler.tend_runtime(process, now);
            }
            process.prune_space(now);
            let updates = &mut self.sampler.updates;
            if reconcile {
                process.reconcile(RECONCILE_TOLERANCE, now, updates);
                process.threads.retain(|_, thread| {
                    thread.ended.is_none_or(|ended| now - ended < KEEP_THREAD_AFTER_EXIT)
                });
            }
            self.hooking.tend(process, now, updates);
            if process.record.ended.is_none_or(|ended| now - ended < KEEP_MEMORY_AFTER_EXIT) {
                return true;
            }
            process.perf_map = None;
            process.space = AddressSpace::default();
            (process.runtime, process.python) = Default::default();
            !process.threads.is_empty()
        });
        self.forget_unused_frames();
        let relief = self.give_way();
        self.sampler.modules.tidy(now, relief, &mut self.sampler.updates);
    }
}
