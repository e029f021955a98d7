//! One process, across its calls of `execve`.

use std::rc::Rc;
use std::time::Duration;

use super::accounting::CpuAccount;
use super::hook_manager::ProcessHooks;
use super::identity::ThreadObservation;
use super::label_sources::{LabelSources, executable_path};
use super::pace::Pace;
use super::program::Program;
use super::published::LabelTableReader;
use super::summary::Summary;
use super::threads::Threads;
use crate::budget::Budget;
use crate::capture::Origin;
use crate::model::NATIVE_RUNTIME;
use crate::model::{Filter, Pid, Tid, Uid, comm_bytes};
use crate::runtime::{Context, Occasion, Runtimes, Shared};
use crate::target::{ProgramMemory, proc};
use crate::time::Monotonic;
use crate::trace::{Parent, ProcessKey, UpdateBuffer};

/// The most threads of one process that are looked up at a time without anybody asking.
const IDENTIFY_PER_TICK: usize = 64;

/// One process.
pub struct Process {
    pub summary: Summary,
    pub threads: Threads,
    pub program: Program,
    pub label_sources: LabelSources,
    pub hooks: ProcessHooks,
    pub cpu: CpuAccount,
    pub pace: Pace,
    /// The process that forked it, if that was seen.
    pub parent: Option<Pid>,
    start: Start,
}

/// What tells a process from others with its pid.
#[derive(Clone, Copy)]
enum Start {
    /// When it began, as the BPF programs report it.
    At(Monotonic),
    /// When `/proc` showed it.
    Before(Monotonic),
}

impl Process {
    /// A process that the BPF programs describe as `origin`. Nothing is known of its memory yet.
    pub fn new(key: ProcessKey, pid: Pid, origin: &Origin, memory: ProgramMemory, budget: &Budget) -> Self {
        let mut summary = Summary::new(key, pid, origin.comm, origin.kernel_thread, origin.process_start);
        summary.record.user = origin.user.unwrap_or(Uid::ROOT);
        Self::blank(summary, Start::At(origin.process_start), memory, budget)
    }

    /// A process as `/proc` shows it now. None if it has ended.
    pub fn adopt(key: ProcessKey, pid: Pid, memory: ProgramMemory, budget: &Budget) -> Option<Self> {
        let seen = Monotonic::now();
        let stat = proc::stat(pid, pid.main_thread())?;
        let mut summary =
            Summary::new(key, pid, stat.comm, stat.kernel_thread, Monotonic::after_boot(stat.started));
        summary.set_parent(Parent { pid: stat.parent, seen });
        let mut process = Self::blank(summary, Start::Before(Monotonic::now()), memory, budget);
        process.cpu = CpuAccount::explaining(proc::process_cpu_time(pid)?);
        process.threads.adopt_new();
        let tid = process.living_thread()?;
        process.summary.record.user = proc::user(pid, tid).unwrap_or(Uid::ROOT);
        process.program.mappings.read(pid, tid);
        Some(process)
    }

    fn blank(summary: Summary, start: Start, memory: ProgramMemory, budget: &Budget) -> Self {
        let (threads, program) = (Threads::new(summary.record.pid, budget), Program::new(memory));
        let (label_sources, hooks, cpu, pace, parent) = Default::default();
        Self { summary, threads, program, label_sources, hooks, cpu, pace, parent, start }
    }

    /// Copies what a child inherits from `parent`, which has forked it at `time`.
    pub fn inherit(&mut self, parent: &Self, time: Monotonic) {
        (self.parent, self.program) = (Some(parent.pid()), parent.program.fork(time));
        (self.label_sources, self.summary.program) =
            (parent.label_sources.clone(), parent.summary.program.clone());
        self.summary.record.runtime = self.program.runtimes.name().unwrap_or(self.summary.record.runtime);
    }

    pub fn pid(&self) -> Pid {
        self.summary.record.pid
    }

    pub fn has_ended(&self) -> bool {
        self.summary.record.ended.is_some()
    }

    /// Whether nothing more is to come of it: the kernel has freed all its threads, no sample can be waiting for an
    /// interpreter's frames, and it has no hooks to remove.
    pub fn is_spent(&self) -> bool {
        let Program { runtimes, mappings, .. } = &self.program;
        self.has_ended()
            && self.threads.count() == 0
            && runtimes.is_empty()
            && mappings.hooked_library.is_none()
    }

