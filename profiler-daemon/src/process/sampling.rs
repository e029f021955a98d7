//! Turns one raw sample into a trace.

use std::cell::RefCell;
use std::ops::Range;
use std::time::Duration;

use profiler_common::{StackTop, flag};

use super::board::LabelIds;
use super::code_map::ProcessCode;
use super::kernel_frames::KernelFrames;
use super::python::Pythons;
use super::runtime_state::{ProcessRuntime, Runtimes};
use super::state::Process;
use crate::capture::{Hints, RawSample, UserState};
use crate::model::{Frame, FrameKind, Stop, Tid};
use crate::modules::{AddressSpace, Locator, Modules};
use crate::runtime::hotspot::Walker;
use crate::runtime::{go, jit};
use crate::target::proc;
use crate::time::Monotonic;
use crate::trace::{FrameId, Location, Trace, UnusedFrames, Update, UpdateBuffer};
use crate::unwind::{self, Runtime, Walk};

/// The least time between two readings of one process's `maps`.
const REREAD_AFTER: Duration = Duration::from_secs(1);
/// A stack's true top is stored if that shortens its copies by this much.
const WORTHWHILE_BYTES: u64 = 1024;
/// Room above the stack pointer of the first frame.
const ROOT_FRAME_BYTES: u64 = 64;

/// What all processes' samples share.
pub struct Sampler {
    pub modules: Modules,
    pub updates: UpdateBuffer,
    /// A time in which records of mappings may have been lost, until it has passed.
    pub blind: Option<Range<Monotonic>>,
    runtimes: Runtimes,
    pythons: Pythons,
    label_ids: LabelIds,
    kernel: KernelFrames,
    generated_frame: FrameId,
    hints: Option<Hints>,
    /// Leaf first.
    frames: Vec<FrameId>,
    /// Whether the walk has ended in a Go binary that cannot be read in full.
    is_unsupported_go: bool,
}

impl Sampler {
    pub fn new(mut updates: UpdateBuffer, hints: Option<Hints>) -> Self {
        let generated = Frame { named: false, ..Frame::plain(FrameKind::Native, "[generated code]") };
        let generated_frame = updates.define(Location::Known(generated));
        let kernel = KernelFrames::new(&mut updates);
        Self {
            modules: Modules::new(),
            updates,
            blind: None,
            runtimes: Runtimes::default(),
            pythons: Pythons::default(),
            label_ids: LabelIds::default(),
            kernel,
            generated_frame,
            hints,
            frames: Vec::new(),
            is_unsupported_go: false,
        }
    }

    /// Unwinds `sample`, which thread `tid` of `process` gave at `time`. `parent` is a thread of its parent.
    pub fn sample(
        &mut self,
        process: &mut Process,
        tid: Tid,
        parent: Option<Tid>,
        time: Monotonic,
        sample: &RawSample,
    ) {
        let mut frames = self.unwind(process, tid, parent, time, sample);
        if sample.user.as_ref().is_some_and(|user| process.is_entitled_to_labels(tid, user)) {
            self.add_labels(sample, &mut frames);
        }
        let trace =
            Trace { time, owner: process.owner(tid), period: sample.period, weight: sample.weight, frames };
        self.updates.push(Update::Sample(trace));
        process.charge(tid, sample.cpu_time, time, &mut self.updates);
    }

    /// Ends the `frames` of `sample` with the id of its published labels, if it has any.
    pub fn add_labels(&mut self, sample: &RawSample, frames: &mut Vec<FrameId>) {
        let text = sample.user.as_ref().and_then(|user| user.labels.as_deref());
        frames.extend(text.map(|text| self.label_ids.id(text, &mut self.updates)));
    }

