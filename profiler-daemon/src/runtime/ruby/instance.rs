//! One process that runs CRuby.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use profiler_common::InterpreterHint;
use profiler_common::runtime::ruby::{RubyLink, RubyWalker, frame};

use super::LANGUAGE;
use super::binary::Interpreter;
use super::code::Code;
use super::placement::{self, Chain, Evaluators};
use super::unwinder::Unwinder;
use crate::address::Bias;
use crate::budget::Budget;
use crate::elf::Image;
use crate::runtime::code_cache::{CodeCache, Named};
use crate::runtime::interpreter::{self, Markers};
use crate::runtime::{Context, Instance, Memory, NativeStack, Occasion, Shared, WalkContext};
use crate::target::{Mapping, Volume};
use crate::time::Monotonic;
use crate::trace::{FrameId, UnusedFrames};
use crate::unwind::{Attachment, RuntimeUnwinder, UserState};

/// The interpreter in one process.
pub struct Ruby {
    interpreter: Arc<Interpreter>,
    bias: Bias,
    volume: Volume,
    /// By body, method entry and stamp.
    codes: CodeCache<[u64; 3], Code>,
    budget: Budget,
    markers: Rc<Markers>,
    /// When a sample last had code that was not known.
    last_miss: Monotonic,
}

impl Ruby {
    /// The `interpreter` in `image`, some of whose code is mapped as `mapping`.
    pub fn new(interpreter: Arc<Interpreter>, image: &Image, mapping: &Mapping, shared: &mut Shared) -> Self {
        Self {
            interpreter,
            bias: image.layout.bias(mapping),
            volume: image.volume,
            codes: CodeCache::new(&LANGUAGE, &shared.budget),
            budget: shared.budget.clone(),
            markers: Markers::new(&LANGUAGE, shared).into(),
            last_miss: Monotonic(0),
        }
    }

    /// The frame of `link`, unless Ruby's own backtraces would have none.
    fn frame(&mut self, cx: &mut Context<'_>, link: &RubyLink, is_leaf: bool) -> Option<FrameId> {
        if [frame::DUMMY, frame::C_BLOCK].contains(&(link.flags & frame::TYPE)) {
            return None;
        }
        let key = [link.body, link.method, link.stamp];
        if link.stamp != 0 && self.codes.lacks(&key) {
            self.last_miss = cx.time;
            if let Some(memory) = Memory::of(cx, self.volume) {
                self.codes.learn(key, |cost| Code::read(&memory, &self.interpreter, self.bias, link, cost));
            }
        }
        // Until compiled code calls, its frame has an earlier position, or that of an earlier frame.
        let has_position = !is_leaf || link.flags & frame::COMPILED == 0;
        match self.codes.name(&key, |code| if has_position { code.line(link.position) } else { 0 }, cx.shared)
        {
            Named::Frame(id) => Some(id),
            Named::Hidden => None,
            Named::Unknown => Some(self.markers.unknown.id()),
        }
    }
}

impl Instance for Ruby {
    fn stable_since(&self) -> Monotonic {
        self.last_miss
    }

    fn refresh(&mut self, cx: &mut Context<'_>, occasion: Occasion) {
        if occasion == Occasion::Upkeep {
            self.codes.forget_if_idle(cx.time);
        }
    }

    /// Parent and child go on to give the same serial numbers to different methods, so they share no cache.
    fn fork(&self) -> Option<Box<dyn Instance>> {
        let (interpreter, markers) = (Arc::clone(&self.interpreter), Rc::clone(&self.markers));
        let (codes, budget) = (CodeCache::new(&LANGUAGE, &self.budget), self.budget.clone());
        Some(Box::new(Self { interpreter, markers, codes, budget, ..*self }))
    }

    fn unwinder<'a>(&'a mut self, cx: WalkContext<'a>) -> Option<Box<dyn RuntimeUnwinder + 'a>> {
        Some(Box::new(Unwinder { evaluator: &self.interpreter.evaluator, bias: self.bias, cx }))
    }

    fn interpreter_hint(&self) -> Option<InterpreterHint> {
        Some(interpreter::hint::<RubyWalker>(&self.interpreter.layout(self.bias)))
    }

    fn merge(
        &mut self,
        cx: &mut Context<'_>,
        attachment: &Attachment,
        native: &NativeStack<'_>,
        frames: &mut Vec<FrameId>,
    ) {
        self.codes.last_used = cx.time;
        let links = bytemuck::cast_slice(&attachment.links);
        let chain = Chain { links, tag: attachment.anchor, is_whole: attachment.is_whole };
        let evaluator = &self.interpreter.evaluator;
        let [exec, core] = [&evaluator.exec, &evaluator.core].map(|code| native.places_in(code, self.bias));
        let markers = Rc::clone(&self.markers);
        let append = |part: Range<usize>, merged: &mut Vec<FrameId>| {
            merged.extend(part.filter_map(|at| self.frame(cx, &links[at], at == 0)));
        };
        placement::place(&chain, native, Evaluators { exec, core }).merge(native, &markers, append, frames);
    }

    fn read_stopped(&mut self, cx: &mut Context<'_>, user: &mut UserState, _: &mut Range<u64>) -> bool {
        let Some(memory) = user.attachment.is_none().then(|| Memory::of(cx, self.volume)).flatten() else {
            return false;
        };
        let layout = &self.interpreter.layout(self.bias);
        user.attachment = Some(interpreter::capture::<RubyWalker>(layout, &memory, user.thread_pointer));
        true
    }

    fn forget_unused(&mut self, unused: &UnusedFrames, _: Monotonic) {
        self.codes.forget_unused(unused);
    }

    fn evict(&mut self) {
        self.codes.forget();
    }
}
