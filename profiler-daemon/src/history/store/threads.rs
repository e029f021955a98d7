//! The threads that live or have lived, and where each was made.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::stacks::StackId;
use crate::model::Uid;
use crate::time::Monotonic;
use crate::trace::{Owner, ThreadKey, ThreadRecord};

/// A thread's slot with the table's slack, and its name's header.
const THREAD_BYTES: usize = size_of::<(ThreadKey, Thread)>() * 3 / 2 + 16;

/// What is kept about one thread.
pub struct Thread {
    pub record: ThreadRecord,
    /// Who called `pthread_create` for it, and from where.
    pub creation: Option<(Arc<Owner>, StackId)>,
    /// Whether its process has a libjvm.so, so that a hook should have seen that call.
    pub has_hooks: bool,
}

impl Thread {
    pub fn lived_in(&self, span: &Range<Monotonic>) -> bool {
        self.record.started < span.end && self.record.ended.is_none_or(|ended| ended >= span.start)
    }
}

/// All threads. A living one is never dropped; those that have ended have a budget.
pub struct ThreadTable {
    threads: HashMap<ThreadKey, Thread>,
    living_bytes: usize,
    ended_bytes: usize,
    budget: usize,
    /// Creations from before this may have been dropped to keep within the budget.
    pub creations_start: Monotonic,
}

fn size(record: &ThreadRecord) -> usize {
    THREAD_BYTES + record.name.len()
}

impl ThreadTable {
    /// A table that spends up to `budget` bytes on threads that have ended.
    pub fn new(budget: usize) -> Self {
        Self {
            threads: HashMap::new(),
            living_bytes: 0,
            ended_bytes: 0,
            budget,
            creations_start: Monotonic(0),
        }
    }

    /// Adds a thread, or replaces its record.
    pub fn set(&mut self, record: ThreadRecord, has_hooks: bool) {
        *self.account(&record) += size(&record);
        let creation = self.threads.remove(&record.key).and_then(|earlier| {
            *self.account(&earlier.record) -= size(&earlier.record);
            earlier.creation
        });
        self.threads.insert(record.key, Thread { record, creation, has_hooks });
        if self.ended_bytes > self.budget {
            self.trim();
        }
    }

    fn account(&mut self, record: &ThreadRecord) -> &mut usize {
        if record.ended.is_some() { &mut self.ended_bytes } else { &mut self.living_bytes }
    }

    pub fn set_creation(&mut self, key: ThreadKey, creator: Arc<Owner>, stack: StackId) {
        self.threads.entry(key).and_modify(|thread| thread.creation = Some((creator, stack)));
    }

    /// The stack that made a thread. With `asker`, only if the creator was that user's.
    pub fn creation_stack(&self, key: ThreadKey, asker: Option<Uid>) -> Option<StackId> {
        let (creator, stack) = self.threads.get(&key)?.creation.as_ref()?;
        asker.is_none_or(|asker| asker == creator.user).then_some(*stack)
    }

    pub fn contains(&self, key: ThreadKey) -> bool {
        self.threads.contains_key(&key)
    }

    /// Every thread, in no order.
    pub fn iter(&self) -> impl Iterator<Item = &Thread> {
        self.threads.values()
    }

    /// Drops the threads that have ended, at the time that `is_wanted` is given, and that it refuses.
    pub fn retain_ended(&mut self, is_wanted: impl Fn(&Thread, Monotonic) -> bool) {
        let dropped = self.threads.extract_if(|_, it| it.record.ended.is_some_and(|end| !is_wanted(it, end)));
        self.ended_bytes -= dropped.map(|(_, thread)| size(&thread.record)).sum::<usize>();
        self.threads.shrink_to(self.threads.len() * 2);
    }

    /// Drops the threads that have ended, down to a quarter of their budget.
    pub fn evict_ended(&mut self) {
        while self.ended_bytes > self.budget / 4 {
            self.trim();
        }
    }

    /// Drops a quarter of the ended threads: the oldest, and first those of other programs than a JVM, so
    /// that a build's many short processes do not push a JVM's threads out.
    fn trim(&mut self) {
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
        self.living_bytes + self.ended_bytes
    }
}
