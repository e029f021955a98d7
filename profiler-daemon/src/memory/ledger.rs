//! Who holds memory, who has been promised some, and what had to go.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use super::{Usage, plan};
use crate::sync::lock;
use crate::time::Monotonic;

/// A use of memory that is accounted for by itself.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Part {
    /// Samples, stacks and frames.
    History,
    /// What live requests have collected.
    Live,
    /// Indexes of symbols, and parsed debug information.
    Symbols,
    /// Sections of debug information, and small binaries from other volumes, copied to memory files.
    Copies,
    /// Cached unwind rules, and indexes to find them by.
    Unwinding,
    /// Samples that wait for symbolization.
    Queue,
    /// Answers that are being built or sent.
    Replies,
}

static HELD: [AtomicUsize; 7] = [const { AtomicUsize::new(0) }; 7];

impl Part {
    /// What it holds.
    pub fn bytes(self) -> usize {
        HELD[self as usize].load(Relaxed)
    }
}

/// What symbols and debug information hold, parsed or not.
pub fn symbol_bytes() -> usize {
    Part::Symbols.bytes() + Part::Copies.bytes()
}

/// Counts some bytes towards a part, until it is dropped.
#[derive(Debug)]
pub struct Hold(Part, usize);

impl Hold {
    /// A hold on `bytes`.
    pub fn new(part: Part, bytes: usize) -> Self {
        HELD[part as usize].fetch_add(bytes, Relaxed);
        Self(part, bytes)
    }

    /// How much it holds.
    pub fn bytes(&self) -> usize {
        self.1
    }

    /// Holds `bytes` instead.
    pub fn set(&mut self, bytes: usize) {
        HELD[self.0 as usize].fetch_add(bytes.wrapping_sub(self.1), Relaxed);
        self.1 = bytes;
    }

    /// Holds `growth` more, or less.
    pub fn grow(&mut self, growth: isize) {
        self.set(self.1.saturating_add_signed(growth));
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.set(0);
    }
}

struct Promises {
    bytes: usize,
    /// The total that there will be once they are all used, as of the latest.
    total: usize,
}

impl Promises {
    /// What has been allocated of them shows in the measurement, and does not count twice.
    fn expected_total(&self) -> usize {
        let usage = Usage::now();
        let now = usage.total() + usage.looming();
        self.total.clamp(now, now.saturating_add(self.bytes))
    }
}

static PROMISES: Mutex<Promises> = Mutex::new(Promises { bytes: 0, total: 0 });
static IS_ROOM_WANTED: AtomicBool = AtomicBool::new(false);

/// Leave to allocate. Drop it once that is done: from then on the memory shows in every measurement.
#[derive(Debug)]
pub struct Promise(usize);

impl Promise {
    /// None if `bytes` more do not fit.
    pub fn new(bytes: usize) -> Option<Self> {
        Self::below(plan().ceiling, bytes)
    }

    fn below(level: usize, bytes: usize) -> Option<Self> {
        let mut promises = lock(&PROMISES);
        let total = promises.expected_total().checked_add(bytes).filter(|&total| total <= level)?;
        *promises = Promises { bytes: promises.bytes + bytes, total };
        Some(Self(bytes))
    }

    /// Asks the governor to drop the debug information that only borrows its room.
    pub fn ask_for_room() {
        IS_ROOM_WANTED.store(true, Relaxed);
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        lock(&PROMISES).bytes -= self.0;
    }
}

const BURST_PATIENCE: Duration = Duration::from_secs(4);

static BURST_END: AtomicU64 = AtomicU64::new(0);

/// A promise of memory that is freed within moments, and so may use the plan's margin. Nothing gives way to it.
/// There is at most one at a time.
#[derive(Debug)]
pub struct Burst {
    _promise: Promise,
}

impl Burst {
    /// Waits for answers, the queue and a sweep of history to pass. None if `bytes` more still do not fit.
    pub fn wait_for(bytes: usize) -> Option<Self> {
        let deadline = Monotonic::now() + BURST_PATIENCE;
        let promise = loop {
            match Promise::below(plan().limit, bytes) {
                Some(promise) => break promise,
                None if Monotonic::now() > deadline => return None,
                None => Promise::ask_for_room(),
            }
            std::thread::sleep(Duration::from_millis(50));
        };
        BURST_END.store(Monotonic::NEVER.0, Relaxed);
        Some(Self { _promise: promise })
    }

    /// When the latest ended; [`Monotonic::NEVER`] while it lasts.
    pub fn end() -> Monotonic {
        Monotonic(BURST_END.load(Relaxed))
    }
}

impl Drop for Burst {
    fn drop(&mut self) {
        BURST_END.store(Monotonic::now().0, Relaxed);
    }
}

/// What has been promised, and may not show in a measurement yet.
pub fn promised() -> usize {
    lock(&PROMISES).bytes
}

/// The largest promise that could be had now.
pub fn headroom() -> usize {
    plan().ceiling.saturating_sub(lock(&PROMISES).expected_total())
}

/// Whether anybody has called [`Promise::ask_for_room`] since the last call.
pub fn is_room_wanted() -> bool {
    IS_ROOM_WANTED.swap(false, Relaxed)
}

static IS_EXHAUSTED: AtomicBool = AtomicBool::new(false);

/// Whether nothing is left to shed, so that the tables of processes and threads may not grow.
pub fn is_exhausted() -> bool {
    IS_EXHAUSTED.load(Relaxed)
}

/// Sets what [`is_exhausted`] says.
pub fn set_exhausted(is_exhausted: bool) {
    IS_EXHAUSTED.store(is_exhausted, Relaxed);
}

/// What the unwinder is asked to forget. Each includes those before it.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Relief {
    /// The rules of binaries in which nothing has run lately.
    IdleRules = 1,
    /// All rules, and all that is cached about JVMs.
    Rules,
    /// The mappings of processes that can be read again.
    Mappings,
}

static RELIEF: AtomicU8 = AtomicU8::new(0);

impl Relief {
    /// Asks for it.
    pub fn request(self) {
        RELIEF.fetch_max(self as u8, Relaxed);
    }

    /// The most that was asked for since the last call.
    pub fn take() -> Option<Self> {
        let level = RELIEF.swap(0, Relaxed);
        [Self::IdleRules, Self::Rules, Self::Mappings].into_iter().find(|it| *it as u8 == level)
    }
}

/// Something that was given up for lack of memory.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Shed {
    /// History was coarsened early, or shortened.
    History,
    /// The unwinder's caches were emptied.
    Caches,
    /// A frame was named without its file's debug information.
    DebugInformation,
    /// A frame was not named, since its file's symbols do not fit.
    Symbols,
    /// A sample was counted as lost.
    Sample,
    /// An event of a process or thread was ignored.
    Event,
    /// An answer was shortened or refused.
    Reply,
}

static SHED: [AtomicU64; Shed::ALL.len()] = [const { AtomicU64::new(0) }; Shed::ALL.len()];

impl Shed {
    /// Each kind, with its label.
    pub(super) const ALL: [(Self, &str); 7] = [
        (Self::History, "history"),
        (Self::Caches, "caches"),
        (Self::DebugInformation, "debug_information"),
        (Self::Symbols, "symbols"),
        (Self::Sample, "sample"),
        (Self::Event, "event"),
        (Self::Reply, "reply"),
    ];

    /// Counts one.
    pub fn count(self) {
        SHED[self as usize].fetch_add(1, Relaxed);
    }

    /// How many have been counted.
    pub fn total(self) -> u64 {
        SHED[self as usize].load(Relaxed)
    }
}
