//! Who holds memory, who has reserved some, and what was given up.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use super::{Budget, Usage};
use crate::sync::lock;
use crate::time::Monotonic;

const ROOM_TIMEOUT: Duration = Duration::from_secs(4);

/// A use of memory that is accounted for by itself.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Part {
    /// Samples, stacks and frames.
    History,
    /// What live requests have collected.
    Live,
    /// Finished live profiles, which are kept for a while.
    Recordings,
    /// Indexes of symbols, and parsed debug information.
    Symbols,
    /// Sections of debug information, and small binaries from other volumes, copied to memory files.
    Copies,
    /// Cached unwind rules, and indexes to find them by.
    Unwinding,
    /// Samples that wait for symbolization.
    Queue,
    /// Segments of history that are being merged.
    Merging,
    /// Answers that are being built or sent.
    Replies,
}

/// How much of its caches the unwinder evicts. Each level includes those before it.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum EvictionLevel {
    /// The rules of binaries in which nothing has run lately.
    IdleRules = 1,
    /// The addresses at which samples have lately been taken only once.
    RareLeaves,
    /// All rules, and all that is cached about JVMs.
    Rules,
    /// The mappings of processes that can be read again.
    Mappings,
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
}

/// The counters of one budget.
#[derive(Default)]
pub(super) struct Ledger {
    held: [AtomicUsize; Part::Replies as usize + 1],
    shed: [AtomicU64; Shed::ALL.len()],
    reservations: Mutex<Reservations>,
    burst_end: AtomicU64,
    waiting_bursts: AtomicUsize,
    is_room_wanted: AtomicBool,
    is_exhausted: AtomicBool,
    eviction: AtomicU8,
}

#[derive(Default)]
struct Reservations {
    bytes: usize,
    /// The total that there will be once they are all used, as of the latest.
    total: usize,
}

impl Reservations {
    /// What has been allocated of them shows in the measurement, and does not count twice.
    fn expected_total(&self, usage: Usage) -> usize {
        let now = usage.total() + usage.pending_growth;
        self.total.clamp(now, now.saturating_add(self.bytes))
    }
}

impl Budget {
    /// Counts `bytes` towards `part`, until the result is dropped.
    pub fn hold(&self, part: Part, bytes: usize) -> Hold {
        let mut hold = Hold { budget: self.clone(), part, bytes: 0 };
        hold.set(bytes);
        hold
    }

    /// What `part` holds.
    pub fn held(&self, part: Part) -> usize {
        self.0.ledger.held[part as usize].load(Relaxed)
    }

    /// What symbols and debug information hold, parsed or not.
    pub fn symbol_bytes(&self) -> usize {
        self.held(Part::Symbols) + self.held(Part::Copies)
    }

    /// None if `bytes` more do not fit.
    pub fn reserve(&self, bytes: usize) -> Option<Reservation> {
        self.reserve_below(self.plan().ceiling, bytes)
    }

    fn reserve_below(&self, level: usize, bytes: usize) -> Option<Reservation> {
        let mut reservations = lock(&self.0.ledger.reservations);
        let total =
            reservations.expected_total(self.usage()).checked_add(bytes).filter(|&total| total <= level)?;
        *reservations = Reservations { bytes: reservations.bytes + bytes, total };
        Some(Reservation { budget: self.clone(), bytes })
    }

    /// What has been reserved, and may not show in a measurement yet.
    pub fn reserved(&self) -> usize {
        lock(&self.0.ledger.reservations).bytes
    }

    /// The largest reservation that would be granted now.
    pub fn headroom(&self) -> usize {
        self.plan().ceiling.saturating_sub(lock(&self.0.ledger.reservations).expected_total(self.usage()))
    }

    /// Reserves `bytes`, which may lie in the plan's margin. If others have reserved any, it waits a moment for them.
    pub fn wait_for_room(&self, bytes: usize) -> Option<Reservation> {
        self.reserve_while(|| self.reserved() > 0, bytes)
    }

