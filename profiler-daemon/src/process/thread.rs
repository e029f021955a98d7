//! What is known about one thread, and what history has been told of it.

use std::sync::Arc;

use profiler_common::Comm;

use super::identity::ThreadIdentity;
use super::stored::StoredValue;
use super::summary::Summary;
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
    /// When it was last charged.
    pub charged_at: Monotonic,
    pub started: Monotonic,
    pub ended: Option<Monotonic>,
    /// Whether the true top of its stack has been looked for, to shorten its copies.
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

    /// The owner that its time is charged to, as thread `tid` of `process`.
    pub fn owner(&mut self, tid: Tid, process: &Summary) -> Arc<Owner> {
        let (name, Summary { record, program, .. }) = (Arc::clone(self.best_name()), process);
        let is_current = |Owner { task, user, .. }: &Owner| {
            task.tid == tid
                && task.thread == name
                && task.comm == record.comm
                && task.labels == record.labels
                && task.program == *program
                && *user == record.user
        };
        if let Some(owner) = self.owner.as_ref().filter(|owner| is_current(owner)) {
            return Arc::clone(owner);
        }
        let (comm, labels, program) = (Arc::clone(&record.comm), record.labels.clone(), program.clone());
        let task = Arc::new(Task { pid: record.pid, tid, comm, thread: name, labels, program });
        let owner = Owner { process: record.key, thread: self.key, task, user: record.user };
        Arc::clone(self.owner.insert(Arc::new(owner)))
    }

    /// Tells history about it if anything has changed. Its CPU time counts as a change only if `cpu_counts`.
    pub fn publish(&mut self, tid: Tid, process: &Summary, cpu_counts: bool, updates: &mut UpdateBuffer) {
        let is_full = self.name[size_of::<Comm>() - 2] != 0;
        let cpu = self.counted.unwrap_or(0);
        let record = ThreadRecord {
            key: self.key,
            process: process.record.key,
            tid,
            name: Arc::clone(self.best_name()),
            name_is_cut: is_full && self.identity.full_name.is_none() && process.record.needs_hooks,
            role: self.identity.role,
            vm_thread: self.identity.vm_thread.or(self.stored.latest()),
            cpu: self.published.as_ref().filter(|_| !cpu_counts).map_or(cpu, |earlier| earlier.cpu),
            started: self.started,
            ended: self.ended,
        };
        if self.published.as_ref() != Some(&record) {
            updates.push(Update::Thread(self.published.insert(ThreadRecord { cpu, ..record }).clone()));
        }
    }

    /// Learns from `/proc` its name, or that it has ended unreported. All events up to `applied` have been applied.
    pub fn read_from_proc(&mut self, pid: Pid, tid: Tid, applied: Monotonic) {
        match proc::stat(pid, tid).filter(|stat| !stat.is_zombie) {
            Some(stat) => (self.name, self.missing_since) = (stat.comm, None),
            None if proc::hangs_in_exec(pid) => {}
            // The report of its exit may just be on its way.
            None => {
                let since = *self.missing_since.get_or_insert_with(Monotonic::now);
                self.ended = Some(since).filter(|&since| since < applied);
            }
        }
    }
}
