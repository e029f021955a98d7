//! What a runtime implements, in three stages: a [`Loader`] for the daemon, a [`Binary`] for each file, and an
//! [`Instance`] for each process.

use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use profiler_common::{InterpreterHint, ThreadHints};

use super::command_line::Launcher;
use super::doctor::{Findings, Subject};
use super::{NativeStack, Registry, TABLE_READERS};
use crate::budget::Budget;
use crate::elf::Image;
use crate::model::{Language, Pid, Role, Tid};
use crate::modules::{AddressSpace, CodeNames, Locator, MmapCall, Module, Modules, SharedUpdates};
use crate::target::{Hints, Mapping, ProgramMemory, RemoteMemory};
use crate::time::Monotonic;
use crate::trace::{FrameGuards, FrameId, UnusedFrames, UpdateBuffer};
use crate::unwind::{Attachment, RuntimeUnwinder, UserState};

/// A runtime, and how it is found in a process.
pub struct Loader {
    /// What `/processes` calls it.
    pub name: &'static str,
    /// What the marker `[unsupported …]` calls it.
    pub title: &'static str,
    /// The language of its frames.
    pub language: &'static Language,
    /// When it is looked for.
    pub trigger: Trigger,
    /// How its command line names the program that it runs.
    pub launcher: Option<Launcher>,
}

