//! What history knows of the present: the tables that new samples refer to.

use std::ops::Range;
use std::sync::Arc;

use super::frames::FrameTable;
use super::threads::ThreadTable;
use crate::budget::Budget;
use crate::model::Cause;
use crate::time::Monotonic;
use crate::trace::{Creation, ProcessTable, SpareIds};

/// Threads that have ended may take one part in this many of the memory.
const ENDED_THREADS_PART: usize = 4;

/// Frames, processes and threads. It knows nothing of samples or of queries.
pub struct Tables {
    /// What answers ask for room, and where whatever is given up is counted.
    pub budget: Budget,
    pub frames: FrameTable,
    pub processes: ProcessTable,
    pub threads: ThreadTable,
    /// Everything up to this time has been taken in.
    pub reached: Monotonic,
    /// The times in which nothing could be sampled, as far as a live request may need them.
    pub outages: Vec<(Range<Monotonic>, Cause)>,
    /// The CPUs that are online but not sampled.
    pub cpus_left_out: Arc<[u32]>,
}

impl Tables {
    /// Empty ones from `start` on, for a history that may take `bytes`.
    pub fn new(start: Monotonic, bytes: usize, spare: SpareIds, budget: &Budget) -> Self {
        Self {
            budget: budget.clone(),
            frames: FrameTable::new(spare),
            processes: ProcessTable::default(),
            threads: ThreadTable::new(bytes / ENDED_THREADS_PART),
            reached: start,
            outages: Vec::new(),
            cpus_left_out: Arc::default(),
        }
    }

    /// Adds where a thread was made.
    pub fn add_creation(&mut self, creation: Creation) {
        let stack = creation.frames.iter().filter_map(|&id| self.frames.get(id)).collect();
        self.threads.set_creation(creation.thread, creation.creator, stack);
    }

    /// The memory that they take, roughly.
    pub fn bytes(&self) -> usize {
        self.frames.bytes() + self.processes.bytes() + self.threads.bytes()
    }
}
