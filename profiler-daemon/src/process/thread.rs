//! What is known about one thread, and what history has been told of it.

use std::sync::Arc;

use profiler_common::Comm;

use super::runtime_state::ThreadIdentity;
use super::state::Process;
use super::stored::StoredValue;
use crate::model::{Pid, Task, Tid, comm_text};
use crate::target::proc;
use crate::time::Monotonic;
use crate::trace::{Owner, ThreadKey, ThreadRecord, Update, UpdateBuffer};

/// One thread.
pub struct Thread {
    pub key: ThreadKey,
    /// The kernel's name for it.
    pub name: Comm,
    pub identity: ThreadIdentity,
    pub stored: StoredValue,
    /// How much of the scheduler's count for it has been accounted for.
    pub counted: Option<u64>,
    /// Whether any of that has been charged to it. The rest is from before it was followed.
    pub is_charged: bool,
    /// When it last was.
    pub charged_at: Monotonic,
    pub started: Monotonic,
    pub ended: Option<Monotonic>,
    /// Whether its stack's top has been looked at, to spare it long copies.
    pub top_is_settled: bool,
    /// When `/proc` was first found not to have it.
    missing_since: Option<Monotonic>,
    /// Its name as text, and the kernel's name that this was made from.
    text: Option<(Comm, Arc<str>)>,
    owner: Option<Arc<Owner>>,
    published: Option<ThreadRecord>,
}

/// A thread that is first seen now.
impl Default for Thread {
    fn default() -> Self {
        Self {
            key: ThreadKey::fresh(),
            name: Comm::default(),
            identity: ThreadIdentity::default(),
            stored: StoredValue::default(),
            counted: None,
            is_charged: false,
            charged_at: Monotonic(0),
            started: Monotonic::now(),
            ended: None,
            top_is_settled: false,
            missing_since: None,
            text: None,
            owner: None,
            published: None,
        }
    }
}

impl Thread {
    /// A thread as `/proc` shows it now. None if it has ended.
    pub fn adopt(pid: Pid, tid: Tid) -> Option<Self> {
        if crate::memory::is_exhausted() {
            return None;
        }
        let stat = proc::stat(pid, tid).filter(|stat| !stat.is_zombie)?;
        let started = Monotonic::after_boot(stat.started);
        let (counted, charged_at) = (proc::thread_cpu_time(pid, tid), Monotonic::now());
        Some(Self { name: stat.comm, counted, charged_at, started, ..Self::default() })
    }

    /// Tells history, if that knows of it, that it ended at `time`. History will hear no more of it.
    pub fn withdraw(&mut self, time: Monotonic, updates: &mut UpdateBuffer) {
        if let Some(record) = self.published.take() {
            updates.push(Update::Thread(ThreadRecord { ended: record.ended.or(Some(time)), ..record }));
            (self.key, self.owner) = (ThreadKey::fresh(), None);
        }
    }

    /// The runtime's name for it, or else the kernel's.
    fn best_name(&mut self) -> &Arc<str> {
        if let Some(name) = &self.identity.full_name {
            return name;
        }
        self.text.take_if(|(comm, _)| *comm != self.name);
        &self.text.get_or_insert_with(|| (self.name, comm_text(&self.name))).1
    }
}

impl Process {
    /// Takes note that thread `tid` was made at `time`.
    pub fn add_thread(&mut self, tid: Tid, name: Comm, time: Monotonic) {
        let thread = self.threads.entry(tid).or_default();
        // One that lives is this very thread, which `/proc` showed before its report was applied.
        if thread.ended.is_some() {
            *thread = Thread::default();
        }
        (thread.name, thread.started, thread.counted) = (name, time, Some(0));
    }

