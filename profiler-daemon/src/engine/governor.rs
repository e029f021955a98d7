//! Measures the process's memory, and cuts back caches, live requests and history when it exceeds the plan.

use std::sync::Mutex;
use std::time::Duration;

use crate::budget::{Budget, EvictionLevel, Hold, MIB, Part, Plan, Usage, trim_heap};
use crate::history::{AFTER_EXTRA_SAMPLING, History};
use crate::symbols::Symbolizer;
use crate::sync::lock;
use crate::time::Monotonic;

/// History that is full drops one part in this many more than it must, so that sweeps are rare.
const SLACK_PART: usize = 16;
/// Rare addresses are evicted once rules and their frames take one part in this many of the caches' share, and all at
/// twice that. Beside a large history that would gain little, so they may also be half its size.
const RULES_PART: usize = 6;

/// Does something at most once in each period.
struct Periodic(Duration, Monotonic);

impl Periodic {
    fn new(period: Duration) -> Self {
        Self(period, Monotonic::now())
    }

    fn restart(&mut self) {
        self.1 = Monotonic::now();
    }

    fn is_due(&mut self) -> bool {
        let now = Monotonic::now();
        (now - self.1 >= self.0).then(|| self.1 = now).is_some()
    }
}

/// It runs on the symbolization thread, between batches of updates.
pub struct Governor {
    budget: Budget,
    check: Periodic,
    count_history: Periodic,
    trim: Periodic,
    balance: Periodic,
    /// History is tidied this often when memory is short, and when it is only above its usual level.
    tidy: Periodic,
    sweep: Periodic,
    /// Evicted unwind rules are computed again, which takes CPU time.
    evict_rules: Periodic,
    measure_kernel: Periodic,
    release_program: Periodic,
    resymbolize: Periodic,
    /// The symbolizer's count of frames to retry, when frames were last symbolized again.
    frames_to_retry: u64,
    warn: Option<Periodic>,
    history: Hold,
    live: Hold,
    /// How much history may hold, without its frames.
    history_cap: usize,
    /// The most that long-lived memory has been since it passed the level at which history is full.
    high_water: usize,
    /// Private memory after the last trim.
    trimmed: usize,
    /// The most that symbols have lately taken of their usual share.
    symbols_peak: usize,
}

/// Memory without what is soon freed anyway: queues, replies, live requests, merges, and symbols beyond their usual share.
fn retained_bytes(budget: &Budget, usage: &Usage, plan: &Plan) -> usize {
    let excess_symbols = budget.symbol_bytes().saturating_sub(plan.symbols_share);
    let transient = budget.held(Part::Queue)
        + budget.held(Part::Replies)
        + budget.held(Part::Live)
        + budget.held(Part::Recordings)
        + budget.held(Part::Merging);
    usage.total().saturating_sub(excess_symbols + transient)
}

/// How far `usage` is above the level at which all caches are evicted.
fn excess_over_watermark(budget: &Budget, usage: &Usage, plan: &Plan) -> usize {
    let over_ceiling =
        (usage.total() + usage.pending_growth).saturating_sub(plan.ceiling + budget.held(Part::Queue));
    (retained_bytes(budget, usage, plan) + usage.pending_growth)
        .saturating_sub(plan.high_watermark)
        .max(over_ceiling)
}

impl Governor {
    pub fn new(budget: &Budget) -> Self {
        let seconds = |count| Periodic::new(Duration::from_secs(count));
        Self {
            budget: budget.clone(),
            check: Periodic::new(Duration::from_millis(50)),
            count_history: seconds(1),
            trim: seconds(2),
            balance: seconds(1),
            tidy: seconds(1),
            sweep: seconds(9),
            evict_rules: seconds(10),
            measure_kernel: seconds(300),
            release_program: Periodic(Duration::from_secs(30), Monotonic(0)),
            resymbolize: seconds(60),
            frames_to_retry: 0,
            warn: None,
            history: budget.hold(Part::History, 0),
            live: budget.hold(Part::Live, 0),
            history_cap: budget.plan().history / 2,
            high_water: 0,
            trimmed: 0,
            symbols_peak: 0,
        }
    }