    /// The frames of `sample`, root first.
    pub fn unwind(
        &mut self,
        process: &mut Process,
        tid: Tid,
        parent: Option<Tid>,
        time: Monotonic,
        sample: &RawSample,
    ) -> Vec<FrameId> {
        self.runtimes.guards.release_dropped(&mut self.updates);
        self.frames.clear();
        self.kernel.append(&sample.kernel_frames, &mut self.updates, &mut self.frames);
        if let Some(user) = &sample.user {
            let kernel_frames = self.frames.len();
            let mut walk = self.walk(process, tid, parent, time, user);
            // A JVM that was slow to make its heap is seldom looked at, by the time that it runs its own code.
            if walk.stop != Stop::Root
                && self.frames.contains(&self.generated_frame)
                && process.runtime.hurry()
            {
                self.frames.truncate(kernel_frames);
                self.pythons.trail.clear();
                walk = self.walk(process, tid, parent, time, user);
            }
            if walk.stop == Stop::Root && process.may_be_new_worker(tid, user) {
                process.note_worker(tid, user, &self.pythons.trail, &mut self.modules, time);
            }
            let shared = (&self.runtimes.guards, &mut self.updates, self.hints.as_mut());
            self.pythons.weave(process, (user, walk.stop == Stop::Root, time), shared, &mut self.frames);
            self.pythons.trail.clear();
            self.mark_unsupported_runtimes(process);
            let stop = if user.flags & flag::NO_ROOM == 0 || walk.stop == Stop::Root {
                walk.stop
            } else {
                Stop::Overload
            };
            self.frames.extend((stop != Stop::Root).then(|| FrameId::marker(stop)));
            self.settle_top(process, tid, user, walk);
        } else if self.frames.is_empty() {
            self.frames.push(self.kernel.left_out());
        }
        self.frames.iter().rev().copied().collect()
    }

    /// Says in the stack itself that it lacks the frames of a runtime whose layout is unknown.
    fn mark_unsupported_runtimes(&mut self, process: &Process) {
        let runtimes = [
            ("JVM", process.runtime.is_unsupported()),
            ("Python", process.python.is_unsupported),
            ("Go", std::mem::take(&mut self.is_unsupported_go)),
        ];
        for (runtime, _) in runtimes.into_iter().filter(|&(_, is_unsupported)| is_unsupported) {
            self.frames.push(self.runtimes.unsupported_marker(runtime, &mut self.updates));
        }
    }

    /// Brings the identity of the living thread `tid` up to date. `vm_thread` is what a hook saw it store.
    pub fn identify(&mut self, process: &mut Process, tid: Tid, vm_thread: Option<u64>) {
        self.runtimes.examine(process, &mut self.modules, &mut self.updates, Monotonic::now());
        process.identify(tid, vm_thread, None, self.hints.as_mut());
    }

    /// Has the samples of `process` come with Python frames and with labels, if it has mapped what gives those.
    pub fn look_for_companions(&mut self, process: &mut Process, is_sampled: bool, now: Monotonic) {
        process.look_for_board(is_sampled, (&mut self.modules, self.hints.as_mut()), now);
        let shared = (&mut self.modules, &mut self.updates, self.hints.as_mut());
        self.pythons.examine(process, is_sampled, shared, now);
    }

    /// Identifies a thread whose control block is at `thread_pointer`.
    pub fn identify_at(&mut self, process: &mut Process, tid: Tid, thread_pointer: u64) {
        self.runtimes.examine(process, &mut self.modules, &mut self.updates, Monotonic::now());
        process.identify(tid, None, Some(thread_pointer), self.hints.as_mut());
    }

    /// Lets the runtime of `process` do its periodic work.
    pub fn tend_runtime(&mut self, process: &mut Process, now: Monotonic) {
        self.runtimes.examine(process, &mut self.modules, &mut self.updates, now);
        process.perf_map.iter_mut().for_each(|map| map.get_mut().tend(now));
        process.tend_runtime(self.hints.as_mut(), now);
        process.python.state.iter_mut().for_each(|python| python.tend(now));
        self.runtimes.guards.release_dropped(&mut self.updates);
    }

    /// Has the caches that all processes share let go of the frames that are `unused`.
    pub fn forget_unused(&mut self, unused: &UnusedFrames) {
        self.modules.forget_unused(unused, &mut self.updates);
        self.kernel.forget_unused(unused, &mut self.updates);
        self.runtimes.guards.release_dropped(&mut self.updates);
    }

