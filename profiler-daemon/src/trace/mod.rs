//! What flows from the unwinder to symbolization and history.
//!
//! A stack travels as a list of [`FrameId`]s. Each id is defined once, when its address is first seen, so
//! symbolization costs nothing per sample.

mod buffer;
mod guard;
mod ids;
mod loss_times;
mod process_table;
mod stack_tree;
mod trigger;

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::elf::Image;
use crate::model::{Binary, Cause, Frame, Labels, Pid, Published, Role, Subject, Task, Throttled, Tid, Uid};
use crate::time::Monotonic;

pub use buffer::UpdateBuffer;
pub use guard::{FrameGuard, FrameGuards};
pub use ids::{FrameId, SpareIds, UnusedFrames};
pub use process_table::{Family, PROCESS_BYTES, ProcessTable};
pub use stack_tree::{StackId, StackTree};
pub use trigger::Trigger;

/// Where a frame's name is to be found.
pub enum Location {
    /// In an ELF file.
    File {
        /// The file.
        image: Arc<Image>,
        /// What profiles call it.
        binary: Arc<Binary>,
        /// A byte of the instruction that was being executed.
        offset: u64,
    },
    /// In the kernel's symbols, at this address.
    Kernel(u64),
    /// Nowhere: this is all there is to say.
    Known(Frame),
}

/// Tells a process from all others, those with the same pid too.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct ProcessKey(pub u64);

impl ProcessKey {
    /// No process has this key.
    pub const NONE: Self = Self(0);
}

/// A process's parent, which history may hear of later than of the child.
#[derive(Clone, Copy, Debug)]
pub struct Parent {
    /// Its id.
    pub pid: Pid,
    /// A time at which it had that id.
    pub seen: Monotonic,
}

impl Parent {
    /// Whether it is the process of `record`.
    pub fn is(self, record: &ProcessRecord) -> bool {
        record.pid == self.pid && record.started <= self.seen && record.ended.is_none_or(|it| it >= self.seen)
    }
}

/// What history keeps about a process.
#[derive(Clone, Debug)]
pub struct ProcessRecord {
    /// Its identity. Until it is stored, a later process has a greater key.
    pub key: ProcessKey,
    /// Its id.
    pub pid: Pid,
    /// The process that made it; for one that is older than the daemon, its parent when first seen.
    pub parent: Option<Parent>,
    /// That process's id. It stays when an ancestor takes the place of a `parent` that is dropped.
    pub ppid: Option<Pid>,
    /// Its latest name.
    pub comm: Arc<str>,
    /// The path of its latest executable, and after a space, what a runtime runs.
    pub program: Option<Arc<str>>,
    /// What runs in it.
    pub runtime: &'static str,
    /// When it began.
    pub started: Monotonic,
    /// When its last thread ended.
    pub ended: Option<Monotonic>,
    /// Whether it has the library that gets the thread hooks.
    pub needs_hooks: bool,
    /// `attached`, or why the thread hooks are not.
    pub hooks: Arc<str>,
    /// What it belongs to.
    pub labels: Labels,
    /// The user who could ptrace it, as last seen.
    pub user: Uid,
}

impl ProcessRecord {
    /// Whether it lived at some time in `span`.
    pub fn lived_in(&self, span: &Range<Monotonic>) -> bool {
        self.started < span.end && self.ended.is_none_or(|ended| ended >= span.start)
    }

    /// The process, for conditions on labels.
    pub fn subject(&self) -> Subject<'_> {
        Subject { pid: self.pid, comm: &self.comm, labels: &self.labels }
    }
}

/// Tells a thread from all others, those with the same tid too.
#[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct ThreadKey(pub u64);

impl ThreadKey {
    /// No thread has this key.
    pub const NONE: Self = Self(u64::MAX);

    /// A key that no thread has had.
    pub fn fresh() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// What history keeps about a thread.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct ThreadRecord {
    /// Its identity.
    pub key: ThreadKey,
    /// Its process.
    pub process: ProcessKey,
    /// Its id.
    pub tid: Tid,
    /// Its latest name.
    pub name: Arc<str>,
    /// Whether that is only as much of a JVM's name for it as the kernel keeps.
    pub name_is_cut: bool,
    /// What it is for.
    pub role: Role,
    /// The address of the VM's own object for it.
    pub vm_thread: Option<u64>,
    /// The nanoseconds that the scheduler has charged to it.
    pub cpu: u64,
    /// When it began.
    pub started: Monotonic,
    /// When it ended.
    pub ended: Option<Monotonic>,
}

impl ThreadRecord {
    /// Whether it lived at some time in `span`.
    pub fn lived_in(&self, span: &Range<Monotonic>) -> bool {
        self.started < span.end && self.ended.is_none_or(|ended| ended >= span.start)
    }
}

/// Frames with their names, root first.
pub type NamedStack = Arc<[Arc<Frame>]>;

/// A thread, and where it was made.
#[derive(Clone, Debug)]
pub struct Thread<Stack = NamedStack> {
    /// The thread.
    pub record: ThreadRecord,
    /// Who called `pthread_create` for it, and from where.
    pub creation: Option<(Arc<Owner>, Stack)>,
    /// Whether its process has the hooked library, so that a hook should have seen that call.
    pub has_hooks: bool,
}

/// The call of `pthread_create` that made a thread.
#[derive(Debug)]
pub struct Creation {
    /// The new thread.
    pub thread: ThreadKey,
    /// The calling thread.
    pub creator: Arc<Owner>,
    /// Its stack: root first, and never empty.
    pub frames: Vec<FrameId>,
}