    pub fn govern(&mut self, symbolizer: &mut Symbolizer, history: &Mutex<History>) {
        let plan = self.budget.plan();
        if self.budget.take_room_request() {
            symbolizer.shrink_to(plan.symbols_share);
            self.release_free_memory();
        }
        if !plan.is_bounded() || self.budget.burst_end() == Monotonic::NEVER || !self.check.is_due() {
            return;
        }
        if self.measure_kernel.is_due() {
            self.budget.measure_kernel();
            self.symbols_peak = self.symbols_peak / 4 * 3;
        }
        self.symbols_peak = self.symbols_peak.max(self.budget.symbol_bytes().min(plan.symbols_share));
        let usage = self.budget.usage();
        self.count(&usage, &plan, &mut lock(history));
        if excess_over_watermark(&self.budget, &usage, &plan) > 0 {
            self.evict_all(&plan, symbolizer, history);
            return;
        }
        self.budget.set_exhausted(false);
        // A frame is symbolized only when it is first seen, so the unwinder has to forget it for a second attempt.
        if symbolizer.frames_to_retry() > self.frames_to_retry && self.resymbolize.is_due() {
            self.frames_to_retry = symbolizer.frames_to_retry();
            self.budget.request_eviction(EvictionLevel::Rules);
        }
        if self.balance.is_due() {
            self.balance(usage, &plan, history);
        }
        if self.trim.is_due() {
            // The pages that were read for one batch's names are seldom those of the next.
            if usage.private > self.trimmed + MIB {
                self.release_free_memory();
            } else {
                self.budget.release_pages();
            }
        }
    }

    /// Takes note of what history holds, and gives live requests half of what is free.
    fn count(&mut self, usage: &Usage, plan: &Plan, history: &mut History) {
        if self.count_history.is_due() {
            self.history.set(history.bytes());
        }
        self.budget.set_living_threads(history.living_threads());
        history.is_full = false;
        self.live.set(history.live_bytes());
        let free = plan.ceiling.saturating_sub(self.long_lived(usage, plan));
        history.allow_live((free / 2).max(plan.buffer / 2));
    }

    /// Retained memory, with the growth that may come at any moment. Debug information that was dropped is soon needed again, so
    /// nothing else gets its room.
    fn long_lived(&self, usage: &Usage, plan: &Plan) -> usize {
        retained_bytes(&self.budget, usage, plan)
            + usage.pending_growth
            + self.symbols_peak.saturating_sub(self.budget.symbol_bytes())
    }

    /// Returns to the kernel what nothing uses, and measures what is left.
    fn release_free_memory(&mut self) -> Usage {
        self.budget.release_pages();
        self.trim.restart();
        if self.release_program.is_due() {
            self.budget.release_program_pages();
        }
        trim_heap();
        let usage = self.budget.usage();
        self.trimmed = usage.private;
        usage
    }

    /// Keeps caches near their usual size, and history within what is left.
    fn balance(&mut self, mut usage: Usage, plan: &Plan, history: &Mutex<History>) {
        let (own, cached) = {
            let history = lock(history);
            (history.bytes() - history.cached_frame_bytes(), history.cached_frame_bytes())
        };
        let is_over = |governor: &Self, usage: &Usage| {
            let total = governor.long_lived(usage, plan);
            total > plan.full || total.saturating_sub(own + usage.pending_growth) > plan.low_watermark
        };
        if is_over(self, &usage) {
            usage = self.release_free_memory();
        }
        // A frame stays for as long as a cache has its id.
        let (rules, usual) =
            (cached + self.budget.held(Part::Unwinding), (own / 2).max(plan.caches / RULES_PART));
        if is_over(self, &usage) {
            if self.sweep.is_due() {
                lock(history).tidy();
            }
            let level = if rules > 2 * usual || is_after_extra_sampling(&self.budget, &lock(history)) {
                EvictionLevel::Rules
            } else {
                EvictionLevel::RareLeaves
            };
            let is_due = (rules > usual || level == EvictionLevel::Rules) && self.evict_rules.is_due();
            self.budget.request_eviction(if is_due { level } else { EvictionLevel::IdleRules });
        }
        self.bound_history(self.long_lived(&usage, plan), plan, &mut lock(history));
    }

