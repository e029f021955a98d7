//! What capture reports.

use std::fmt;

use profiler_common::{Comm, FileKey, Patience};

use super::OffCpuEvent;
use crate::model::{Pid, Tid, Uid};
use crate::target::Mapping;
use crate::time::Monotonic;
use crate::trace::Trigger;
use crate::unwind::UserState;

/// Something that happened to a process.
#[derive(Debug)]
pub struct Event {
    /// When it happened.
    pub time: Monotonic,
    /// The process.
    pub pid: Pid,
    /// The thread in which it happened; for a fork, the new one.
    pub tid: Tid,
    /// What happened.
    pub kind: EventKind,
}

/// How the BPF programs describe a task. Only tasks in the scope get one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin {
    /// When the process began, which tells it from others that had its pid.
    pub process_start: Monotonic,
    /// The process's name.
    pub comm: Comm,
    /// The thread's name.
    pub thread_name: Comm,
    /// Whether it is one of the kernel's own threads.
    pub kernel_thread: bool,
    /// The user who could ptrace it. None if it has no memory, by which to tell.
    pub user: Option<Uid>,
    /// Stands for its set of cgroups. For a fork it is the parent's.
    pub cgroups: u64,
    /// The patience that the programs had for it, if they looked. For a fork it is the parent's too.
    pub patience: Patience,
}

/// What a program was started with, as `/proc/PID/cmdline` and `/proc/PID/environ` have it.
pub struct Invocation {
    /// Each ends in a zero byte.
    pub arguments: Vec<u8>,
    /// The same.
    pub environment: Vec<u8>,
}

/// Both may hold secrets, so they never reach a log.
impl fmt::Debug for Invocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Invocation")
    }
}

/// The kinds of [`Event`].
#[derive(Debug)]
pub enum EventKind {
    /// A clock fired.
    Sample(Origin, Box<RawSample>),
    /// The kernel has generated code with this name, such as a BPF program's, or without one, freed it. The event is
    /// no process's.
    KernelCode(Box<(std::ops::Range<u64>, Option<std::sync::Arc<str>>)>),
    /// The thread is new, and so is the process if the thread is its first.
    Fork {
        /// The new thread.
        origin: Origin,
        /// The process that made it.
        parent_pid: Pid,
        /// When that began.
        parent_start: Monotonic,
    },
    /// libjvm calls `pthread_create` on the thread.
    Creating(Origin, Box<RawSample>),
    /// The thread is new, and comes from such a call by libjvm.
    Created(Origin, CreateCall),
    /// libjvm calls `pthread_setspecific` on the thread.
    Stored {
        /// The thread.
        origin: Origin,
        /// The first argument.
        key: u64,
        /// The second.
        value: u64,
    },
    /// `execve` has replaced the process's memory. It comes from perf, for any process of the host.
    MemoryReplaced,
    /// `execve` has finished. An invocation that is long, or finds the ring too full, is left out.
    Exec(Origin, Option<Invocation>),
    /// Executable memory was mapped. It comes from perf, for any process of the host. The file has a key if the BPF
    /// programs have reported it too.
    Mapped(Box<Mapping>, Option<FileKey>),
    /// The thread begins to end.
    Exit {
        /// The thread.
        origin: Origin,
        /// Its CPU time so far, in nanoseconds.
        cpu_time: u64,
        /// Whether the process ends with it.
        last_thread: bool,
    },
    /// The kernel has freed the thread.
    Freed {
        /// The thread.
        origin: Origin,
        /// Its final CPU time, in nanoseconds.
        cpu_time: u64,
    },
    /// News of a thread whose off-CPU time is being measured.
    OffCpu(Origin, Box<OffCpuEvent>),
}

/// A call of `pthread_create` that has made a thread.
#[derive(Clone, Copy, Debug)]
pub struct CreateCall {
    /// The calling thread.
    pub creator: Tid,
    /// The time of the call's [`EventKind::Creating`], which there is not if the ring was too full.
    pub time: Monotonic,
    /// What the thread's start routine is given.
    pub argument: u64,
}

/// A sample as the kernel took it. It holds a target's stack, so it is never stored, logged or served.
#[derive(Debug)]
pub struct RawSample {
    /// What took it. Only an [`EventKind::Sample`] has one.
    pub trigger: Trigger,
    /// What it stands for, in the unit of its trigger.
    pub weight: u64,
    /// The CPU time that the scheduler has charged to the thread, in nanoseconds.
    pub cpu_time: u64,
    /// Kernel addresses, leaf first.
    pub kernel_frames: Vec<u64>,
    /// None if the thread has no user stack.
    pub user: Option<UserState>,
}

impl Event {
    /// The memory that the event holds, roughly.
    pub fn bytes(&self) -> usize {
        let stack = match &self.kind {
            EventKind::Sample(_, sample) | EventKind::Creating(_, sample) => {
                sample.user.as_ref().map_or(0, |user| user.stack.bytes())
            }
            _ => 0,
        };
        512 + stack
    }
}
