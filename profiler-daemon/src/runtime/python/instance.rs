//! One process that runs CPython.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use profiler_common::InterpreterHint;
use profiler_common::runtime::python::{KEY_BLOCKS, PythonHint, PythonLink, PythonWalker};

use super::code::CodeObject;
use super::greenlets::Greenlets;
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

/// The least time between two searches for the interpreter's pthread key, at first. Each doubles it.
const SEARCH_AFTER: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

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
    greenlets: Greenlets,
    /// The block of pthread keys that has the interpreter's.
    key_block: u8,
    /// When that may next be searched for, and the pause after that.
    key_search: (Monotonic, Duration),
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
            greenlets: Greenlets::default(),
            key_block: 0,
            key_search: (Monotonic(0), SEARCH_AFTER),
        }
    }

    fn hint(&self) -> PythonHint {
        let PythonBuild { layout, roots, .. } = *self.interpreter;
        let (interpreters, interpreter_next, interpreter_states) =
            roots.map(|it| (self.bias.to_process(it.interpreters).0, it.next, it.states)).unwrap_or_default();
        PythonHint { interpreters, interpreter_next, interpreter_states, key_block: self.key_block, layout }
    }

    /// Looks in all blocks of pthread keys for the state of a thread that runs Python. BPF has time for only one.
    #[cold]
    fn find_key(&mut self, cx: &mut Context<'_>, thread_pointer: u64) {
        let (due, pause) = self.key_search;
        let Some(memory) = (cx.time >= due).then(|| Memory::of(cx, self.volume)).flatten() else { return };
        self.key_search = (cx.time + pause, LONGEST_PAUSE.min(2 * pause));
        let mut walker: PythonWalker = bytemuck::Zeroable::zeroed();
        walker.layout = self.interpreter.layout;
        let found = (0..KEY_BLOCKS).find(|&block| walker.find_state(&memory, block, thread_pointer) != 0);
        if let Some(block) = found.filter(|&block| block != self.key_block) {
            (self.key_block, self.last_miss) = (block, cx.time);
            cx.shared.hints.set_interpreter(cx.pid, self.interpreter_hint());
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
        Some(interpreter::hint::<PythonWalker>(&self.hint()))
    }

    fn coroutine_root(
        &mut self,
        cx: &Context<'_>,
        attachment: &Attachment,
        native: &NativeStack<'_>,
    ) -> Option<usize> {
        self.greenlets.root(cx.space, native.frames, || {
            let chain = Some(Chain::from(attachment)).filter(|it| it.is_whole)?;
            let evaluators = native.places_in(&self.interpreter.evaluator, self.bias);
            placement::beyond_chain(&self.interpreter.layout, &chain, native, &evaluators)
        })
    }

    fn merge(
        &mut self,
        cx: &mut Context<'_>,
        attachment: &Attachment,
        native: &NativeStack<'_>,
        frames: &mut Vec<FrameId>,
    ) {
        self.codes.borrow_mut().last_used = cx.time;
        let chain = Chain::from(attachment);
        let evaluators = native.places_in(&self.interpreter.evaluator, self.bias);
        if chain.links.is_empty() && !chain.is_whole && !evaluators.is_empty() {
            self.find_key(cx, native.thread_pointer);
        }
        let layout = &self.interpreter.layout;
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
        let capture = |hint| interpreter::capture::<PythonWalker>(&hint, &memory, user.thread_pointer);
        let mut attachment = capture(self.hint());
        if attachment.links.is_empty() && !attachment.is_whole {
            self.find_key(cx, user.thread_pointer);
            attachment = capture(self.hint());
        }
        user.attachment = Some(attachment);
        true
    }

    fn knows_threads(&self) -> bool {
        self.interpreter.roots.is_some()
    }

    fn describe_thread(&mut self, cx: &mut Context<'_>, clues: &ThreadClues) -> Option<ThreadFacts> {
        let objects = Objects::new(Memory::of(cx, self.volume)?, &self.interpreter);
        let name = self.threads.name(&objects, self.interpreter.roots?, self.bias, cx.pid, clues)?;
        Some(ThreadFacts { vm_thread: None, name: Some(name.to_string()), role: Role::Native, hints: None })
    }

    fn forget_unused(&mut self, unused: &UnusedFrames, _: Monotonic) {
        self.codes.borrow_mut().forget_unused(unused);
    }

    fn evict(&mut self) {
        self.codes.borrow_mut().forget();
        self.threads = self.threads.fork();
    }
}