/// What makes a runtime worth looking for.
pub enum Trigger {
    /// The process maps a file that holds it.
    File {
        /// Whether a file is called as the runtime's are. Opening all of a host's files would take too long.
        has_name: fn(&Path) -> bool,
        /// Whether the process's own program may hold it under any name. It must be quick.
        may_be_embedded: fn(&Image) -> bool,
        /// Runs once for each such file.
        examine: fn(&Image) -> Verdict,
    },
    /// A stack begins in code that the language's [`TableReader`](crate::modules::TableReader) describes.
    Tables {
        /// Runs once for each such file.
        examine: fn(&Image) -> Verdict,
    },
    /// The process runs generated code that no runtime of higher precedence claims.
    GeneratedCode {
        /// The instance for such a process.
        attach: fn(&mut Context<'_>) -> Box<dyn Instance>,
        /// `doctor`'s answer.
        diagnose: fn(&Subject<'_>, &mut Findings),
    },
}

/// What a file holds.
#[derive(Clone)]
pub enum Verdict {
    /// Not this runtime.
    Other,
    /// A build of it whose frames cannot be read, for this reason.
    Unsupported(String),
    /// A build of it whose frames can be read.
    Supported(Arc<dyn Binary>),
}

/// One build of a runtime. All the processes that map its file share it.
pub trait Binary: Send + Sync {
    /// The instance for a process that has mapped some of the code of `image` by `mmap`.
    fn attach(self: Arc<Self>, cx: &mut Context<'_>, image: &Image, mmap: &Rc<MmapCall>)
    -> Box<dyn Instance>;

    /// `doctor`'s answer for a process that has mapped `image` as `mapping`.
    fn diagnose(&self, subject: &Subject<'_>, image: &Image, mapping: &Mapping, findings: &mut Findings);
}

/// Whether an instance gives frames.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Status {
    /// It gives no frames yet.
    Pending,
    /// It gives frames, and its name to the process.
    Ready,
    /// It gives none, and each stack says so.
    Unsupported,
}

/// Why an instance is brought up to date.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Occasion {
    /// A sample is about to be unwound.
    Sample,
    /// A thread is about to be asked for.
    Thread,
    /// About a second has passed.
    Upkeep,
}

/// A runtime in one process. It is dropped at `execve` and at exit. A runtime implements what it has a use for.
pub trait Instance {
    /// Whether it gives frames.
    fn status(&self) -> Status {
        Status::Ready
    }

    /// Whether it owns the process's generated code and the BPF hints of its threads, to the exclusion of
    /// later runtimes.
    fn claims_process(&self) -> bool {
        false
    }

    /// Since when nothing that its frames are symbolized from has changed. Samples are postponed for a part
    /// of that time, to be unwound together.
    fn stable_since(&self) -> Monotonic {
        Monotonic(0)
    }

    /// Whether a change to its code costs only the few waiting samples that are in code which was never seen before.
    fn can_wait_longer(&self) -> bool {
        false
    }

    /// Catches up with the process.
    fn refresh(&mut self, _cx: &mut Context<'_>, _occasion: Occasion) {}

    /// Called when a walk has failed in generated code. True if a refresh, and another walk, may do better.
    fn retry_now(&mut self) -> bool {
        false
    }

    /// The instance of a forked child. Without one, the child is examined like any process.
    fn fork(&self) -> Option<Box<dyn Instance>> {
        None
    }

    /// An unwinder for its frames on the native stack.
    fn unwinder<'a>(&'a mut self, _cx: WalkContext<'a>) -> Option<Box<dyn RuntimeUnwinder + 'a>> {
        None
    }

    /// What symbolizes the generated code that the native unwinder steps through.
    fn code_names(&self) -> Option<Rc<dyn CodeNames>> {
        None
    }

    /// Called for each sample of thread `tid` whose stack begins in its binary, if its trigger is
    /// [`Trigger::Tables`].
    fn note_root(&mut self, _cx: &mut Context<'_>, _tid: Tid, _user: &UserState) {}

    /// The hint that makes BPF capture its frames, as the attachment of each sample.
    fn interpreter_hint(&self) -> Option<InterpreterHint> {
        None
    }

    /// The index of the frame of `native` at which a coroutine begins whose stack goes on into frames that are not its own.
    fn coroutine_root(
        &mut self,
        _cx: &Context<'_>,
        _attachment: &Attachment,
        _native: &NativeStack<'_>,
    ) -> Option<usize> {
        None
    }

    /// Puts the frames of `attachment` among `frames`, which are leaf first and include those of `native`.
    fn merge(
        &mut self,
        _cx: &mut Context<'_>,
        _attachment: &Attachment,
        _native: &NativeStack<'_>,
        _frames: &mut Vec<FrameId>,
    ) {
    }

    /// Adds to `user` what the BPF programs would have, for a thread that does not run meanwhile. It may narrow
    /// `stack`, the part of the thread's stack that is still to be read. False if there was nothing to add.
    fn read_stopped(
        &mut self,
        _cx: &mut Context<'_>,
        _user: &mut UserState,
        _stack: &mut Range<u64>,
    ) -> bool {
        false
    }

    /// Whether [`Instance::describe_thread`] is worth calling.
    fn knows_threads(&self) -> bool {
        false
    }

    /// What it knows about one of its living threads.
    fn describe_thread(&mut self, _cx: &mut Context<'_>, _clues: &ThreadClues) -> Option<ThreadFacts> {
        None
    }

    /// Releases the frames that are `unused`.
    fn forget_unused(&mut self, _unused: &UnusedFrames, _now: Monotonic) {}

    /// Empties its caches, since memory is short.
    fn evict(&mut self) {}
}

/// What the unwinding of all processes shares.
pub struct Shared {
    /// The binaries.
    pub modules: Modules,
    /// The updates for history.
    pub updates: UpdateBuffer,
    /// The source of frame ids for caches.
    pub guards: FrameGuards,
    /// The BPF programs' maps.
    pub hints: Box<dyn Hints>,
    /// What is known of the runtimes' files.
    pub registry: Registry,
    /// What caches count against.
    pub budget: Budget,
}

impl Shared {
    /// Nothing is known yet.
    pub fn new(updates: UpdateBuffer, hints: Box<dyn Hints>, budget: Budget) -> Self {
        let (modules, guards, registry) =
            (Modules::new(TABLE_READERS, &budget), FrameGuards::default(), Registry::default());
        Self { modules, updates, guards, hints, registry, budget }
    }
}

/// One process, as its runtimes see it at one moment.
pub struct Context<'a> {
    /// Its id.
    pub pid: Pid,
    /// When it began.
    pub started: Monotonic,
    /// One of its threads, unless it has ended.
    pub thread: Option<Tid>,
    /// The time of the sample, or of the latest event.
    pub time: Monotonic,
    /// Its mappings at that time.
    pub space: &'a AddressSpace,
    /// Its memory, as it is now.
    pub memory: &'a ProgramMemory,
    /// What all processes share.
    pub shared: &'a mut Shared,
}

impl Context<'_> {
    /// The module behind `mmap`, if its file is open or can be opened again.
    pub fn open(&mut self, mmap: &Rc<MmapCall>) -> Option<Rc<Module>> {
        self.shared.modules.open(mmap, &Locator::new(self.thread, None), self.time)
    }

    /// Its memory, unless it has ended or hangs.
    pub fn remote_memory(&self) -> Option<Rc<dyn RemoteMemory>> {
        self.memory.through(self.thread)
    }
}

/// One process during the walk of one sample.
#[derive(Clone, Copy)]
pub struct WalkContext<'a> {
    /// The sample.
    pub user: &'a UserState,
    /// When it was taken.
    pub time: Monotonic,
    /// The process's mappings at that time.
    pub space: &'a AddressSpace,
    /// Its memory, as it is now.
    pub memory: &'a ProgramMemory,
    /// One of its threads, unless it has ended.
    pub thread: Option<Tid>,
    /// Where frames are defined.
    pub updates: SharedUpdates<'a>,
    /// The frame for generated code that has no name.
    pub generated_frame: FrameId,
}

/// What the daemon knows about a thread.
pub struct ThreadClues {
    /// Its id.
    pub tid: Tid,
    /// The kernel's name for it.
    pub comm: Arc<str>,
    /// What the runtime's object for it is said to be, or was.
    pub vm_thread: Option<u64>,
    /// The address of its control block, if it has been sampled.
    pub thread_pointer: Option<u64>,
    /// Its whole name, as last read.
    pub name: Option<Arc<str>>,
}

/// What a runtime knows about one of its threads.
#[derive(Clone)]
pub struct ThreadFacts {
    /// The address of the VM's object for it, if the runtime has a use for that.
    pub vm_thread: Option<u64>,
    /// Its whole name, if that could be read.
    pub name: Option<String>,
    /// What it is for.
    pub role: Role,
    /// What BPF has to copy with its samples.
    pub hints: Option<ThreadHints>,
}
