//! Measures the process's memory, and has history and caches give way when it is over its plan.

use std::sync::Mutex;
use std::time::Duration;

use crate::elf;
use crate::history::History;
use crate::memory::{self, Hold, MIB, Part, Plan, Relief, Usage, symbol_bytes};
use crate::symbols::Namer;
use crate::sync::lock;
use crate::time::Monotonic;

/// Does something at most once in each period.
struct Every(Duration, Monotonic);

impl Every {
    fn new(period: Duration) -> Self {
        Self(period, Monotonic::now())
    }

    fn is_due(&mut self) -> bool {
        let now = Monotonic::now();
        (now - self.1 >= self.0).then(|| self.1 = now).is_some()
    }
}

/// It runs on the thread that names frames, between parcels.
pub struct Governor {
    look: Every,
    count_history: Every,
    trim: Every,
    ease: Every,
    /// Rules that were forgotten are worked out again, which takes CPU time.
    forget_rules: Every,
    measure_kernel: Every,
    release_program: Every,
    rename: Every,
    /// How many frames had gone without a name at the last renaming.
    unnamed: u64,
    warn: Option<Every>,
    history: Hold,
    /// Private memory after the last trim.
    trimmed: usize,
    /// The most that symbols have lately taken of their usual share.
    symbols_peak: usize,
}

/// Memory without what goes by itself: queues, replies, and symbols beyond their usual share.
fn lasting(usage: &Usage, plan: &Plan) -> usize {
    let borrowed = symbol_bytes().saturating_sub(plan.usual_symbols);
    let passing = Part::Queue.bytes() + Part::Replies.bytes();
    usage.total().saturating_sub(borrowed + passing)
}

/// How far `usage` is into the range where everything has to give way.
fn alarming(usage: &Usage, plan: &Plan) -> usize {
    let over_ceiling = (usage.total() + usage.looming()).saturating_sub(plan.ceiling + Part::Queue.bytes());
    (lasting(usage, plan) + usage.looming()).saturating_sub(plan.alarm).max(over_ceiling)
}

impl Governor {
    pub fn new() -> Self {
        let seconds = |count| Every::new(Duration::from_secs(count));
        Self {
            look: Every::new(Duration::from_millis(50)),
            count_history: seconds(1),
            trim: seconds(5),
            ease: seconds(1),
            forget_rules: seconds(10),
            measure_kernel: seconds(300),
            release_program: Every(Duration::from_secs(30), Monotonic(0)),
            rename: seconds(60),
            unnamed: 0,
            warn: None,
            history: Hold::new(Part::History, 0),
            trimmed: 0,
            symbols_peak: 0,
        }
    }

    pub fn govern(&mut self, namer: &mut Namer, history: &Mutex<History>) {
        let plan = memory::plan();
        if memory::is_room_wanted() {
            namer.shrink_to(plan.usual_symbols);
            self.give_back();
        }
        if !plan.is_bounded() || !self.look.is_due() {
            return;
        }
        if self.measure_kernel.is_due() {
            memory::measure_kernel();
            self.symbols_peak = self.symbols_peak / 4 * 3;
        }
        self.symbols_peak = self.symbols_peak.max(symbol_bytes().min(plan.usual_symbols));
        if self.count_history.is_due() {
            self.history.set(lock(history).bytes());
        }
        memory::set_living_threads(lock(history).living_threads());
        let usage = Usage::now();
        if alarming(&usage, &plan) > 0 {
            self.rescue(&plan, namer, history);
            return;
        }
        memory::set_exhausted(false);
        // A frame is named once, so one that found no room for its symbols has to be met anew.
        if namer.unnamed_for_lack_of_room() > self.unnamed && self.rename.is_due() {
            self.unnamed = namer.unnamed_for_lack_of_room();
            Relief::Rules.request();
        }
        if self.excess(&usage, &plan) > 0 && self.ease.is_due() {
            self.ease(&plan, history);
        } else if usage.private > self.trimmed + MIB && self.trim.is_due() {
            self.give_back();
        }
    }

    /// How far what lasts is above its level. Debug information that was dropped is soon needed again, so
    /// nothing else gets its room.
    fn excess(&self, usage: &Usage, plan: &Plan) -> usize {
        (lasting(usage, plan) + self.symbols_peak.saturating_sub(symbol_bytes())).saturating_sub(plan.usual)
    }

    /// Returns to the kernel what nothing uses, and measures what is left.
    fn give_back(&mut self) -> Usage {
        elf::release_pages();
        if self.release_program.is_due() {
            memory::release_program_pages();
        }
        memory::trim_heap();
        let usage = Usage::now();
        self.trimmed = usage.private;
        usage
    }

    /// Takes from whichever of history and the caches is the further above its share. If neither is, the
    /// rest of the budget is there to be used.
    fn ease(&mut self, plan: &Plan, history: &Mutex<History>) {
        let usage = self.give_back();
        let excess = self.excess(&usage, plan);
        if excess == 0 {
            return;
        }
        Relief::IdleRules.request();
        let mut history = lock(history);
        // A frame stays for as long as a cache has its id.
        let cached = history.cached_frame_bytes();
        let (own, caches) = (history.bytes() - cached, cached + Part::Unwinding.bytes());
        let share = plan.history / 4;
        if caches > own.max(share) && self.forget_rules.is_due() {
            Relief::Rules.request();
        } else if own > share {
            history.shrink_to(cached + own.saturating_sub(excess).max(share));
        }
    }

    fn rescue(&mut self, plan: &Plan, namer: &mut Namer, history: &Mutex<History>) {
        namer.shrink_to(plan.usual_symbols / 2);
        let excess = alarming(&self.give_back(), plan);
        memory::set_exhausted(memory::is_exhausted() && excess > 0);
        if excess == 0 {
            return;
        }
        if self.ease.is_due() {
            Relief::Mappings.request();
        }
        let mut history = lock(history);
        let bytes = history.bytes();
        history.shrink_to(bytes.saturating_sub(excess));
        drop(history);
        if alarming(&self.give_back(), plan) == 0 {
            return;
        }
        namer.shrink_to(0);
        // What is left is living processes and threads, and what live requests have collected.
        let usage = self.give_back();
        let is_exhausted = usage.total() + usage.looming() > plan.ceiling - plan.buffer;
        memory::set_exhausted(is_exhausted);
        if is_exhausted && self.warn.as_mut().is_none_or(Every::is_due) {
            self.warn = Some(Every::new(Duration::from_mins(10)));
            tracing::warn!(
                "memory is used up, so samples are being lost: raise --memory, or narrow the scope"
            );
        }
    }
}
