//! The threads that live or have lately ended, and where each was made.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::{HashMap, HashSet};

use super::frames::COPY_BYTES;
use crate::model::{Pid, Tid};
use crate::time::Monotonic;
use crate::trace::{NamedStack, Owner, ProcessTable, Thread, ThreadKey, ThreadRecord};

/// A thread's slot with the table's slack, and its name's header.
const THREAD_BYTES: usize = size_of::<(ThreadKey, Thread)>() * 3 / 2 + 16;
/// The starts that an event and `/proc` give for one thread are at most this far apart.
const SAME_START: Duration = Duration::from_millis(50);

/// All threads. A living one is never dropped; those that have ended have a budget.
pub struct ThreadTable {
    threads: HashMap<ThreadKey, Thread>,
    /// The creation stacks. Threads that were made at one place share theirs.
    stacks: HashSet<NamedStack>,
    /// Threads that an earlier daemon saw being made, until this one hears of them.
    inherited: HashMap<(Pid, Tid), Thread>,
    living_bytes: usize,
    ended_bytes: usize,
    stack_bytes: usize,
    budget: usize,
    /// Creations from before this may have been dropped to keep within the budget.
    pub creations_start: Monotonic,
}

fn size(record: &ThreadRecord) -> usize {
    THREAD_BYTES + record.name.len()
}

fn size_of_stack(stack: &NamedStack) -> usize {
    (stack.len() + 1) * COPY_BYTES
}

impl ThreadTable {
    /// A table that spends up to `budget` bytes on threads that have ended.
    pub fn new(budget: usize) -> Self {
        let (threads, stacks, inherited, living_bytes, ended_bytes, stack_bytes, creations_start) =
            Default::default();
        Self { threads, stacks, inherited, living_bytes, ended_bytes, stack_bytes, budget, creations_start }
    }

    /// Adds a thread of one of `processes`, or replaces its record.
    pub fn set(&mut self, record: ThreadRecord, processes: &ProcessTable) {
        *self.account(&record) += size(&record);
        let creation = self.threads.remove(&record.key).and_then(|earlier| {
            *self.account(&earlier.record) -= size(&earlier.record);
            earlier.creation
        });
        let (key, has_hooks) = (record.key, processes.get(record.process).is_some_and(|it| it.needs_hooks));
        self.threads.insert(key, Thread { record, creation, has_hooks });
        if !self.inherited.is_empty() {
            self.claim_creation(key, processes);
        }
    }

    fn account(&mut self, record: &ThreadRecord) -> &mut usize {
        if record.ended.is_some() { &mut self.ended_bytes } else { &mut self.living_bytes }
    }

    pub fn set_creation(&mut self, key: ThreadKey, creator: Arc<Owner>, stack: NamedStack) {
        let Some(thread) = self.threads.get_mut(&key) else { return };
        let shared = self.stacks.get(&stack).cloned().unwrap_or_else(|| {
            self.stack_bytes += size_of_stack(&stack);
            Arc::clone(self.stacks.get_or_insert(stack))
        });
        thread.creation = Some((creator, shared));
    }

    /// Takes the creations of the `threads` that lived when the last daemon stopped. Returns the threads that it has
    /// given theirs at once.
    pub fn inherit(&mut self, threads: Vec<(Pid, Thread)>, processes: &ProcessTable) -> Vec<ThreadKey> {
        self.inherited =
            threads.into_iter().map(|(pid, thread)| ((pid, thread.record.tid), thread)).collect();
        let mut keys: Vec<_> = self.threads.keys().copied().collect();
        keys.retain(|&key| self.claim_creation(key, processes).is_some());
        keys
    }

    fn claim_creation(&mut self, key: ThreadKey, processes: &ProcessTable) -> Option<()> {
        let record = &self.threads.get(&key)?.record;
        let earlier = self.inherited.remove(&(processes.get(record.process)?.pid, record.tid))?;
        let apart = (record.started - earlier.record.started).max(earlier.record.started - record.started);
        let (creator, stack) = earlier.creation.filter(|_| apart < SAME_START)?;
        let creator = Owner {
            process: record.process,
            thread: ThreadKey::NONE,
            task: Arc::clone(&creator.task),
            ..*creator
        };
        self.set_creation(key, Arc::new(creator), stack);
        Some(())
    }

    /// Forgets the inherited threads that it has not heard of. They ended while no daemon ran.
    pub fn forget_inherited(&mut self) {
        self.inherited = HashMap::new();
    }

    pub fn get(&self, key: ThreadKey) -> Option<&Thread> {
        self.threads.get(&key)
    }

    /// Every thread, in no order.
    pub fn iter(&self) -> impl Iterator<Item = &Thread> + Clone {
        self.threads.values()
    }

    /// Drops the threads that have ended, at the time that `is_wanted` is given, and that it refuses.
    pub fn retain_ended(&mut self, is_wanted: impl Fn(&Thread, Monotonic) -> bool) {
        let dropped = self.threads.extract_if(|_, it| it.record.ended.is_some_and(|end| !is_wanted(it, end)));
        self.ended_bytes -= dropped.map(|(_, thread)| size(&thread.record)).sum::<usize>();
        self.threads.shrink_to(self.threads.len() * 2);
        self.stack_bytes -= self
            .stacks
            .extract_if(|it| Arc::strong_count(it) == 1)
            .map(|it| size_of_stack(&it))
            .sum::<usize>();
    }

    /// Whether those that have ended take more than one `part` in so many of their budget.
    pub fn is_over(&self, part: usize) -> bool {
        let ended_share = self.ended_bytes as f64 / (self.ended_bytes + self.living_bytes).max(1) as f64;
        self.ended_bytes + (self.stack_bytes as f64 * ended_share) as usize > self.budget / part
    }

    /// Drops a quarter of the ended threads: the oldest, and first those without hooks, so that a build's many short
    /// processes do not push the others out.
    pub fn trim(&mut self) {
        let rank = |thread: &Thread, ended| {
            (thread.has_hooks || thread.creation.is_some(), ended, thread.record.key)
        };
        let mut ranks: Vec<_> = self.iter().filter_map(|it| Some(rank(it, it.record.ended?))).collect();
        let quarter = ranks.len() / 4;
        let last = *ranks.select_nth_unstable(quarter).1;
        if let (true, ended, _) = last {
            self.creations_start = self.creations_start.max(ended);
        }
        self.retain_ended(|thread, ended| rank(thread, ended) > last);
    }

    /// About how many are alive.
    pub fn living(&self) -> usize {
        self.living_bytes / THREAD_BYTES
    }

    /// The memory that the threads take, roughly.
    pub fn bytes(&self) -> usize {
        self.living_bytes + self.ended_bytes + self.stack_bytes
    }
}
