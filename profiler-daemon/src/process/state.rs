//! What is known about one process.

use std::cell::RefCell;

use hashbrown::HashMap;
use profiler_common::{Comm, GoLayout};

use super::belonging::Belonging;
use super::board::ProcessBoard;
use super::hooking::{NO_LIBJVM, ProcessHooks};
use super::pruning::Pruning;
use super::python::ProcessPython;
use super::runtime_state::ProcessRuntime;
use super::thread::Thread;
use crate::capture::Origin;
use crate::hooks::is_libjvm;
use crate::model::{Labels, Pid, Tid, Uid, comm_text};
use crate::modules::{AddressSpace, GeneratedCode, MmapCall};
use crate::runtime::jit::Follower;
use crate::target::{Mapping, ProgramMemory, proc};
use crate::time::Monotonic;
use crate::trace::{Parent, ProcessKey, ProcessRecord, Update, UpdateBuffer};

/// One process, across its calls of `execve`.
pub struct Process {
    pub record: ProcessRecord,
    pub comm: Comm,
    pub belonging: Belonging,
    /// When it began, as the BPF programs report it.
    start: Option<Monotonic>,
    first_seen: Monotonic,
    pub parent: Option<Pid>,
    pub threads: HashMap<Tid, Thread>,
    pub space: AddressSpace,
    pub memory: ProgramMemory,
    /// When `space` was last read from `/proc`.
    pub space_read: Option<Monotonic>,
    /// Whether records that `space` depends on may have been lost.
    pub space_is_stale: bool,
    /// When `/proc` last made up for such records. It tells nothing about the time before.
    space_mended: Monotonic,
    pub pruning: Pruning,
    pub perf_map: Option<Box<RefCell<Follower>>>,
    /// The initial stack pointer of its Go program, and how to find a goroutine in that.
    pub go_layout: Option<(u64, GoLayout)>,
    pub generated: GeneratedCode,
    pub runtime: ProcessRuntime,
    pub python: ProcessPython,
    pub board: ProcessBoard,
    /// An executable mapping of its libjvm.so: the latest, if it has several.
    pub libjvm: Option<Mapping>,
    pub hooks: ProcessHooks,
    /// The key under which its VM stores thread objects, once that is proved.
    pub vm_key: Option<u64>,
    /// The process's own CPU clock, as far as its threads' counts explain it.
    pub cpu_explained: u64,
    /// When little or none of that clock was last unexplained.
    pub cpu_reconciled: Monotonic,
    /// Whether that clock has been found gone.
    pub was_missing: bool,
}

impl Process {
    /// A process that the BPF programs describe as `origin`. Nothing is known of its memory yet.
    pub fn new(key: ProcessKey, pid: Pid, origin: &Origin, memory: ProgramMemory) -> Self {
        let mut process =
            Self::blank(key, pid, origin.comm, origin.kernel_thread, origin.process_start, memory);
        process.record.user = origin.user.unwrap_or(Uid::ROOT);
        Self { start: Some(origin.process_start), ..process }
    }

    /// A process as `/proc` shows it now. None if it has ended.
    pub fn adopt(key: ProcessKey, pid: Pid, memory: ProgramMemory) -> Option<Self> {
        let seen = Monotonic::now();
        let stat = proc::stat(pid, pid.main_thread())?;
        let started = Monotonic::after_boot(stat.started);
        let mut process = Self::blank(key, pid, stat.comm, stat.kernel_thread, started, memory);
        process.record.parent = Some(Parent { pid: stat.parent, seen });
        process.cpu_explained = proc::process_cpu_time(pid)?;
        for tid in proc::threads(pid) {
            process.threads.extend(Thread::adopt(pid, tid).map(|thread| (tid, thread)));
        }
        let tid = process.living_thread()?;
        process.record.user = proc::user(pid, tid).unwrap_or(Uid::ROOT);
        process.read_space(tid);
        Some(process)
    }

    fn blank(
        key: ProcessKey,
        pid: Pid,
        comm: Comm,
        kernel_thread: bool,
        started: Monotonic,
        memory: ProgramMemory,
    ) -> Self {
        let runtime = if kernel_thread { "kernel" } else { "native" };
        let hooks = NO_LIBJVM.into();
        Self {
            record: ProcessRecord {
                key,
                pid,
                parent: None,
                comm: comm_text(&comm),
                runtime,
                started,
                ended: None,
                hooks,
                labels: Labels::default(),
                user: Uid::ROOT,
            },
            comm,
            belonging: Belonging::default(),
            start: None,
            first_seen: Monotonic::now(),
            parent: None,
            threads: HashMap::new(),
            space: AddressSpace::default(),
            memory,
            space_read: None,
            space_is_stale: false,
            space_mended: Monotonic(0),
            pruning: Pruning::default(),
            perf_map: None,
            go_layout: None,
            generated: GeneratedCode::default(),
            runtime: ProcessRuntime::default(),
            python: ProcessPython::default(),
            board: ProcessBoard::default(),
            libjvm: None,
            hooks: ProcessHooks::default(),
            vm_key: None,
            cpu_explained: 0,
            cpu_reconciled: Monotonic(0),
            was_missing: false,
        }
    }

