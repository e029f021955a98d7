//! One process that runs CPython.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use profiler_common::InterpreterHint;
use profiler_common::runtime::python::{PythonLink, PythonWalker};

use super::code::CodeObject;
use super::objects::Objects;
use super::threads::ThreadNames;
use super::{Chain, LANGUAGE, PythonBuild, placement};
use crate::address::Bias;
use crate::elf::Image;
use crate::model::Role;
use crate::runtime::code_cache::{CodeCache, Named};
use crate::runtime::interpreter::{self, Markers, Placement};
use crate::runtime::{Context, Instance, Memory, NativeStack, Occasion, Shared, ThreadClues, ThreadFacts};
use crate::target::{Mapping, Volume};
use crate::time::Monotonic;
use crate::trace::{FrameId, UnusedFrames};
use crate::unwind::{Attachment, UserState};

/// The interpreter in one process. A fork shares its parent's code, for the most part, and so its cache.
#[derive(Clone)]
pub struct Python {
    interpreter: Arc<PythonBuild>,
    /// What the loader has added to its file's addresses.
    bias: Bias,
    volume: Volume,
    /// By address and stamp.
    codes: Rc<RefCell<CodeCache<[u64; 2], CodeObject>>>,
    markers: Rc<Markers>,
    /// When a sample last had code that was not known.
    last_miss: Monotonic,
    threads: ThreadNames,
}

impl Python {
    /// The `interpreter` in `image`, some of whose code is mapped as `mapping`.
    pub fn new(interpreter: Arc<PythonBuild>, image: &Image, mapping: &Mapping, shared: &mut Shared) -> Self {
        Self {
            interpreter,
            bias: image.layout.bias(mapping),
            volume: image.volume,
            codes: Rc::new(CodeCache::new(&LANGUAGE, &shared.budget).into()),
            markers: Markers::new(&LANGUAGE, shared).into(),
            last_miss: Monotonic(0),
            threads: ThreadNames::default(),
        }
    }

    fn append(&mut self, cx: &mut Context<'_>, links: &[PythonLink], frames: &mut Vec<FrameId>) {
        let mut codes = self.codes.borrow_mut();
        for link in links.iter().filter(|link| !self.interpreter.layout.is_entry_frame(link.mark)) {
            let key = [link.code, link.stamp];
            if link.stamp != 0 && codes.lacks(&key) {
                self.last_miss = cx.time;
                // The stamp shows whether what is read is the sample's code.
                if let Some(memory) = Memory::of(cx, self.volume) {
                    codes.learn(key, |cost| CodeObject::read(&memory, &self.interpreter, link, cost));
                }
            }
            match codes.name(&key, |code| code.line(&self.interpreter, link), cx.shared) {
                Named::Frame(id) => frames.push(id),
                Named::Hidden => {}
                Named::Unknown => frames.push(self.markers.unknown.id()),
            }
        }
    }
}

impl Instance for Python {
    fn stable_since(&self) -> Monotonic {
        self.last_miss
    }

    fn refresh(&mut self, cx: &mut Context<'_>, occasion: Occasion) {
        if occasion == Occasion::Upkeep {
            self.codes.borrow_mut().forget_if_idle(cx.time);
        }
    }

    fn fork(&self) -> Option<Box<dyn Instance>> {
        Some(Box::new(Self { threads: self.threads.fork(), ..self.clone() }))
    }

    fn interpreter_hint(&self) -> Option<InterpreterHint> {
        Some(interpreter::hint::<PythonWalker>(&self.interpreter.layout))
    }

    fn merge(
        &mut self,
        cx: &mut Context<'_>,
        attachment: &Attachment,
        native: &NativeStack<'_>,
        frames: &mut Vec<FrameId>,
    ) {
        self.codes.borrow_mut().last_used = cx.time;
        let (chain, layout) = (Chain::from(attachment), &self.interpreter.layout);
        let evaluators = native.places_in(&self.interpreter.evaluator, self.bias);
        let placement = Placement {
            hosts: placement::hosts(layout, &chain, native, &evaluators),
            links: chain.links.len(),
            is_tail_in_doubt: !native.is_whole
                && placement::may_be_shifted(layout, &chain, native, &evaluators),
            evaluators,
        };
        let markers = Rc::clone(&self.markers);
        placement.merge(
            native,
            &markers,
            |links, merged| self.append(cx, &chain.links[links], merged),
            frames,
        );
    }

    fn read_stopped(&mut self, cx: &mut Context<'_>, user: &mut UserState, _: &mut Range<u64>) -> bool {
        let Some(memory) = user.attachment.is_none().then(|| Memory::of(cx, self.volume)).flatten() else {
            return false;
        };
        let layout = &self.interpreter.layout;
        user.attachment = Some(interpreter::capture::<PythonWalker>(layout, &memory, user.thread_pointer));
        true
    }

    fn knows_threads(&self) -> bool {
        self.interpreter.roots.is_some()
    }

    fn describe_thread(&mut self, cx: &mut Context<'_>, clues: &ThreadClues) -> Option<ThreadFacts> {
        let objects = Objects::new(Memory::of(cx, self.volume)?, &self.interpreter);
        let name = self.threads.name(&objects, self.interpreter.roots?, self.bias, cx.pid, clues)?;
        Some(ThreadFacts { vm_thread: None, name: Some(name.to_string()), role: Role::Native, peeks: None })
    }

    fn forget_unused(&mut self, unused: &UnusedFrames, _: Monotonic) {
        self.codes.borrow_mut().forget_unused(unused);
    }

    fn evict(&mut self) {
        self.codes.borrow_mut().forget();
        self.threads = self.threads.fork();
    }
}