    /// Lets history grow by what is free, and shrinks it by what `total` has grown beyond the plan.
    ///
    /// Much of what history frees stays in the heap until history takes it again. So a total that stays high
    /// is no reason to go on cutting.
    fn bound_history(&mut self, total: usize, plan: &Plan, history: &mut History) {
        let held = history.bytes_without_frames();
        if is_after_extra_sampling(&self.budget, history) {
            // What has grown since the request began may be its doing.
        } else if total <= plan.full {
            (self.history_cap, self.high_water) = (held + (plan.full - total), plan.full);
        } else if total > self.high_water {
            let growth = total - self.high_water.max(plan.full);
            self.high_water = total;
            self.history_cap = self.history_cap.min(held + held / SLACK_PART).saturating_sub(growth);
        }
        history.allow(self.history_cap);
    }

    fn evict_all(&mut self, plan: &Plan, symbolizer: &mut Symbolizer, history: &Mutex<History>) {
        symbolizer.shrink_to(plan.symbols_share / 2);
        let usage = self.release_free_memory();
        let excess = excess_over_watermark(&self.budget, &usage, plan);
        self.budget.set_exhausted(self.budget.is_exhausted() && excess > 0);
        if excess == 0 {
            return;
        }
        if self.balance.is_due() {
            self.budget.request_eviction(EvictionLevel::Mappings);
        }
        lock(history).allow_live(plan.buffer / 2);
        if self.tidy.is_due() {
            lock(history).tidy();
        }
        symbolizer.shrink_to(0);
        let usage = self.release_free_memory();
        let over_ceiling =
            |usage: &Usage| (usage.total() + usage.pending_growth).saturating_sub(plan.ceiling);
        // An answer takes only what was granted, and is soon gone.
        let excess = (retained_bytes(&self.budget, &usage, plan) + usage.pending_growth)
            .saturating_sub(plan.high_watermark);
        if excess > 0 && !is_after_extra_sampling(&self.budget, &lock(history)) {
            self.bound_history(self.long_lived(&usage, plan), plan, &mut lock(history));
        }
        // What is left is living processes and threads. New ones are turned away before history is cut further.
        let usage = self.release_free_memory();
        let transient =
            self.budget.held(Part::Replies) + self.budget.held(Part::Merging) + self.budget.reserved();
        let is_exhausted =
            (usage.total() + usage.pending_growth).saturating_sub(transient) > plan.ceiling - plan.buffer;
        self.budget.set_exhausted(is_exhausted);
        let excess = over_ceiling(&usage).saturating_sub(transient + plan.buffer);
        if excess > 0 {
            lock(history).give_up(excess);
            let is_full = over_ceiling(&self.release_free_memory()) > transient + plan.buffer;
            lock(history).is_full = is_full;
        }
        if is_exhausted && self.warn.as_mut().is_none_or(Periodic::is_due) {
            self.warn = Some(Periodic::new(Duration::from_mins(10)));
            tracing::warn!(
                "memory is used up, so the samples of new threads are being lost: raise --memory, or narrow the scope"
            );
        }
    }
}

/// Whether memory may still hold what a request has brought in: by its samples, or by loading programs.
fn is_after_extra_sampling(budget: &Budget, history: &History) -> bool {
    let burst = budget.burst_end();
    history.is_after_extra_sampling()
        || (burst != Monotonic(0) && Monotonic::now() - burst < AFTER_EXTRA_SAMPLING)
}
