//! The runtimes of one program. The rest of the daemon reaches them only through this.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::{
    Context, Instance, LOADERS, Loader, NativeStack, Occasion, Status, TABLE_READERS, Trigger, Verdict,
    WalkContext,
};
use crate::elf::Image;
use crate::model::{self, Tid};
use crate::modules::{CodeNames, MmapCall, Module};
use crate::target::Mapping;
use crate::time::Monotonic;
use crate::trace::{FrameId, UnusedFrames};
use crate::unwind::{Attachment, RuntimeUnwinder, UserState};

/// The least time between two corrections of what the BPF programs know about one process.
const CORRECT_AFTER: Duration = Duration::from_millis(100);

struct Attached {
    /// Its index in [`LOADERS`].
    rank: usize,
    /// The file that it was found in.
    binary: Option<Arc<model::Binary>>,
    instance: Box<dyn Instance>,
}

/// The version of a program's mappings that has been looked through.
#[derive(Clone, Copy)]
struct Examined {
    version: (usize, u64),
    /// Whether the program's own file was opened too. That waits for its first sample.
    with_program: bool,
}

/// The runtimes in one program. It may have several.
#[derive(Default)]
pub struct Runtimes {
    /// In order of precedence.
    attached: Vec<Attached>,
    /// By rank: whether it has a build of that runtime which gives no frames.
    unsupported: [bool; LOADERS.len()],
    examined: Option<Examined>,
    hint_corrected: Monotonic,
}

impl Runtimes {
    /// Whether a process that has made `mapping` should be examined at once: its runtime begins to run some
    /// milliseconds later.
    pub fn is_triggered_by(mapping: &Mapping) -> bool {
        let path = mapping.original_path();
        LOADERS.iter().any(|it| matches!(it.trigger, Trigger::File { has_name, .. } if has_name(path)))
    }

    /// Whether `image` may hold a runtime that its name does not tell. Without section headers, any may.
    pub fn may_be_in(image: &Image) -> bool {
        let embeds = |it: &&Loader| matches!(it.trigger, Trigger::File { may_be_embedded, .. } if may_be_embedded(image));
        LOADERS.iter().any(embeds)
            || TABLE_READERS.iter().any(|it| (it.has_built)(image))
            || image.layout.section(".text").is_none()
    }

    /// Whether none has been found.
    pub fn is_empty(&self) -> bool {
        self.attached.is_empty()
    }

    /// The runtimes of a forked child. The BPF programs give it its parent's interpreter too.
    pub fn fork(&self) -> Self {
        let fork = |it: &Attached| {
            Some(Attached { rank: it.rank, binary: it.binary.clone(), instance: it.instance.fork()? })
        };
        Self { attached: self.attached.iter().filter_map(fork).collect(), ..Self::default() }
    }

    fn instances(&self) -> impl Iterator<Item = &dyn Instance> {
        self.attached.iter().map(|it| &*it.instance)
    }

    fn instances_mut(&mut self) -> impl Iterator<Item = &mut Box<dyn Instance>> {
        self.attached.iter_mut().map(|it| &mut it.instance)
    }

    fn has(&self, rank: usize) -> bool {
        self.attached.iter().any(|it| it.rank == rank)
    }

    fn is_outranked(&self, rank: usize) -> bool {
        self.attached.iter().any(|it| it.rank < rank && it.instance.claims_process())
    }

