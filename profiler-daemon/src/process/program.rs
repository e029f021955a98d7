//! All that `execve` replaces.

use std::rc::Rc;

use super::mappings::Mappings;
use super::published::LabelTableReader;
use crate::modules::{GeneratedCode, MmapCall};
use crate::runtime::Runtimes;
use crate::target::ProgramMemory;
use crate::time::Monotonic;

/// The program that a process runs.
pub struct Program {
    pub mappings: Mappings,
    pub memory: ProgramMemory,
    pub generated: GeneratedCode,
    pub runtimes: Runtimes,
    pub label_table: LabelTableReader,
    /// The pthread key under which its runtime stores thread objects, once that is proved.
    pub thread_key: Option<u64>,
    /// The stack pointer that it began with, which tells it from the next program. None until its first
    /// sample.
    initial_sp: Option<u64>,
}

impl Program {
    /// A program of which nothing is known yet.
    pub fn new(memory: ProgramMemory) -> Self {
        let (mappings, generated, runtimes, label_table, thread_key, initial_sp) = Default::default();
        Self { mappings, memory, generated, runtimes, label_table, thread_key, initial_sp }
    }

    /// The program of a child that is forked at `time`.
    pub fn fork(&self, time: Monotonic) -> Self {
        let (mappings, runtimes) = (self.mappings.fork(time), self.runtimes.fork());
        Self { mappings, runtimes, initial_sp: self.initial_sp, ..Self::new(self.memory.successor()) }
    }

    /// Starts over with the empty memory of a new program.
    pub fn replace(&mut self) {
        *self = Self::new(self.memory.successor());
    }

    /// Starts over, keeping only the mappings, if a sample's `initial_sp` shows another program: the record
    /// of an `execve` can be lost. True if it does.
    pub fn replace_unless_it_has(&mut self, initial_sp: u64) -> bool {
        let is_another = self.initial_sp.is_some_and(|known| known != initial_sp);
        if is_another {
            *self =
                Self { mappings: std::mem::take(&mut self.mappings), ..Self::new(self.memory.successor()) };
        }
        self.initial_sp = Some(initial_sp);
        is_another
    }

    /// Adds a mapping. What was known of generated code may be outdated by it.
    pub fn map(&mut self, mmap: Rc<MmapCall>) {
        self.mappings.add(mmap);
        self.generated.forget();
    }

    /// Since when its samples have needed nothing from the living process that may be gone after a wait.
    pub fn stable_since(&self) -> Monotonic {
        if self.mappings.is_stale {
            return Monotonic::NEVER;
        }
        self.runtimes.stable_since().max(self.generated.last_used())
    }
}