/// The thread that time is charged to.
#[derive(Debug, Eq, PartialEq)]
pub struct Owner {
    /// Its process.
    pub process: ProcessKey,
    /// The thread itself.
    pub thread: ThreadKey,
    /// Its ids and names.
    pub task: Arc<Task>,
    /// The user who could ptrace it at the time. A process that changes hands does not bring its past along.
    pub user: Uid,
}

/// A process has one program and few sets of labels, so those long texts are hashed only for sums of processes.
impl Hash for Owner {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.process, self.thread, self.user).hash(state);
        if self.process == ProcessKey::NONE {
            self.task.hash(state);
        } else {
            (self.task.tid, &self.task.comm, &self.task.thread).hash(state);
        }
    }
}

impl Owner {
    /// Stands for all threads of `process`, under the name `thread`.
    pub fn of_process(process: &ProcessRecord, thread: &str) -> Self {
        let (comm, labels) = (Arc::clone(&process.comm), process.labels.clone());
        let task = Task { pid: process.pid, tid: Tid(0), comm, thread: thread.into(), labels, program: None };
        Self { process: process.key, thread: ThreadKey::NONE, task: Arc::new(task), user: process.user }
    }
}

/// An unwound sample.
#[derive(Debug)]
pub struct Trace {
    /// When it was taken.
    pub time: Monotonic,
    /// Whose it is.
    pub owner: Arc<Owner>,
    /// What took it.
    pub trigger: Trigger,
    /// What it stands for, in the unit of its trigger.
    pub weight: u64,
    /// Root first, and never empty.
    pub frames: Vec<FrameId>,
}

impl Trace {
    /// How many of its clock's samples were skipped under load, and left their weight to it.
    pub fn skipped_samples(&self) -> u64 {
        match self.trigger {
            Trigger::Clock { .. } => self.trigger.samples_in(self.weight) - 1,
            // It skips most events by design.
            Trigger::Counter { .. } => 0,
        }
    }
}

/// Samples of one trigger that were lost at about one time.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Loss {
    /// When they should have been taken.
    pub time: Monotonic,
    /// What should have taken them.
    pub trigger: Trigger,
    /// How many they are.
    pub samples: u64,
}

/// An update of a thread whose off-CPU time is measured.
pub enum OffCpuUpdate {
    /// Its present wait has this stack: root first, and never empty.
    Stack(ThreadKey, Vec<FrameId>),
    /// Its clock was read.
    Interval(Box<Interval>),
    /// Off-CPU time is no longer measured.
    Stopped,
}

/// What a thread did between two readings of its clock.
pub struct Interval {
    /// The thread.
    pub owner: Arc<Owner>,
    /// From the one to the other.
    pub span: Range<Monotonic>,
    /// Its time in each of [`ThreadState::ALL`](crate::model::ThreadState::ALL). They add up to the span.
    pub nanos: [u64; 3],
    /// What is new of its present wait, if that has a stack.
    pub wait: Option<WeightedDuration>,
    /// Whether that wait is over.
    pub ends_wait: bool,
}

/// A part of one wait, and the weight of its stack.
pub struct WeightedDuration {
    /// When the thread was blocked.
    pub blocked: Range<Monotonic>,
    /// When it was runnable.
    pub runnable: Range<Monotonic>,
    /// How many such waits it stands for.
    pub factor: f64,
}

/// What its CPU limit did to one cgroup between two readings.
pub struct Throttling {
    /// From the one to the other.
    pub span: Range<Monotonic>,
    /// The processes in it and below it.
    pub members: Arc<[ProcessKey]>,
    /// How much it was held back.
    pub throttled: Throttled,
}

/// One change to history. They are applied in the order in which they were made.
pub enum Update {
    /// An id has a new meaning.
    Define(FrameId, Location),
    /// An id now stands for these labels.
    Labels(FrameId, Published),
    /// The unwinder will not use this id again.
    Release(FrameId),
    /// A sample was taken.
    Sample(Trace),
    /// The scheduler has charged this many more nanoseconds to a thread.
    KernelCpu(Monotonic, Arc<Owner>, u64),
    /// Samples were lost without trace.
    Lost(Loss),
    /// Nothing could be sampled in this time.
    Missing(Range<Monotonic>, Cause),
    /// From now on, these CPUs are online but not sampled.
    CpusLeftOut(Arc<[u32]>),
    /// A process began, changed or ended.
    Process(ProcessRecord),
    /// A thread began, changed or ended.
    Thread(ThreadRecord),
    /// A hook saw where a thread was made. It follows the thread's first record.
    Creation(Creation),
    /// Off-CPU time is being measured, and a thread has an update.
    OffCpu(OffCpuUpdate),
    /// A cgroup was throttled.
    Throttled(Throttling),
}

impl Update {
    /// The memory that it takes while it waits, roughly.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() * 2
            + match self {
                Self::Sample(Trace { frames, .. }) | Self::Creation(Creation { frames, .. }) => {
                    size_of_val(&frames[..])
                }
                Self::OffCpu(OffCpuUpdate::Stack(_, frames)) => size_of_val(&frames[..]),
                Self::Labels(_, labels) => labels.bytes(),
                Self::OffCpu(OffCpuUpdate::Interval(_)) => size_of::<Interval>(),
                _ => 0,
            }
    }
}