    /// Whether `origin` describes this process, and not another with its pid.
    pub fn is(&self, origin: &Origin) -> bool {
        match self.start {
            Start::At(start) => start == origin.process_start,
            Start::Before(seen) => origin.process_start <= seen,
        }
    }

    /// Whether `filter` may choose any of its threads. A client's regular expressions are left to history:
    /// they must not hold up this thread.
    pub fn is_chosen_by(&self, filter: &Filter) -> bool {
        filter.user.is_none_or(|user| user == self.summary.record.user)
            && self.is_chosen_but_for_its_user(filter)
    }

    /// Like [`Process::is_chosen_by`], but ignores the filter's user.
    pub fn is_chosen_but_for_its_user(&self, filter: &Filter) -> bool {
        let Summary { record, comm, is_shown, .. } = &self.summary;
        *is_shown
            && filter.pid.is_none_or(|pid| pid == record.pid)
            && (filter.among.is_empty() || filter.among.contains(&record.pid))
            && filter.tid.is_none_or(|tid| self.threads.get(tid).is_some())
            && filter.comm.as_ref().is_none_or(|wanted| comm_bytes(wanted) == *comm)
            && filter.labels.iter().all(|it| it.pattern().is_some() || it.matches(record.subject()))
    }

    /// Records what `origin` says about the process and its thread `tid`. True if it has a new name.
    pub fn observe(&mut self, tid: Tid, origin: &Origin, updates: &mut UpdateBuffer) -> bool {
        self.start = Start::At(origin.process_start);
        self.threads.entry(tid).name = origin.thread_name;
        let is_renamed = self.summary.rename(origin.comm, updates);
        self.summary.set_user(origin.user, updates);
        is_renamed
    }

    /// Reads its user from `/proc`. A change of credentials makes no event.
    pub fn read_user(&mut self, updates: &mut UpdateBuffer) {
        let user = self.living_thread().and_then(|tid| proc::user(self.pid(), tid));
        self.summary.set_user(user, updates);
    }

    /// A thread through which `/proc` shows the process's memory and mounts. The main one may have ended.
    pub fn living_thread(&self) -> Option<Tid> {
        self.threads.any_living().filter(|_| !self.has_ended())
    }

