//! Turns one raw sample into a list of frames.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use profiler_common::{RED_ZONE, StackTop};

use super::identity::ThreadObservation;
use super::kernel_frames::KernelFrames;
use super::program::Program;
use super::published::LabelIds;
use super::state::Process;
use crate::capture::RawSample;
use crate::model::NATIVE_RUNTIME;
use crate::model::{Frame, FrameKind, Stop, Tid};
use crate::modules::{Locator, MmapCall, Module, NativeFrame, ProcessCode};
use crate::runtime::{NativeStack, Occasion, Shared, WalkContext};
use crate::time::Monotonic;
use crate::trace::{FrameId, Location, Trace, UnusedFrames, Update};
use crate::unwind::{self, TopSource, UserState, Walk};

/// A stack's true top is stored if that shortens its copies by this much.
const WORTHWHILE_BYTES: u64 = 1024;
/// Room above the stack pointer of the first frame.
const ROOT_FRAME_BYTES: u64 = 64;

/// Where and when a sample was taken.
#[derive(Clone, Copy)]
pub struct Moment {
    pub tid: Tid,
    pub time: Monotonic,
    /// A thread of the process's parent, through which its files may still be found.
    pub parent: Option<Tid>,
}

/// Unwinds the samples of all processes.
pub struct Sampler {
    pub shared: Shared,
    /// A time in which mmap records may have been lost, until it has passed.
    pub lost_mmaps: Option<Range<Monotonic>>,
    label_ids: LabelIds,
    pub kernel: KernelFrames,
    generated_frame: FrameId,
    /// The frames of the sample that is being unwound, leaf first.
    frames: Vec<FrameId>,
    /// The native frames among them, if an interpreter or the Kokkos check needs those.
    native_frames: Vec<NativeFrame>,
    /// The outermost binary of the latest walk, if a language with tables of its own has built it.
    root: Option<(Rc<Module>, Rc<MmapCall>)>,
}

impl Sampler {
    pub fn new(mut shared: Shared) -> Self {
        let generated = Frame { named: false, ..Frame::plain(FrameKind::Native, "[generated code]") };
        let generated_frame = shared.updates.define(Location::Known(generated));
        let kernel = KernelFrames::new(&mut shared.updates);
        let (lost_mmaps, label_ids, frames, native_frames, root) = Default::default();
        Self { shared, lost_mmaps, label_ids, kernel, generated_frame, frames, native_frames, root }
    }

    /// Unwinds `sample`, and passes it on to history.
    pub fn sample(&mut self, process: &mut Process, at: Moment, sample: &RawSample) {
        let Moment { tid, time, .. } = at;
        let mut frames = self.unwind(process, at, sample);
        if let Some(user) = sample.user.as_ref().filter(|user| user.labels.is_some()) {
            let (living, program) = (process.living_thread(), &mut process.program);
            if program.label_table.applies_to(tid, user, &program.memory, living) {
                self.add_labels(sample, &mut frames);
            }
        }
        let owner = process.threads.owner(tid, &process.summary);
        let trace = Trace { time, owner, trigger: sample.trigger, weight: sample.weight, frames };
        self.shared.updates.push(Update::Sample(trace));
        process.charge(tid, sample.cpu_time, time, &mut self.shared.updates);
    }

    /// Ends the `frames` of `sample` with the id of its published labels, if it has any.
    pub fn add_labels(&mut self, sample: &RawSample, frames: &mut Vec<FrameId>) {
        let text = sample.user.as_ref().and_then(|user| user.labels.as_deref());
        frames.extend(text.map(|text| self.label_ids.id(text, &mut self.shared.updates)));
    }

    /// The frames of `sample`, root first.
    pub fn unwind(&mut self, process: &mut Process, at: Moment, sample: &RawSample) -> Vec<FrameId> {
        self.shared.guards.release_dropped(&mut self.shared.updates);
        self.frames.clear();
        self.kernel.append(&sample.kernel_frames, at.time, &mut self.shared.updates, &mut self.frames);
        match &sample.user {
            Some(user) => self.append_user_frames(process, at, user),
            None if self.frames.is_empty() => self.frames.push(self.kernel.left_out()),
            None => {}
        }
        self.frames.iter().rev().copied().collect()
    }

    fn append_user_frames(&mut self, process: &mut Process, at: Moment, user: &UserState) {
        let kernel_frames = self.frames.len();
        let mut walk = self.walk(process, at, user);
        if walk.stop != Stop::Root
            && self.frames.contains(&self.generated_frame)
            && process.program.runtimes.retry_now()
        {
            self.frames.truncate(kernel_frames);
            walk = self.walk(process, at, user);
        }
        let (runtimes, label_table, mut cx) = process.readers(&mut self.shared, at.time);
        if let Some(root) =
            runtimes.coroutine_root(&cx, user, &NativeStack::new(&self.native_frames, walk, user))
        {
            self.frames.truncate(self.native_frames[root].index + 1);
            self.native_frames.truncate(root + 1);
            walk = Walk { stop: Stop::Root, root_sp: None };
        }
        let is_whole = walk.stop == Stop::Root;
        if is_whole && label_table.workers.may_be_new(at.tid, user) {
            label_table.workers.note_stack(at.tid, user, &self.native_frames, &mut cx);
        }
        runtimes.merge(&mut cx, user, &NativeStack::new(&self.native_frames, walk, user), &mut self.frames);
        if let Some((module, mmap)) = self.root.take() {
            self.frames.extend(runtimes.note_root(&mut cx, &module, &mmap, at.tid, user));
            process.summary.set_runtime(process.program.runtimes.name(), &mut self.shared.updates);
        }
        let stop = if user.lacked_room { Stop::Overload } else { walk.stop };
        self.frames.extend((!is_whole).then(|| FrameId::marker(stop)));
        self.settle_top(process, at.tid, user, walk);
    }

