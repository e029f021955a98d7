//! One process that runs CPython.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use profiler_common::{PythonLayout, PythonLink};

use super::codes::{Codes, Named};
use super::placement::{self, NativeStack};
use super::{Chain, Interpreter};
use crate::elf::Image;
use crate::model::{Frame, FrameKind, Tid};
use crate::runtime::Memory;
use crate::target::{Mapping, ProgramMemory, Volume};
use crate::time::Monotonic;
use crate::trace::{FrameGuard, FrameGuards, FrameId, UnusedFrames, UpdateBuffer};

/// A host may have thousands of Python processes, and each one's memory takes a descriptor.
const CLOSE_AFTER: Duration = Duration::from_secs(5);
const FORGET_AFTER: Duration = Duration::from_secs(60);

/// Frames that stand for no one function, and the source of all others.
pub struct Markers {
    guards: FrameGuards,
    unknown: FrameGuard,
    python_gap: FrameGuard,
    native_gap: FrameGuard,
}

impl Markers {
    /// Defines them.
    pub fn new(guards: &FrameGuards, updates: &mut UpdateBuffer) -> Self {
        let unknown = Frame { named: false, ..Frame::plain(FrameKind::Python, "[unknown Python function]") };
        Self {
            guards: guards.clone(),
            unknown: guards.define(unknown, updates),
            python_gap: guards.define(Frame::plain(FrameKind::Marker, "[Python frames left out]"), updates),
            native_gap: guards.define(Frame::plain(FrameKind::Marker, "[native frames left out]"), updates),
        }
    }
}

/// The interpreter in one process.
pub struct Python {
    interpreter: Rc<Interpreter>,
    /// What the loader has added to its file's addresses.
    bias: u64,
    volume: Volume,
    memory: OnceCell<Option<Memory>>,
    codes: Rc<RefCell<Codes>>,
    /// When a sample last had code that was not known.
    surprised: Monotonic,
}

impl Python {
    /// The `interpreter` in `image`, some of whose code is mapped as `mapping`.
    pub fn new(interpreter: Interpreter, image: &Image, mapping: &Mapping) -> Self {
        Self {
            interpreter: interpreter.into(),
            bias: image.layout.bias(mapping),
            volume: image.volume,
            memory: OnceCell::new(),
            codes: Rc::default(),
            surprised: Monotonic(0),
        }
    }

    /// That of a forked child, whose code is for the most part its parent's.
    pub fn fork(&self) -> Self {
        let (interpreter, codes) = (Rc::clone(&self.interpreter), Rc::clone(&self.codes));
        Self { interpreter, memory: OnceCell::new(), codes, ..*self }
    }

    /// What the BPF programs have to know.
    pub fn layout(&self) -> PythonLayout {
        self.interpreter.layout
    }

    /// Since when its samples have needed nothing from its memory.
    pub fn calm_since(&self) -> Monotonic {
        self.surprised
    }

    /// The chain of the thread whose control block is at `thread_pointer`, which must not run meanwhile.
    /// `living` is any thread of the process.
    pub fn read_chain(&self, living: (&ProgramMemory, Option<Tid>), thread_pointer: u64) -> Chain {
        self.memory(living)
            .map(|memory| Chain::read(memory, self.layout(), thread_pointer))
            .unwrap_or_default()
    }

    /// A stamp shows what is read to be the sample's code, even if `living` has become another's id.
    fn memory(&self, living: (&ProgramMemory, Option<Tid>)) -> Option<&Memory> {
        self.memory.get_or_init(|| Memory::new(living.0.through(living.1)?, self.volume)).as_ref()
    }

    /// Puts the frames of `chain` among `frames`, which are leaf first and include those of `native`.
    pub fn weave(
        &mut self,
        (chain, native): (&Chain, &NativeStack<'_>),
        (living, time): ((&ProgramMemory, Option<Tid>), Monotonic),
        markers: &Markers,
        updates: &mut UpdateBuffer,
        frames: &mut Vec<FrameId>,
    ) {
        self.codes.borrow_mut().last_used = time;
        let is_evaluator = |&at: &usize| {
            let address = native.frames[at].ip.wrapping_sub(self.bias);
            self.interpreter.evaluator.iter().any(|part| part.contains(&address))
        };
        let evaluators: Vec<usize> = (0..native.frames.len()).filter(is_evaluator).collect();
        let hosts = placement::hosts(&self.interpreter.layout, chain, native, &evaluators);

        let mut woven = Vec::with_capacity(frames.len() + chain.links.len());
        let (mut copied, mut placed) = (0, 0_usize);
        for host in hosts {
            let index = native.frames[host.native].index;
            if host.has_true_callees {
                woven.extend_from_slice(&frames[copied..index]);
            } else {
                woven.push(markers.native_gap.id());
            }
            let before = woven.len();
            placed = placed.max(host.links.end);
            self.append(&chain.links[host.links], (living, time), markers, updates, &mut woven);
            // Python's frames say all that the evaluator's would.
            let is_replaced =
                woven.len() > before && !host.has_gap && evaluators.binary_search(&host.native).is_ok();
            woven.extend(host.has_gap.then(|| markers.python_gap.id()));
            copied = index + usize::from(is_replaced);
        }
        // The native frames beyond the last host may be its callees.
        let is_tail_in_doubt = !native.is_whole
            && placement::may_be_shifted(&self.interpreter.layout, chain, native, &evaluators);
        if !is_tail_in_doubt {
            woven.extend_from_slice(&frames[copied..]);
        }
        // The chain does not depend on the native stack, and so can go on where that was cut.
        if !native.is_whole && placed < chain.links.len() {
            woven.push(markers.native_gap.id());
            self.append(&chain.links[placed..], (living, time), markers, updates, &mut woven);
        }
        *frames = woven;
    }

    fn append(
        &mut self,
        links: &[PythonLink],
        (living, time): ((&ProgramMemory, Option<Tid>), Monotonic),
        markers: &Markers,
        updates: &mut UpdateBuffer,
        frames: &mut Vec<FrameId>,
    ) {
        let mut codes = self.codes.borrow_mut();
        for link in links.iter().filter(|link| !self.interpreter.layout.is_entry_frame(link.mark)) {
            if codes.lacks(link) {
                self.surprised = time;
                if let Some(memory) = self.memory(living) {
                    codes.learn(memory, &self.interpreter, link);
                }
            }
            match codes.name(&self.interpreter, link, &markers.guards, updates) {
                Named::Frame(id) => frames.push(id),
                Named::Hidden => {}
                Named::Unknown => frames.push(markers.unknown.id()),
            }
        }
    }

    /// Lets go of what has not been needed lately.
    pub fn tend(&mut self, now: Monotonic) {
        if now - self.surprised > CLOSE_AFTER || self.memory.get().is_some_and(Option::is_none) {
            self.memory.take();
        }
        if now - self.codes.borrow().last_used > FORGET_AFTER {
            self.forget();
        }
    }

    /// Lets go of the frames that are `unused`, and of the code that then has none.
    pub fn forget_unused(&mut self, unused: &UnusedFrames) {
        self.codes.borrow_mut().forget_unused(unused);
    }

    /// Empties its cache.
    pub fn forget(&mut self) {
        self.codes.borrow_mut().forget();
    }
}