    /// The name of the first runtime that gives frames.
    pub fn name(&self) -> Option<&'static str> {
        self.attached.iter().find(|it| it.instance.status() == Status::Ready).map(|it| LOADERS[it.rank].name)
    }

    /// The latest of their [`Instance::stable_since`].
    pub fn stable_since(&self) -> Monotonic {
        let unknown = self.examined.is_none().then_some(Monotonic::NEVER);
        self.instances().map(Instance::stable_since).chain(unknown).max().unwrap_or_default()
    }

    /// Whether there are any, and [`Instance::can_wait_longer`] holds for all.
    pub fn can_wait_longer(&self) -> bool {
        !self.is_empty() && self.instances().all(Instance::can_wait_longer)
    }

    /// Looks for runtimes in the files that are mapped, if those have changed.
    pub fn examine(&mut self, cx: &mut Context<'_>, with_program: bool) {
        let version = cx.space.version();
        if self.examined.is_some_and(|it| it.version == version && (it.with_program || !with_program)) {
            return;
        }
        let mut is_certain = true;
        for (rank, loader) in LOADERS.iter().enumerate() {
            let Trigger::File { has_name, may_be_embedded, examine } = loader.trigger else { continue };
            // The program comes first, and so do its symbols for the dynamic loader.
            for (index, mmap) in cx.space.files().enumerate() {
                let has_name = has_name(mmap.mapping.original_path());
                if self.has(rank) {
                    break;
                } else if !(has_name || (with_program && index == 0)) {
                    continue;
                }
                match cx.open(mmap).and_then(|module| Some((module.image()?, module))) {
                    Some((image, module)) if has_name || may_be_embedded(&image) => {
                        is_certain &= self.attach(cx, rank, examine, &module, mmap).is_some();
                    }
                    Some(_) => {}
                    None => is_certain &= !has_name,
                }
            }
        }
        self.examined = is_certain.then_some(Examined { version, with_program });
    }

    /// Attaches the runtime of `rank`, if `module` holds it. None if that cannot be read just now.
    fn attach(
        &mut self,
        cx: &mut Context<'_>,
        rank: usize,
        examine: fn(&Image) -> Verdict,
        module: &Module,
        mmap: &Rc<MmapCall>,
    ) -> Option<()> {
        match cx.shared.registry.verdict(LOADERS[rank], examine, module, cx.pid)? {
            Verdict::Other => {}
            Verdict::Unsupported(_) => self.unsupported[rank] = true,
            Verdict::Supported(binary) => {
                let instance = binary.attach(cx, &*module.image()?, mmap);
                let hint = instance.interpreter_hint();
                // A sample has one attachment.
                self.unsupported[rank] = hint.is_some() && self.has_interpreter();
                if self.unsupported[rank] {
                    let reason = "the process has another interpreter, and only one can be read";
                    cx.shared.registry.report_unsupported(&module.binary, cx.pid, reason);
                    return Some(());
                }
                hint.into_iter().for_each(|hint| cx.shared.hints.set_interpreter(cx.pid, Some(hint)));
                self.insert(Attached { rank, binary: Some(Arc::clone(&module.binary)), instance });
            }
        }
        Some(())
    }

    fn insert(&mut self, new: Attached) {
        self.attached.retain(|it| it.rank != new.rank);
        self.attached.insert(self.attached.partition_point(|it| it.rank < new.rank), new);
    }

    /// Examines the program, and has each runtime catch up with it.
    pub fn refresh(&mut self, cx: &mut Context<'_>, occasion: Occasion) {
        self.examine(cx, occasion == Occasion::Sample);
        if occasion == Occasion::Sample && cx.space.has_generated_code {
            for (rank, loader) in LOADERS.iter().enumerate() {
                let Trigger::GeneratedCode { attach, .. } = loader.trigger else { continue };
                if self.is_outranked(rank) {
                    self.attached.retain(|it| it.rank != rank);
                } else if !self.has(rank) {
                    self.insert(Attached { rank, binary: None, instance: attach(cx) });
                }
            }
        }
        self.instances_mut().for_each(|instance| instance.refresh(cx, occasion));
    }

    /// See [`Instance::retry_now`].
    pub fn retry_now(&mut self) -> bool {
        self.instances_mut().any(|instance| instance.retry_now())
    }

    /// See [`Instance::code_names`].
    pub fn code_names(&self) -> Option<Rc<dyn CodeNames>> {
        self.instances().find_map(Instance::code_names)
    }

    /// The unwinder of the first runtime that has one.
    pub fn unwinder<'a>(&'a mut self, cx: WalkContext<'a>) -> Option<Box<dyn RuntimeUnwinder + 'a>> {
        self.instances_mut().find_map(|instance| instance.unwinder(cx))
    }

    /// Records that the stack of `user` begins in `module`. Gives a marker for it, if that module has a
    /// language's own tables and they cannot all be read.
    pub fn note_root(
        &mut self,
        cx: &mut Context<'_>,
        module: &Module,
        mmap: &Rc<MmapCall>,
        tid: Tid,
        user: &UserState,
    ) -> Option<FrameId> {
        let built_by = module.built_by.get()?;
        let rank = LOADERS.iter().position(|loader| loader.language == built_by.language)?;
        let is_its = |it: &Attached| it.binary.as_ref().is_some_and(|it| Arc::ptr_eq(it, &module.binary));
        if let Trigger::Tables { examine } = LOADERS[rank].trigger
            && built_by.has_frames
            && !self.is_outranked(rank)
        {
            if !self.attached.iter().any(|it| it.rank == rank && is_its(it)) && cx.open(mmap).is_some() {
                self.attach(cx, rank, examine, module, mmap);
            }
            let own = self.attached.iter_mut().filter(|it| it.rank == rank && is_its(it));
            own.for_each(|it| it.instance.note_root(cx, tid, user));
        }
        let shared = &mut *cx.shared;
        (!built_by.is_supported)
            .then(|| shared.registry.unsupported_marker(LOADERS[rank], &mut shared.updates))
    }

    /// Whether a runtime has frames to merge with the native ones.
    pub fn has_interpreter(&self) -> bool {
        self.instances().any(|instance| instance.interpreter_hint().is_some())
    }

    /// See [`Instance::coroutine_root`].
    pub fn coroutine_root(
        &mut self,
        cx: &Context<'_>,
        user: &UserState,
        native: &NativeStack<'_>,
    ) -> Option<usize> {
        let attachment = user.attachment.as_ref()?;
        self.instances_mut().find_map(|instance| instance.coroutine_root(cx, attachment, native))
    }

    /// Adds the interpreter's frames of `user` to `frames`, and a marker for each runtime that gives none.
    pub fn merge(
        &mut self,
        cx: &mut Context<'_>,
        user: &UserState,
        native: &NativeStack<'_>,
        frames: &mut Vec<FrameId>,
    ) {
        let interpreter = self.attached.iter_mut().find_map(|it| Some((it.instance.interpreter_hint()?, it)));
        let hint = interpreter.as_ref().map(|(hint, _)| *hint);
        let attachment = user.attachment.as_ref();
        let own = attachment.filter(|it| hint.is_some_and(|hint| it.slot.is_none_or(|it| it == hint.slot)));
        // The daemon lags behind forks and new programs, and the map may overflow.
        if own.is_none()
            && (hint.is_some() || attachment.is_some())
            && cx.time - self.hint_corrected > CORRECT_AFTER
        {
            self.hint_corrected = cx.time;
            cx.shared.hints.set_interpreter(cx.pid, hint);
        }
        if let Some((_, attached)) = interpreter {
            attached.instance.merge(cx, own.unwrap_or(&Attachment::default()), native, frames);
        }
        for (rank, loader) in LOADERS.iter().enumerate() {
            let gives_none = |it: &Attached| it.rank == rank && it.instance.status() == Status::Unsupported;
            if self.unsupported[rank] || self.attached.iter().any(gives_none) {
                frames.push(cx.shared.registry.unsupported_marker(loader, &mut cx.shared.updates));
            }
        }
    }

    /// See [`Instance::read_stopped`].
    pub fn read_stopped(
        &mut self,
        cx: &mut Context<'_>,
        user: &mut UserState,
        stack: &mut Range<u64>,
    ) -> bool {
        self.instances_mut().fold(false, |has_added, it| it.read_stopped(cx, user, stack) | has_added)
    }

    /// The runtime that can be asked about threads.
    pub fn thread_source(&mut self) -> Option<&mut Box<dyn Instance>> {
        self.instances_mut().find(|instance| instance.knows_threads())
    }

    /// See [`Instance::forget_unused`].
    pub fn forget_unused(&mut self, unused: &UnusedFrames, now: Monotonic) {
        self.instances_mut().for_each(|instance| instance.forget_unused(unused, now));
    }

    /// See [`Instance::evict`].
    pub fn evict(&mut self) {
        self.instances_mut().for_each(|instance| instance.evict());
    }
}