    /// Whether `origin` describes this process, and not another with its pid.
    pub fn is(&self, origin: &Origin) -> bool {
        self.start.map_or(origin.process_start <= self.first_seen, |start| start == origin.process_start)
    }

    /// Takes note of what `origin` says about the process and its thread `tid`. True if it has a new name.
    pub fn observe(&mut self, tid: Tid, origin: &Origin, updates: &mut UpdateBuffer) -> bool {
        self.start = Some(origin.process_start);
        self.threads.entry(tid).or_default().name = origin.thread_name;
        let is_renamed = self.comm != origin.comm;
        if is_renamed {
            self.comm = origin.comm;
            self.record.comm = comm_text(&origin.comm);
            self.publish(updates);
        }
        self.set_user(origin.user, updates);
        is_renamed
    }

    /// Learns from `/proc` whose it is now. A change of credentials makes no event.
    pub fn read_user(&mut self, updates: &mut UpdateBuffer) {
        self.set_user(self.living_thread().and_then(|tid| proc::user(self.record.pid, tid)), updates);
    }

    fn set_user(&mut self, user: Option<Uid>, updates: &mut UpdateBuffer) {
        if let Some(user) = user.filter(|&user| user != self.record.user) {
            self.record.user = user;
            self.publish(updates);
        }
    }

    /// Tells history about the process as it is now.
    pub fn publish(&self, updates: &mut UpdateBuffer) {
        if self.belonging.is_shown {
            updates.push(Update::Process(self.record.clone()));
        }
    }

    /// A thread through which `/proc` shows the process's memory and mounts. The main one may have ended.
    pub fn living_thread(&self) -> Option<Tid> {
        let main = self.record.pid.main_thread();
        let lives = |tid: &Tid| self.threads.get(tid).is_some_and(|thread| thread.ended.is_none());
        Some(main)
            .into_iter()
            .chain(self.threads.keys().copied())
            .find(lives)
            .filter(|_| self.record.ended.is_none())
    }

    /// Replaces the address space by what `/proc` shows through `tid`, unless that is nothing.
    pub fn read_space(&mut self, tid: Tid) {
        self.space_read = Some(Monotonic::now());
        let Some((initial_sp, mappings)) = self.read_mappings(tid) else { return };
        self.space = AddressSpace::default();
        self.space.initial_sp = initial_sp;
        // New mappings go below old ones.
        self.libjvm = mappings.iter().find(|mapping| is_libjvm(mapping)).cloned();
        mappings.into_iter().for_each(|mapping| self.space.map(MmapCall::new(mapping, None)));
        if std::mem::take(&mut self.space_is_stale) {
            self.space_mended = Monotonic::now();
        }
    }

    /// Its program's initial stack pointer and its executable mappings, as `/proc` shows them through `tid`.
    pub fn read_mappings(&self, tid: Tid) -> Option<(Option<u64>, Vec<Mapping>)> {
        let initial_sp =
            || proc::stat(self.record.pid, tid).map(|stat| stat.initial_sp).filter(|&sp| sp != 0);
        let (before, mappings) = (initial_sp(), proc::executable_mappings(tid));
        // An `execve` in between would pair one program's mappings with the other's stack, and the thread's end
        // would cut the list short.
        (!mappings.is_empty() && before == initial_sp()).then_some((before, mappings))
    }

    /// False if lost records may have left `space` different from what it was at `time`.
    pub fn knows_space_at(&self, time: Monotonic) -> bool {
        !self.space_is_stale && time >= self.space_mended
    }

    /// Starts over with the empty memory of a new program.
    pub fn replace_memory(&mut self) {
        (self.space, self.pruning) = Default::default();
        (self.space_is_stale, self.space_mended) = (false, Monotonic(0));
        (self.perf_map, self.go_layout) = (None, None);
        self.generated.forget();
        self.memory = self.memory.successor();
        self.runtime = ProcessRuntime::default();
        (self.python, self.board) = Default::default();
        self.record.runtime = "native";
        (self.libjvm, self.vm_key) = (None, None);
        (self.belonging.awaits_program, self.belonging.program, self.belonging.binary) = (true, None, None);
        // A thread that calls `execve` takes over the main thread's id.
        let main = self.record.pid.main_thread();
        if let Some(mut survivor) = self.living_thread().and_then(|tid| self.threads.remove(&tid)) {
            (survivor.top_is_settled, survivor.identity, survivor.stored) = Default::default();
            self.threads.insert(main, survivor);
        }
    }

    /// Records that the process ended at `time`.
    pub fn end(&mut self, time: Monotonic, updates: &mut UpdateBuffer) {
        if self.record.ended.is_none() {
            self.record.ended = Some(time);
            self.threads.values_mut().for_each(|thread| thread.ended = thread.ended.or(Some(time)));
            self.publish(updates);
            self.settle_threads(updates);
        }
    }
}
