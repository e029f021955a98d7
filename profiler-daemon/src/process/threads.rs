//! The threads of one process.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use profiler_common::Comm;

use super::summary::Summary;
use super::thread::Thread;
use crate::budget::Budget;
use crate::model::{Pid, Tid};
use crate::target::proc;
use crate::time::Monotonic;
use crate::trace::{Owner, UpdateBuffer};

/// A thread's final CPU time comes when the kernel frees it, which lazy RCU may put off for ten seconds.
const KEEP_AFTER_EXIT: Duration = Duration::from_secs(15);

/// The threads of one process: those that live, and those that have just ended.
pub struct Threads {
    pid: Pid,
    by_id: HashMap<Tid, Thread>,
    budget: Budget,
}

impl Threads {
    pub fn new(pid: Pid, budget: &Budget) -> Self {
        Self { pid, by_id: HashMap::new(), budget: budget.clone() }
    }

    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    pub fn ids(&self) -> impl Iterator<Item = Tid> {
        self.by_id.keys().copied()
    }

    pub fn get(&self, tid: Tid) -> Option<&Thread> {
        self.by_id.get(&tid)
    }

    pub fn get_mut(&mut self, tid: Tid) -> Option<&mut Thread> {
        self.by_id.get_mut(&tid)
    }

    /// Thread `tid`, which is first seen now if it is not known.
    pub fn entry(&mut self, tid: Tid) -> &mut Thread {
        self.by_id.entry(tid).or_default()
    }

    pub fn remove(&mut self, tid: Tid) {
        self.by_id.remove(&tid);
    }

    /// The threads that have not ended.
    pub fn living(&self) -> impl Iterator<Item = (Tid, &Thread)> {
        self.by_id.iter().filter(|(_, thread)| thread.ended.is_none()).map(|(&tid, thread)| (tid, thread))
    }

    /// The ids of the threads that have not ended.
    pub fn living_ids(&self) -> Vec<Tid> {
        self.living().map(|(tid, _)| tid).collect()
    }

    pub fn is_living(&self, tid: Tid) -> bool {
        self.get(tid).is_some_and(|thread| thread.ended.is_none())
    }

    /// The main thread, or another if that has ended.
    pub fn any_living(&self) -> Option<Tid> {
        let main = self.pid.main_thread();
        if self.is_living(main) { Some(main) } else { self.living().next().map(|(tid, _)| tid) }
    }

    /// Records that thread `tid` was made at `time`.
    pub fn add(&mut self, tid: Tid, name: Comm, time: Monotonic) {
        let thread = self.entry(tid);
        // One that lives is this very thread, which `/proc` showed before its report was applied.
        if thread.ended.is_some() {
            *thread = Thread::default();
        }
        (thread.name, thread.started, thread.counted) = (name, time, Some(0));
    }

    /// A thread that calls `execve` takes over the main thread's id.
    pub fn exec(&mut self) {
        if let Some(mut survivor) = self.any_living().and_then(|tid| self.by_id.remove(&tid)) {
            (survivor.top_is_settled, survivor.identity, survivor.stored) = Default::default();
            self.by_id.insert(self.pid.main_thread(), survivor);
        }
    }

    /// Marks all living threads as ended at `time`.
    pub fn end_all(&mut self, time: Monotonic) {
        self.by_id.values_mut().for_each(|thread| thread.ended = thread.ended.or(Some(time)));
    }

    /// Forgets the threads that ended long ago.
    pub fn forget_ended(&mut self, now: Monotonic) {
        self.by_id.retain(|_, thread| thread.ended.is_none_or(|ended| now - ended < KEEP_AFTER_EXIT));
    }

    /// The owner that the time of thread `tid` is charged to.
    pub fn owner(&mut self, tid: Tid, process: &Summary) -> Arc<Owner> {
        self.entry(tid).owner(tid, process)
    }

    /// Tells history about thread `tid` if anything but its CPU time has changed.
    pub fn publish(&mut self, tid: Tid, process: &Summary, updates: &mut UpdateBuffer) {
        if let Some(thread) = self.get_mut(tid).filter(|_| process.is_shown) {
            thread.publish(tid, process, false, updates);
        }
    }

    /// Tells history about thread `tid` if anything has changed.
    pub fn settle(&mut self, tid: Tid, process: &Summary, updates: &mut UpdateBuffer) {
        if let Some(thread) = self.get_mut(tid).filter(|_| process.is_shown) {
            thread.publish(tid, process, true, updates);
        }
    }

    /// Tells history about every thread for which anything has changed.
    pub fn settle_all(&mut self, process: &Summary, updates: &mut UpdateBuffer) {
        if process.is_shown {
            self.by_id.iter_mut().for_each(|(&tid, thread)| thread.publish(tid, process, true, updates));
        }
    }

    /// Tells history that all threads ended at `time`. It will hear no more of them.
    pub fn withdraw_all(&mut self, time: Monotonic, updates: &mut UpdateBuffer) {
        self.by_id.values_mut().for_each(|thread| thread.withdraw(time, updates));
    }

    /// Learns from `/proc` what makes no event: new names, and threads whose reports were lost. All events
    /// up to `applied` have been applied.
    pub fn read_from_proc(&mut self, applied: Monotonic) {
        if self.pid != Pid::INTERRUPTS {
            let living = self.by_id.iter_mut().filter(|(_, thread)| thread.ended.is_none());
            living.for_each(|(&tid, thread)| thread.read_from_proc(self.pid, tid, applied));
            self.adopt_new();
        }
    }

    /// Adds the threads that only `/proc` shows, unless memory is used up.
    pub fn adopt_new(&mut self) {
        for tid in proc::threads(self.pid) {
            if !self.by_id.contains_key(&tid) && !self.budget.is_exhausted() {
                self.by_id.extend(Thread::adopt(self.pid, tid).map(|thread| (tid, thread)));
            }
        }
    }
}
