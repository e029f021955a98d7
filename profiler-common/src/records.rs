//! What the BPF programs write to the ring.

use crate::{Comm, FileKey, Patience, Trigger, UserRegisters, plain_data};

/// The size of a [`StackPage`]. The host's pages may be larger, but never smaller.
pub const PAGE: u64 = 4096;
/// A stack top that is farther away than this belongs to some other stack.
pub const MAX_STACK_SIZE: u64 = 64 << 20;
/// The most stack that one sample copies. rustc has two frames of over 500 KiB each near its root.
pub const MAX_STACK_BYTES: u64 = 1536 * 1024;
/// How many words of a runtime's state are copied with a sample.
pub const PEEKS: usize = 5;
/// The kernel's default `perf_event_max_stack`.
pub const MAX_KERNEL_FRAMES: usize = 127;
/// The kernel's `MAX_URETPROBE_DEPTH`.
pub const MAX_PROBED_RETURNS: usize = 64;

/// The values of [`Header::kind`].
pub mod kind {
    /// A [`Sample`](super::Sample) from a clock or a counter.
    pub const SAMPLE: u32 = 1;
    /// A [`StackPage`](super::StackPage).
    pub const STACK_PAGE: u32 = 2;
    /// A [`Fork`](super::Fork).
    pub const FORK: u32 = 3;
    /// An [`Exec`](super::Exec).
    pub const EXEC: u32 = 4;
    /// An [`Exit`](super::Exit), as the thread begins to end.
    pub const EXIT: u32 = 5;
    /// The same [`Exit`](super::Exit) again with the final CPU time, when the kernel frees the thread.
    pub const FREED: u32 = 6;
    /// A [`Sample`](super::Sample) of a thread in which libjvm calls `pthread_create`.
    pub const CREATING: u32 = 7;
    /// A [`Stored`](super::Stored).
    pub const STORED: u32 = 8;
    /// A [`Sample`](super::Sample) of a thread that leaves its CPU.
    pub const SWITCH_OUT: u32 = 9;
    /// A [`WaitingThread`](crate::WaitingThread).
    pub const WAITING_THREAD: u32 = 10;
    /// A [`TimesReading`](crate::Spent).
    pub const TIMES_READING: u32 = 11;
    /// A [`FramePart`](crate::FramePart).
    pub const FRAME_PART: u32 = 12;
    /// A [`LabelText`](crate::LabelText).
    pub const LABELS: u32 = 13;
    /// A [`Skipped`](crate::Skipped).
    pub const SKIPPED: u32 = 14;
    /// A [`MappedCode`](super::MappedCode).
    pub const MAPPED_CODE: u32 = 15;
    /// A [`ProbedReturns`](super::ProbedReturns).
    pub const PROBED_RETURNS: u32 = 16;
}

/// The bits of [`Header::flags`].
pub mod flag {
    /// The thread has no user stack: it is the kernel's own, inside `execve`, or past the end of its memory.
    pub const KERNEL_ONLY: u32 = 1 << 0;
    /// The task is a kernel thread.
    pub const KERNEL_THREAD: u32 = 1 << 1;
    /// The ring had no room for the stack, or for a part of it.
    pub const NO_ROOM: u32 = 1 << 2;
    /// The copy ends at the thread pointer, which static TLS may put far above the stack's true top.
    pub const TOP_GUESSED: u32 = 1 << 3;
    /// The copy ends at a [`StackTop`](crate::StackTop) that the daemon stored.
    pub const TOP_LEARNED: u32 = 1 << 4;
    /// The thread that ends is the last of its process.
    pub const LAST_THREAD: u32 = 1 << 5;
    /// The thread has released its memory, so [`Header::user`](super::Header::user) cannot be told.
    pub const USER_UNKNOWN: u32 = 1 << 6;
    /// The frames of the thread's interpreter follow the sample, unless it is [`KERNEL_ONLY`].
    pub const INTERPRETED: u32 = 1 << 7;
    /// The thread switches between two stacks, so the peeked words are as [`saved`](super::saved) says.
    pub const TWO_STACKS: u32 = 1 << 8;
    /// The clock interrupted user code, so there are no kernel frames.
    pub const IN_USER_MODE: u32 = 1 << 9;
}

/// What each word of [`SampleFacts::peeked`] is in a sample that has [`flag::TWO_STACKS`]. Such a thread runs a
/// task, such as a goroutine, on one stack, and its runtime on the system stack. A word that is not known is zero.
pub mod saved {
    /// The stack pointer at which the task last left its stack.
    pub const TASK_SP: usize = 0;
    /// Where the task will go on.
    pub const TASK_PC: usize = 1;
    /// The stack pointer at which the thread last left its system stack.
    pub const SYSTEM_SP: usize = 2;
    /// The link register that the task will go on with, if it has left a function that has no frame yet.
    pub const TASK_LINK: usize = 3;
}

