//! What the unwinder tells the BPF programs about single threads and processes.

use profiler_common::{FileKey, InterpreterHint, Patience, ProcessPatience, StackTop, ThreadHints};

use crate::model::{Pid, Tid};

/// The maps of hints. Samples are taken without them too, so a failure to store one is no error. The BPF programs
/// drop a hint when its thread or program ends.
pub trait Hints {
    /// Stores or removes the true top of a thread's stack. With it, samples do not copy the thread's static
    /// TLS.
    fn set_stack_top(&mut self, _tid: Tid, _top: Option<StackTop>) {}

    /// Tells BPF what else to copy with each sample of a thread.
    fn set_thread(&mut self, _tid: Tid, _hints: ThreadHints) {}

    /// Tells BPF how long the records of a process, and of its children, may wait.
    fn set_patience(&mut self, _pid: Pid, _patience: ProcessPatience) {}

    /// Tells BPF how long a mapping of `file` may wait, or with None, that it may not.
    fn set_known_file(&mut self, _file: FileKey, _patience: Option<Patience>) {}

    /// Tells BPF to copy labels from the table at `address` with each sample of a process.
    fn set_label_table(&mut self, _pid: Pid, _address: u64) {}

    /// Tells BPF to capture the frames of a process's interpreter with each sample, or with None, to stop.
    fn set_interpreter(&mut self, _pid: Pid, _hint: Option<InterpreterHint>) {}
}

/// For samples that no BPF program takes.
pub struct NoHints;

impl Hints for NoHints {}