    fn walk(
        &mut self,
        process: &mut Process,
        tid: Tid,
        parent: Option<Tid>,
        time: Monotonic,
        user: &UserState,
    ) -> Walk {
        const UNKNOWN_CODE: Walk = Walk { stop: Stop::Overload, root_sp: None };
        if self.blind.as_ref().is_some_and(|blind| blind.contains(&time)) {
            return UNKNOWN_CODE;
        }
        let is_this_program = |space: &AddressSpace| space.initial_sp.is_none_or(|sp| sp == user.initial_sp);
        // `mremap` goes unreported, and records may have been lost.
        let is_doubtful = process.space_is_stale
            || !is_this_program(&process.space)
            || process.space.find(user.registers.ip()).is_none();
        if is_doubtful
            && process.record.ended.is_none()
            && process.space_read.is_none_or(|read| time - read > REREAD_AFTER)
        {
            process.read_space(tid);
        }
        if !process.knows_space_at(time) {
            return UNKNOWN_CODE;
        }
        if !is_this_program(&process.space) {
            return Walk { stop: Stop::NoFile, root_sp: None };
        }
        process.space.initial_sp = Some(user.initial_sp);
        self.runtimes.examine(process, &mut self.modules, &mut self.updates, time);
        process.check_python(user.initial_sp, &mut self.updates);
        self.look_for_companions(process, true, time);
        process.identify(tid, None, Some(user.thread_pointer), self.hints.as_mut());
        if process.space.has_generated_code {
            process.follow_perf_map(time, &self.runtimes.guards, &mut self.updates);
        }

        let needs_trail = process.python.state.is_some() || process.may_be_new_worker(tid, user);
        let updates = RefCell::new(&mut self.updates);
        let mut code = ProcessCode {
            locator: Locator::new(process.living_thread(), parent),
            space: &process.space,
            memory: &process.memory,
            generated: &mut process.generated,
            perf_map: process.perf_map.as_deref(),
            modules: &mut self.modules,
            updates: &updates,
            generated_frame: self.generated_frame,
            now: time,
            trail: needs_trail.then_some(&mut self.pythons.trail),
            latest: None,
        };
        let mut java = match &mut process.runtime {
            ProcessRuntime::HotSpot(jvm) => Some(Walker::new(jvm, &updates, user, time)),
            _ => None,
        };
        let mut v8 = code.perf_map.filter(|map| map.borrow().is_v8()).map(|map| jit::Walker {
            map,
            space: code.space,
            memory: code.memory,
            thread: code.locator.thread,
            updates: &updates,
            stack: &user.stack,
            time,
            unnamed: code.generated_frame,
        });
        let runtime = java.as_mut().map(|walker| walker as &mut dyn Runtime);
        let runtime = runtime.or(v8.as_mut().map(|walker| walker as &mut dyn Runtime));
        let walk = unwind::walk(user, &mut code, runtime, &mut self.frames);
        // A stack that has Go's frames ends in one, unless it was followed back to a thread of C's.
        let outermost = code.latest.and_then(|(_, module)| module);
        self.is_unsupported_go = outermost.as_ref().is_some_and(|module| module.is_unsupported_go.get());
        if let Some(program) = outermost.and_then(|module| module.go.get()) {
            self.adopt_go_thread(process, tid, user, program);
        }
        walk
    }

    /// Tells the BPF program how to find the goroutine of thread `tid`, if `user` shows that it does not know.
    fn adopt_go_thread(&mut self, process: &mut Process, tid: Tid, user: &UserState, program: go::Program) {
        process.name_runtime("go", &mut self.updates);
        let Some(layout) = program.layout.filter(|_| process.libjvm.is_none()) else { return };
        process.go_layout = Some((user.initial_sp, layout));
        // Nothing would remove the hints of a thread that has ended, and they would push out those of others.
        if let Some(hints) = &mut self.hints
            && user.flags & flag::GO == 0
            && proc::process_of(tid).is_some()
        {
            hints.set_go_layout(tid, user.initial_sp, layout);
        }
    }

    fn settle_top(&mut self, process: &mut Process, tid: Tid, user: &UserState, walk: Walk) {
        let (Some(hints), Some(thread)) = (&mut self.hints, process.threads.get_mut(&tid)) else {
            return;
        };
        if user.flags & (flag::TOP_LEARNED | flag::NO_ROOM) == flag::TOP_LEARNED
            && walk.stop == Stop::CopyEnded
        {
            hints.set_stack_top(tid, None);
        } else if let Some(root_sp) =
            walk.root_sp.filter(|_| user.flags & flag::TOP_GUESSED != 0 && !thread.top_is_settled)
        {
            thread.top_is_settled = true;
            let top = root_sp.saturating_add(ROOT_FRAME_BYTES);
            if user.thread_pointer.saturating_sub(top) >= WORTHWHILE_BYTES && thread.ended.is_none() {
                hints.set_stack_top(tid, Some(StackTop { thread_pointer: user.thread_pointer, top }));
            }
        }
    }
}
