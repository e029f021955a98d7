//! Follows processes and threads from block to block.

use hashbrown::{HashMap, HashSet};

use super::summary::Summary;
use crate::time::Monotonic;
use crate::trace::{ProcessKey, ProcessRecord, Thread, ThreadKey, ThreadRecord};

/// The latest that is known of some processes and threads.
///
/// Every block lists all that live. So one that the next block lacks has ended unseen, while no daemon ran, and counts
/// as having ended when it was last seen.
pub struct Roster<Stack> {
    /// The processes.
    pub processes: HashMap<ProcessKey, ProcessRecord>,
    /// The threads.
    pub threads: HashMap<ThreadKey, Thread<Stack>>,
    /// Those that have no end of their own.
    living_processes: HashSet<ProcessKey>,
    living_threads: HashSet<ThreadKey>,
    /// The end of the last block.
    seen: Monotonic,
}

impl<Stack> Default for Roster<Stack> {
    fn default() -> Self {
        let (processes, threads, living_processes, living_threads, seen) = Default::default();
        Self { processes, threads, living_processes, living_threads, seen }
    }
}

impl<Stack> Roster<Stack> {
    /// Goes on to the next block, which ends at `until`. Call it before adding any of that block's.
    pub fn follow(&mut self, summary: &Summary, until: Monotonic) {
        let seen = std::mem::replace(&mut self.seen, until);
        for key in std::mem::take(&mut self.living_processes) {
            match (summary.processes.get(key), self.processes.get_mut(&key)) {
                (Some(record), Some(_)) => self.add_process(record),
                (None, Some(record)) => record.ended = Some(seen.max(record.started)),
                _ => {}
            }
        }
        for key in std::mem::take(&mut self.living_threads) {
            let Some(Thread { record, .. }) = self.threads.get_mut(&key) else { continue };
            match summary.threads.get(&key) {
                Some(later) => *record = ThreadRecord { started: record.started, ..later.record.clone() },
                None => record.ended = Some(seen.max(record.started)),
            }
            self.living_threads.extend(record.ended.is_none().then_some(key));
        }
    }

    /// Whether any that has not been seen to end is missing from `summary`.
    pub fn has_living_outside(&self, summary: &Summary) -> bool {
        self.living_processes.iter().any(|&key| summary.processes.get(key).is_none())
            || self.living_threads.iter().any(|key| !summary.threads.contains_key(key))
    }

    /// Adds a process, or updates it. The daemon that saw it begin knew its start and its parent best.
    pub fn add_process(&mut self, record: &ProcessRecord) {
        let first = self.processes.get(&record.key).unwrap_or(record);
        let (started, parent, ppid) = (first.started, first.parent, first.ppid.or(record.ppid));
        self.processes.insert(record.key, ProcessRecord { started, parent, ppid, ..record.clone() });
        self.living_processes.extend(record.ended.is_none().then_some(record.key));
    }

    /// Adds a thread, or updates it. `stack` is called only for a creation that is new.
    pub fn add_thread<Other>(&mut self, thread: &Thread<Other>, stack: impl FnOnce(&Other) -> Option<Stack>) {
        let Thread { record, creation, has_hooks } = thread;
        let first = self.threads.remove(&record.key);
        let started = first.as_ref().map_or(record.started, |it| it.record.started);
        let new_creation =
            || creation.as_ref().and_then(|(creator, frames)| Some((creator.clone(), stack(frames)?)));
        let creation = first.and_then(|it| it.creation).or_else(new_creation);
        let thread =
            Thread { record: ThreadRecord { started, ..record.clone() }, creation, has_hooks: *has_hooks };
        self.threads.insert(record.key, thread);
        self.living_threads.extend(record.ended.is_none().then_some(record.key));
    }
}
