//! The code objects that have been read, and the ids of their frames.

use std::time::Duration;

use hashbrown::HashMap;
use profiler_common::runtime::python::PythonLink;

use super::Interpreter;
use super::code::Code;
use crate::budget::{Budget, Hold, Part};
use crate::model::{Frame, FrameKind};
use crate::runtime::Memory;
use crate::time::Monotonic;
use crate::trace::{FrameGuard, FrameGuards, FrameId, UnusedFrames, UpdateBuffer};

/// Beyond this, the cache starts over. A function takes a few hundred bytes.
const MAX_BYTES: usize = 8 << 20;
const BYTES_PER_CODE: usize = 256;
const BYTES_PER_LINE: usize = 48;
/// How much may be read and decoded in a second. An attempt counts as a KiB more.
const BUDGET: usize = 16 << 20;
const COST_PER_ATTEMPT: usize = 1024;
const BUDGET_PERIOD: Duration = Duration::from_secs(1);

/// What is known of the code of a process and its forks.
pub struct Codes {
    /// By address and stamp, so an entry can never be out of date.
    known: HashMap<(u64, u64), Known>,
    held: Hold,
    spent: usize,
    spent_since: Monotonic,
    /// When a sample last needed it.
    pub last_used: Monotonic,
}

/// A code object, with the frames of the lines that samples have been at.
struct Known {
    code: Code,
    frames: HashMap<u32, FrameGuard>,
}

/// What a frame turns out to be.
pub enum Named {
    /// A function at a line.
    Frame(FrameId),
    /// Nothing that Python itself would show.
    Hidden,
    /// Its code object was gone before it could be read.
    Unknown,
}

impl Codes {
    pub fn new(budget: &Budget) -> Self {
        Self {
            known: HashMap::new(),
            held: budget.hold(Part::Unwinding, 0),
            spent: 0,
            spent_since: Monotonic(0),
            last_used: Monotonic(0),
        }
    }

    /// Whether the code of `link` would have to be read.
    pub fn lacks(&self, link: &PythonLink) -> bool {
        link.stamp != 0 && !self.known.contains_key(&(link.code, link.stamp))
    }

    /// Reads the code of `link`, if the budget allows.
    pub fn learn(&mut self, memory: &Memory, interpreter: &Interpreter, link: &PythonLink) {
        if self.last_used - self.spent_since >= BUDGET_PERIOD {
            (self.spent, self.spent_since) = (0, self.last_used);
        }
        if self.spent >= BUDGET {
            return;
        }
        if self.held.bytes() > MAX_BYTES {
            self.forget();
        }
        self.spent += COST_PER_ATTEMPT;
        if let Some(code) = Code::read(memory, interpreter, link, &mut self.spent) {
            self.held.set(self.held.bytes() + BYTES_PER_CODE + code.bytes());
            self.known.insert((link.code, link.stamp), Known { code, frames: HashMap::new() });
        }
    }

    /// The frame of `link`, by what is known.
    pub fn name(
        &mut self,
        interpreter: &Interpreter,
        link: &PythonLink,
        guards: &FrameGuards,
        updates: &mut UpdateBuffer,
    ) -> Named {
        let Some(Known { code, frames }) = self.known.get_mut(&(link.code, link.stamp)) else {
            return Named::Unknown;
        };
        if code.is_hidden() {
            return Named::Hidden;
        }
        let line = code.line(interpreter, link);
        let guard = frames.entry(line).or_insert_with(|| {
            self.held.set(self.held.bytes() + BYTES_PER_LINE);
            let functions = [code.function(line)].into();
            guards.define(
                Frame {
                    kind: FrameKind::Runtime(&super::LANGUAGE),
                    binary: None,
                    file_offset: 0,
                    functions,
                    named: true,
                    inlining_unknown: false,
                },
                updates,
            )
        });
        Named::Frame(guard.id())
    }

    /// Lets go of the frames that are `unused`, and of the code that then has none.
    pub fn forget_unused(&mut self, unused: &UnusedFrames) {
        self.known.retain(|_, Known { code, frames }| {
            frames.retain(|_, frame| !unused.contains(frame.id()));
            !frames.is_empty() || code.is_hidden()
        });
        self.known.shrink_to_fit();
        let bytes = |it: &Known| BYTES_PER_CODE + it.code.bytes() + it.frames.len() * BYTES_PER_LINE;
        self.held.set(self.known.values().map(bytes).sum());
    }

    /// Empties the cache.
    pub fn forget(&mut self) {
        self.known = HashMap::new();
        self.held.set(0);
    }
}
