//! The interpreted functions that have been read, and the ids of their frames.

use std::hash::Hash;
use std::time::Duration;

use hashbrown::HashMap;

use super::Shared;
use crate::budget::{Budget, Hold, Part};
use crate::model::{Frame, FrameKind, Function, Language};
use crate::time::Monotonic;
use crate::trace::{FrameGuard, FrameId, UnusedFrames};

/// Beyond this, the cache starts over. A function takes a few hundred bytes.
const MAX_BYTES: usize = 8 << 20;
const BYTES_PER_CODE: usize = 256;
const BYTES_PER_LINE: usize = 48;
/// How much may be read and decoded in a second. An attempt counts as a KiB more.
const BUDGET: usize = 16 << 20;
const COST_PER_ATTEMPT: usize = 1024;
const BUDGET_PERIOD: Duration = Duration::from_secs(1);
const FORGET_AFTER: Duration = Duration::from_secs(60);

/// A function, as it was read from a process.
pub trait ScriptCode {
    /// The function, at `line`.
    fn function(&self, line: u32) -> Function;

    /// The memory that it holds.
    fn bytes(&self) -> usize;

    /// Whether the language's own backtraces leave it out.
    fn is_hidden(&self) -> bool {
        false
    }
}

/// What is known of the code of a process. A key must have a stamp, so that an entry can never be out of date.
pub struct CodeCache<K, C> {
    language: &'static Language,
    known: HashMap<K, Known<C>>,
    held: Hold,
    spent: usize,
    spent_since: Monotonic,
    /// When a sample last needed it.
    pub last_used: Monotonic,
}

/// A function, with the frames of the lines that samples have been at.
struct Known<C> {
    code: C,
    frames: HashMap<u32, FrameGuard>,
}

/// What a frame turns out to be.
pub enum Named {
    /// A function at a line.
    Frame(FrameId),
    /// Nothing that the language itself would show.
    Hidden,
    /// Its code was gone before it could be read.
    Unknown,
}

impl<K: Eq + Hash, C: ScriptCode> CodeCache<K, C> {
    /// An empty one for frames of `language`.
    pub fn new(language: &'static Language, budget: &Budget) -> Self {
        Self {
            language,
            known: HashMap::new(),
            held: budget.hold(Part::Unwinding, 0),
            spent: 0,
            spent_since: Monotonic(0),
            last_used: Monotonic(0),
        }
    }

    /// Whether the code of `key` would have to be read.
    pub fn lacks(&self, key: &K) -> bool {
        !self.known.contains_key(key)
    }

    /// Keeps the code that `read` gives, if the budget allows. That adds the bytes that it reads to its argument.
    pub fn learn(&mut self, key: K, read: impl FnOnce(&mut usize) -> Option<C>) {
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
        if let Some(code) = read(&mut self.spent) {
            self.held.set(self.held.bytes() + BYTES_PER_CODE + code.bytes());
            self.known.insert(key, Known { code, frames: HashMap::new() });
        }
    }

    /// The frame of the code of `key` at its `line`, by what is known.
    pub fn name(&mut self, key: &K, line: impl FnOnce(&C) -> u32, shared: &mut Shared) -> Named {
        let Some(Known { code, frames }) = self.known.get_mut(key) else {
            return Named::Unknown;
        };
        if code.is_hidden() {
            return Named::Hidden;
        }
        let line = line(code);
        let guard = frames.entry(line).or_insert_with(|| {
            self.held.set(self.held.bytes() + BYTES_PER_LINE);
            let frame = Frame::new(FrameKind::Runtime(self.language), [code.function(line)].into());
            shared.guards.define(frame, &mut shared.updates)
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
        let bytes = |it: &Known<C>| BYTES_PER_CODE + it.code.bytes() + it.frames.len() * BYTES_PER_LINE;
        self.held.set(self.known.values().map(bytes).sum());
    }

    /// Empties the cache if no sample has needed it for a while.
    pub fn forget_if_idle(&mut self, now: Monotonic) {
        if now - self.last_used > FORGET_AFTER {
            self.forget();
        }
    }

    /// Empties the cache.
    pub fn forget(&mut self) {
        self.known = HashMap::new();
        self.held.set(0);
    }
}