    /// Its runtimes and its label table, and what they see of it at `time`.
    pub fn readers<'a>(
        &'a mut self,
        shared: &'a mut Shared,
        time: Monotonic,
    ) -> (&'a mut Runtimes, &'a mut LabelTableReader, Context<'a>) {
        let (pid, started, thread) = (self.pid(), self.summary.record.started, self.living_thread());
        let Program { runtimes, label_table, mappings, memory, .. } = &mut self.program;
        (
            runtimes,
            label_table,
            Context { pid, started, thread, time, space: &mappings.space, memory, shared },
        )
    }

    /// Looks for its runtimes, and brings them up to date.
    pub fn refresh_runtimes(&mut self, occasion: Occasion, shared: &mut Shared, time: Monotonic) {
        let (runtimes, label_table, mut cx) = self.readers(shared, time);
        runtimes.refresh(&mut cx, occasion);
        if occasion == Occasion::Sample {
            label_table.find(&mut cx, true);
        }
        self.summary.set_runtime(self.program.runtimes.name(), &mut shared.updates);
    }

    /// Asks its runtime about thread `tid`, if that lives.
    pub fn identify(&mut self, tid: Tid, seen: ThreadObservation, shared: &mut Shared) {
        let (Program { runtimes, mappings, memory, .. }, record) = (&mut self.program, &self.summary.record);
        if let Some(runtime) = runtimes.thread_source()
            && let Some(thread) = self.threads.get_mut(tid).filter(|thread| thread.ended.is_none())
        {
            let (pid, started, space, time) = (record.pid, record.started, &mappings.space, Monotonic::now());
            let cx = &mut Context { pid, started, thread: Some(tid), time, space, memory, shared };
            thread.identity.refresh(&mut **runtime, tid, thread.name, seen, cx);
        }
    }

    /// Identifies thread `tid` if its name may be yet to come, since one that only waits has no further sample.
    pub fn identify_if_pending(&mut self, tid: Tid, shared: &mut Shared) {
        if self.program.runtimes.thread_source().is_some()
            && self.threads.get(tid).is_some_and(|it| it.identity.is_pending(it.started))
        {
            self.identify(tid, ThreadObservation::default(), shared);
            self.threads.publish(tid, &self.summary, &mut shared.updates);
        }
    }

    /// Identifies thread `tid` by what the hooks have seen, and tells history of any change.
    pub fn refresh_identity(&mut self, tid: Tid, shared: &mut Shared) {
        if let Some(thread) = self.threads.get(tid).filter(|thread| thread.ended.is_none()) {
            let seen = ThreadObservation { vm_thread: thread.stored.current(), thread_pointer: None };
            self.refresh_runtimes(Occasion::Thread, shared, Monotonic::now());
            self.identify(tid, seen, shared);
            self.threads.publish(tid, &self.summary, &mut shared.updates);
        }
    }

    /// Lets its runtimes do their periodic work, and asks them about threads that have not been sampled.
    pub fn tend_runtimes(&mut self, shared: &mut Shared, now: Monotonic) {
        if self.has_ended() && self.program.runtimes.is_empty() {
            return;
        }
        self.refresh_runtimes(Occasion::Upkeep, shared, now);
        if self.program.runtimes.thread_source().is_some() {
            let unknown =
                self.threads.living().filter(|(_, thread)| thread.identity.is_pending(thread.started));
            for tid in unknown.map(|(tid, _)| tid).take(IDENTIFY_PER_TICK).collect::<Vec<_>>() {
                self.identify_if_pending(tid, shared);
            }
        }
    }

    /// Looks for interpreters and label tables in its files, so that BPF captures their frames and labels.
    /// Only files with telling names are opened.
    pub fn examine_files(&mut self, shared: &mut Shared, time: Monotonic) {
        let (runtimes, label_table, mut cx) = self.readers(shared, time);
        runtimes.examine(&mut cx, false);
        label_table.find(&mut cx, false);
        self.summary.set_runtime(self.program.runtimes.name(), &mut shared.updates);
    }

    /// Records that `execve` has replaced its memory.
    pub fn exec(&mut self, updates: &mut UpdateBuffer) {
        self.program.replace();
        self.threads.exec();
        self.label_sources.exec();
        (self.summary.record.runtime, self.summary.program) = (NATIVE_RUNTIME, None);
        self.summary.record.program = None;
        self.summary.publish(updates);
    }

    /// Forgets its executable unless that is still mapped, since all reports of an `execve` may have been lost.
    pub fn verify_executable(&mut self, updates: &mut UpdateBuffer) {
        let mut files = self.program.mappings.space.files();
        let is_gone = |path: &mut Rc<str>| !files.any(|it| executable_path(&it.mapping.path) == *path);
        if self.label_sources.executable.take_if(is_gone).is_some() {
            self.summary.record.program = None;
            self.summary.publish(updates);
        }
    }

    /// Charges thread `tid` with what is new in its count, which was `total` nanoseconds at `time`.
    pub fn charge(&mut self, tid: Tid, total: u64, time: Monotonic, updates: &mut UpdateBuffer) {
        self.cpu.charge(&mut self.threads, &self.summary, tid, total, time, updates);
    }

    /// Reads the threads' counts if more than `tolerance` is unexplained, and notices an exit that went
    /// unreported.
    pub fn reconcile(&mut self, tolerance: Duration, time: Monotonic, updates: &mut UpdateBuffer) {
        if !self.has_ended()
            && !self.cpu.reconcile(&mut self.threads, &self.summary, tolerance, time, updates)
        {
            self.end(time, updates);
        }
    }

    /// Records that the process ended at `time`.
    pub fn end(&mut self, time: Monotonic, updates: &mut UpdateBuffer) {
        if !self.has_ended() {
            self.summary.record.ended = Some(time);
            self.threads.end_all(time);
            self.summary.publish(updates);
            self.threads.settle_all(&self.summary, updates);
        }
    }
}

#[cfg(test)]
impl Process {
    /// A process that is shown, and has nothing.
    pub fn stub(pid: Pid) -> Self {
        let memory = ProgramMemory::new(&crate::target::MemoryPool::new(|_| None));
        let mut process = Self::new(ProcessKey(1), pid, &Origin::default(), memory, &Budget::unbounded());
        process.summary.is_shown = true;
        process
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Matcher, Pattern};

    #[test]
    fn choosing_processes_runs_no_regular_expression() {
        let process = Process::stub(Pid(1));
        let is_chosen =
            |matcher| process.is_chosen_by(&Filter { labels: vec![matcher], ..Filter::default() });
        assert!(is_chosen(Matcher::Matches("pid".into(), Pattern::new("2").unwrap())));
        assert!(!is_chosen(Matcher::Is("pid".into(), "2".into())));
    }
}