plain_data! {
    /// The start of every record but a [`StackPage`]. Ids are as the daemon's pid namespace has them.
    pub struct Header {
        /// One of [`kind`].
        pub kind: u32,
        /// Any of [`flag`].
        pub flags: u32,
        /// Nanoseconds of `CLOCK_BOOTTIME`.
        pub time: u64,
        /// The process.
        pub pid: u32,
        /// The thread.
        pub tid: u32,
        /// When the process began, which tells it from others that had its pid.
        pub process_start: u64,
        /// The name of the process's main thread.
        pub comm: Comm,
        /// The name of the thread.
        pub thread_name: Comm,
        /// The user who could ptrace the thread, or 0 if only root could.
        pub user: u32,
        /// What the `PATIENCES` map had for the process. It is looked up only for clocks, counters, forks, `execve` and
        /// exits.
        pub patience: Patience,
        /// Stands for the process's set of cgroups, v1 and v2, for as long as any task is in that set.
        /// In a [`Fork`] it is the parent's.
        pub cgroups: u64,
    }

    /// A new thread or process. The header describes it, not its parent.
    pub struct Fork {
        /// The child.
        pub header: Header,
        /// The process that made it.
        pub parent_pid: u32,
        /// The thread that made it.
        pub parent_tid: u32,
        /// When that process began.
        pub parent_start: u64,
        /// When libjvm made the call of `pthread_create` that led to it, or 0.
        pub call_time: u64,
        /// What that call gave the thread's start routine.
        pub argument: u64,
    }

    /// The process has finished `execve`. Its arguments follow, and then its environment.
    pub struct Exec {
        /// The process.
        pub header: Header,
        /// The length of the arguments, or 0 if nothing could be copied.
        pub argument_bytes: u64,
        /// The length of both.
        pub text_bytes: u64,
    }

    /// Follows perf's record of an executable mapping, and tells which version of the file it is of.
    pub struct MappedCode {
        /// [`kind::MAPPED_CODE`], where a [`Header`] has its kind.
        pub kind: u32,
        /// The thread that has made it.
        pub tid: u32,
        /// When.
        pub time: u64,
        /// Zeros for anonymous memory.
        pub file: FileKey,
    }

    /// A call of `pthread_setspecific` by libjvm.
    pub struct Stored {
        /// The calling thread.
        pub header: Header,
        /// The first argument.
        pub key: u64,
        /// The second.
        pub value: u64,
    }

    /// The end of a thread.
    pub struct Exit {
        /// The thread.
        pub header: Header,
        /// All the CPU time that the scheduler has charged to it.
        pub cpu_time: u64,
    }

    /// What is known about a sample before room is reserved for it.
    pub struct SampleFacts {
        /// The thread.
        pub header: Header,
        /// What took it, or zeros if no perf event did.
        pub trigger: Trigger,
        /// The nanoseconds or events that the sample stands for.
        pub weight: u64,
        /// All the CPU time that the scheduler has charged to the thread, as of its last tick.
        pub cpu_time: u64,
        /// The stack pointer that the program began with. It changes with every `execve`.
        pub initial_sp: u64,
        /// The address of the thread's control block.
        pub thread_pointer: u64,
        /// Where the copy of the stack begins.
        pub stack_address: u64,
        /// Its length. It is 0 if the stack went ahead of the sample, by page.
        pub stack_bytes: u64,
        /// The words at the addresses that the thread's entry in `THREAD_HINTS` gives, or zeros.
        pub peeked: [u64; PEEKS],
    }

    /// A sample. The copy of the stack follows it.
    pub struct Sample {
        /// Whose it is, and where the copy lies.
        pub facts: SampleFacts,
        /// The registers as the thread last had them in user mode.
        pub registers: UserRegisters,
        /// How many of `kernel_frames` are filled in.
        pub kernel_depth: u64,
        /// Kernel addresses, leaf first.
        pub kernel_frames: [u64; MAX_KERNEL_FRAMES],
    }

    /// The return addresses that another tool's return probes have replaced on a thread's stack. It goes ahead of
    /// the sample of the same thread and time.
    pub struct ProbedReturns {
        /// [`kind::PROBED_RETURNS`], where a [`Header`] has its kind.
        pub kind: u32,
        /// The thread.
        pub tid: u32,
        /// The sample's time.
        pub time: u64,
        /// What they were replaced with.
        pub trampoline: u64,
        /// Where each was, and its value, innermost first. A zero ends the list.
        pub returns: [[u64; 2]; MAX_PROBED_RETURNS],
    }

    /// One page of a stack that is long, has gaps, or was interrupted by a handler on a signal stack.
    /// It goes ahead of the sample of the same thread and time.
    pub struct StackPage {
        /// [`kind::STACK_PAGE`], where a [`Header`] has its kind.
        pub kind: u32,
        /// The thread.
        pub tid: u32,
        /// The sample's time.
        pub time: u64,
        /// The page's address.
        pub address: u64,
        /// Not zero if the page could not be read.
        pub error: i64,
        /// Its contents.
        pub bytes: [u8; PAGE as usize],
    }
}