    /// Appends the frames that are on the native stack.
    fn walk(&mut self, process: &mut Process, at: Moment, user: &UserState) -> Walk {
        let Moment { tid, time, parent } = at;
        self.native_frames.clear();
        if self.lost_mmaps.as_ref().is_some_and(|lost| lost.contains(&time)) {
            return Walk { stop: Stop::Overload, root_sp: None };
        }
        let (pid, sampled) = (process.pid(), Some(tid).filter(|_| !process.has_ended()));
        if let Err(stop) = process.program.mappings.validate(pid, sampled, user, time) {
            return Walk { stop, root_sp: None };
        }
        if process.program.replace_unless_it_has(user.initial_sp) {
            process.summary.set_runtime(Some(NATIVE_RUNTIME), &mut self.shared.updates);
            process.verify_executable(&mut self.shared.updates);
        }
        process.refresh_runtimes(Occasion::Sample, &mut self.shared, time);
        process.identify(
            tid,
            ThreadObservation { vm_thread: None, thread_pointer: Some(user.thread_pointer) },
            &mut self.shared,
        );

        let thread = process.living_thread();
        let Program { mappings, memory, generated, runtimes, label_table, .. } = &mut process.program;
        let needs_native_frames = runtimes.has_interpreter() || label_table.workers.may_be_new(tid, user);
        let (space, updates, generated_frame) =
            (&mappings.space, &RefCell::new(&mut self.shared.updates), self.generated_frame);
        let mut code = ProcessCode {
            locator: Locator::new(thread, parent),
            space,
            memory,
            generated,
            names: runtimes.code_names(),
            modules: &mut self.shared.modules,
            updates,
            generated_frame,
            now: time,
            native_frames: needs_native_frames.then_some(&mut self.native_frames),
            latest: None,
        };
        let mut unwinder =
            runtimes.unwinder(WalkContext { user, time, space, memory, thread, updates, generated_frame });
        let walk = unwind::walk(user, &mut code, unwinder.as_deref_mut().map(|it| it as _), &mut self.frames);
        // A stack that has such a language's frames ends in one, unless it was followed back to a thread of C's.
        self.root = code.latest.and_then(|(range, module)| {
            Some((module.filter(|it| it.built_by.get().is_some())?, Rc::clone(&range.mmap)))
        });
        walk
    }

    fn settle_top(&mut self, process: &mut Process, tid: Tid, user: &UserState, walk: Walk) {
        let Some(thread) = process.threads.get_mut(tid) else { return };
        if user.top == TopSource::Learned && !user.lacked_room && walk.stop == Stop::CopyEnded {
            self.shared.hints.set_stack_top(tid, None);
        } else if let Some(root_sp) =
            walk.root_sp.filter(|_| user.top == TopSource::Guessed && !thread.top_is_settled)
        {
            thread.top_is_settled = true;
            let top = root_sp.saturating_add(ROOT_FRAME_BYTES);
            if user.thread_pointer.saturating_sub(top) >= WORTHWHILE_BYTES && thread.ended.is_none() {
                self.shared
                    .hints
                    .set_stack_top(tid, Some(StackTop { thread_pointer: user.thread_pointer, top }));
            }
        }
    }

    /// Copies into `user` what the BPF programs would have, for a thread that is off its CPU. `stack` is the part of
    /// its stack that is in use.
    ///
    /// All of it is true only if the thread has not run in the meantime, which the caller checks afterwards.
    pub fn read_stopped(
        &mut self,
        process: &mut Process,
        at: Moment,
        mut stack: Range<u64>,
        user: &mut UserState,
    ) {
        let Some(memory) = process.program.memory.through(Some(at.tid)) else {
            return user.stack.add_missing(stack.start, stack.end.saturating_sub(stack.start));
        };
        process.refresh_runtimes(Occasion::Sample, &mut self.shared, at.time);
        let seen = ThreadObservation { vm_thread: None, thread_pointer: Some(user.thread_pointer) };
        process.identify(at.tid, seen, &mut self.shared);
        let (runtimes, label_table, mut cx) = process.readers(&mut self.shared, at.time);
        runtimes.read_stopped(&mut cx, user, &mut stack);
        user.stack.read_from(&*memory, stack);
        user.labels = label_table.read(&*memory, user.thread_pointer);
        let peeks = process.threads.get(at.tid).map(|thread| thread.identity.peeks).unwrap_or_default();
        for (word, address) in user.peeked.iter_mut().zip(peeks).filter(|(_, address)| *address != 0) {
            *word = memory.value(address).unwrap_or(0);
        }
    }

    /// Adds what a runtime needs, if that runtime was only found while `user` was unwound. False if there is
    /// nothing to add.
    pub fn read_stopped_again(&mut self, process: &mut Process, at: Moment, user: &mut UserState) -> bool {
        let start = user.registers.sp().saturating_sub(RED_ZONE);
        let ((runtimes, _, mut cx), mut stack) = (process.readers(&mut self.shared, at.time), start..start);
        let has_added = runtimes.read_stopped(&mut cx, user, &mut stack);
        if let Some(memory) = (!stack.is_empty()).then(|| cx.remote_memory()).flatten() {
            user.stack.read_from(&*memory, stack);
        }
        has_added
    }

    /// Releases the frames that are `unused` from the caches that all processes share.
    pub fn forget_unused(&mut self, unused: &UnusedFrames) {
        let Shared { modules, updates, guards, .. } = &mut self.shared;
        modules.forget_unused(unused, updates);
        self.kernel.forget_unused(unused, updates);
        guards.release_dropped(updates);
    }
}