    /// Whom the time of thread `tid` is charged to.
    pub fn owner(&mut self, tid: Tid) -> Arc<Owner> {
        let thread = self.threads.entry(tid).or_default();
        let name = Arc::clone(thread.best_name());
        let user = self.record.user;
        let is_current = |task: &Task| {
            task.tid == tid
                && task.thread == name
                && task.comm == self.record.comm
                && task.labels == self.record.labels
                && task.program == self.belonging.binary
        };
        if let Some(owner) =
            thread.owner.as_ref().filter(|owner| is_current(&owner.task) && owner.user == user)
        {
            return Arc::clone(owner);
        }
        let (comm, labels) = (Arc::clone(&self.record.comm), self.record.labels.clone());
        let task = Task {
            pid: self.record.pid,
            tid,
            comm,
            thread: name,
            labels,
            program: self.belonging.binary.clone(),
        };
        let owner = Owner { process: self.record.key, thread: thread.key, task: Arc::new(task), user };
        Arc::clone(thread.owner.insert(Arc::new(owner)))
    }

    /// Tells history about thread `tid` if anything but its CPU time has changed.
    pub fn publish_thread(&mut self, tid: Tid, updates: &mut UpdateBuffer) {
        self.publish_changes(tid, false, updates);
    }

    /// Tells history about thread `tid` if anything has changed.
    pub fn settle_thread(&mut self, tid: Tid, updates: &mut UpdateBuffer) {
        self.publish_changes(tid, true, updates);
    }

    /// Tells history about every thread of which anything has changed.
    pub fn settle_threads(&mut self, updates: &mut UpdateBuffer) {
        for tid in self.threads.keys().copied().collect::<Vec<_>>() {
            self.settle_thread(tid, updates);
        }
    }

    fn publish_changes(&mut self, tid: Tid, cpu_counts: bool, updates: &mut UpdateBuffer) {
        let Some(thread) = self.threads.get_mut(&tid).filter(|_| self.belonging.is_shown) else { return };
        let is_full = thread.name[size_of::<Comm>() - 2] != 0;
        let cpu = thread.counted.unwrap_or(0);
        let record = ThreadRecord {
            key: thread.key,
            process: self.record.key,
            tid,
            name: Arc::clone(thread.best_name()),
            name_is_cut: is_full && thread.identity.full_name.is_none() && self.libjvm.is_some(),
            role: thread.identity.role,
            vm_thread: thread.identity.vm_thread.or(thread.stored.latest()),
            cpu: thread.published.as_ref().filter(|_| !cpu_counts).map_or(cpu, |earlier| earlier.cpu),
            started: thread.started,
            ended: thread.ended,
        };
        if thread.published.as_ref() != Some(&record) {
            updates.push(Update::Thread(thread.published.insert(ThreadRecord { cpu, ..record }).clone()));
        }
    }

    /// The threads that have not ended.
    pub fn living_threads(&self) -> Vec<Tid> {
        self.threads.iter().filter(|(_, thread)| thread.ended.is_none()).map(|(&tid, _)| tid).collect()
    }

    /// Learns from `/proc` what makes no event: new names, and threads whose reports were lost. All events
    /// up to `applied` have been applied.
    pub fn read_threads(&mut self, applied: Monotonic) {
        let pid = self.record.pid;
        if pid == Pid::INTERRUPTS {
            return;
        }
        for (&tid, thread) in self.threads.iter_mut().filter(|(_, thread)| thread.ended.is_none()) {
            match proc::stat(pid, tid).filter(|stat| !stat.is_zombie) {
                Some(stat) => (thread.name, thread.missing_since) = (stat.comm, None),
                None if proc::hangs_in_exec(pid) => {}
                // The report of its exit may just be on its way.
                None => {
                    let since = *thread.missing_since.get_or_insert_with(Monotonic::now);
                    thread.ended = Some(since).filter(|&since| since < applied);
                }
            }
        }
        for tid in proc::threads(pid) {
            if !self.threads.contains_key(&tid) {
                self.threads.extend(Thread::adopt(pid, tid).map(|thread| (tid, thread)));
            }
        }
    }
}
