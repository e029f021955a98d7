//! What the unwinder tells the BPF programs about single threads and processes.

use profiler_common::{InterpreterHint, StackTop, ThreadHints};

use crate::model::{Pid, Tid};

/// The maps of hints. Samples are taken without them too, so a failure to store one is no error. The BPF programs
/// drop a hint when its thread or program ends.
pub trait Hints {
    /// Stores the true top of a thread's stack, which spares its samples its static TLS; or forgets it.
    fn set_stack_top(&mut self, _tid: Tid, _top: Option<StackTop>) {}

    /// Has what `hints` name copied with each sample of a thread.
    fn set_thread(&mut self, _tid: Tid, _hints: ThreadHints) {}

    /// Has the samples of a process come with the labels in its table at `address`.
    fn set_label_table(&mut self, _pid: Pid, _address: u64) {}

    /// Has the samples of a process come with the frames of its interpreter, or with none.
    fn set_interpreter(&mut self, _pid: Pid, _hint: Option<InterpreterHint>) {}
}

/// For samples that no BPF program takes.
pub struct NoHints;

impl Hints for NoHints {}