    /// Tries again for as long as room `may_come`, up to [`ROOM_TIMEOUT`].
    fn reserve_while(&self, may_come: impl Fn() -> bool, bytes: usize) -> Option<Reservation> {
        let deadline = Monotonic::now() + ROOM_TIMEOUT;
        loop {
            let is_last = !may_come() || Monotonic::now() >= deadline;
            match self.reserve_below(self.plan().limit, bytes) {
                None if !is_last => self.ask_for_room(),
                outcome => return outcome,
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Waits for answers, the queue and a merge to pass. None if `bytes` more still do not fit.
    pub fn wait_for_burst(&self, bytes: usize) -> Option<Burst> {
        let reservation = self.reserve_below(self.plan().limit, bytes).or_else(|| {
            self.0.ledger.waiting_bursts.fetch_add(1, Relaxed);
            let reservation = self.reserve_while(|| true, bytes);
            self.0.ledger.waiting_bursts.fetch_sub(1, Relaxed);
            reservation
        })?;
        self.0.ledger.burst_end.store(Monotonic::NEVER.0, Relaxed);
        Some(Burst(reservation))
    }

    /// Whether a [`Burst`] waits for room, which work that can be done later should give up.
    pub fn is_burst_waiting(&self) -> bool {
        self.0.ledger.waiting_bursts.load(Relaxed) > 0
    }

    /// When the latest [`Burst`] ended; [`Monotonic::NEVER`] while there is one.
    pub fn burst_end(&self) -> Monotonic {
        Monotonic(self.0.ledger.burst_end.load(Relaxed))
    }

    /// Asks the governor to evict the debug information that exceeds its usual share.
    pub(super) fn ask_for_room(&self) {
        self.0.ledger.is_room_wanted.store(true, Relaxed);
    }

    /// Whether a request for room waits for [`Budget::take_room_request`].
    pub fn is_room_wanted(&self) -> bool {
        self.0.ledger.is_room_wanted.load(Relaxed)
    }

    /// Whether anybody has asked for room since the last call.
    pub fn take_room_request(&self) -> bool {
        self.0.ledger.is_room_wanted.swap(false, Relaxed)
    }

    /// Whether nothing is left to shed, so that the tables of processes and threads may not grow.
    pub fn is_exhausted(&self) -> bool {
        self.0.ledger.is_exhausted.load(Relaxed)
    }

    /// Sets what [`Budget::is_exhausted`] says.
    pub fn set_exhausted(&self, is_exhausted: bool) {
        self.0.ledger.is_exhausted.store(is_exhausted, Relaxed);
    }

    /// Asks the unwinder to evict its caches up to `level`.
    pub fn request_eviction(&self, level: EvictionLevel) {
        self.0.ledger.eviction.fetch_max(level as u8, Relaxed);
    }

    /// The highest level that was asked for since the last call.
    pub fn take_eviction_request(&self) -> Option<EvictionLevel> {
        let level = self.0.ledger.eviction.swap(0, Relaxed);
        [EvictionLevel::IdleRules, EvictionLevel::RareLeaves, EvictionLevel::Rules, EvictionLevel::Mappings]
            .into_iter()
            .find(|it| *it as u8 == level)
    }

    /// Counts one `what` that was given up.
    pub fn shed(&self, what: Shed) {
        self.0.ledger.shed[what as usize].fetch_add(1, Relaxed);
    }

    pub(super) fn times_shed(&self, what: Shed) -> u64 {
        self.0.ledger.shed[what as usize].load(Relaxed)
    }
}

/// Counts some bytes towards a part, until it is dropped.
#[derive(Debug)]
pub struct Hold {
    budget: Budget,
    part: Part,
    bytes: usize,
}

impl Hold {
    /// How much it holds.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The budget that it counts against.
    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    /// Holds `bytes` instead.
    pub fn set(&mut self, bytes: usize) {
        self.budget.0.ledger.held[self.part as usize].fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
        self.bytes = bytes;
    }

    /// Holds `growth` more, or less.
    pub fn grow(&mut self, growth: isize) {
        self.set(self.bytes.saturating_add_signed(growth));
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// Permission to allocate. Drop it once that is done: from then on the memory shows in every measurement.
#[derive(Debug)]
pub struct Reservation {
    budget: Budget,
    bytes: usize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        lock(&self.budget.0.ledger.reservations).bytes -= self.bytes;
    }
}

/// A reservation of memory that is freed within moments, and so may use the plan's margin. Nothing is evicted
/// because of it. There is at most one at a time.
#[derive(Debug)]
pub struct Burst(Reservation);

impl Drop for Burst {
    fn drop(&mut self) {
        self.0.budget.0.ledger.burst_end.store(Monotonic::now().0, Relaxed);
    }
}
