//! The symbol cache: which files' symbols and debug information stay in memory.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::dwarf::{Fault, Isolation, Supervisor};
use super::file::FileSymbols;
use super::retry::Retry;
use crate::budget::{Budget, Reservation, trim_heap};
use crate::elf::{Fingerprint, Image};
use crate::model::{Binary, printable};
use crate::time::Monotonic;

/// A file is idle once it has not been needed for this many times as long as it takes to load. So loading
/// it again and again costs that small a part of a core.
const IDLE_FACTOR: u32 = 1000;
/// The same when another file needs its room.
const PRESSURE_FACTOR: u32 = 20;
const LEAST_IDLE: Duration = Duration::from_secs(1);
const MEASURE_EVERY: Duration = Duration::from_millis(100);
/// A file that is closed between its uses keeps what was loaded of it for so long.
const KEEP_CLOSED_FOR: Duration = Duration::from_mins(1);
const MAX_REPORTED: usize = 256;

fn idle_after(file: &FileSymbols) -> Duration {
    (file.reload_time() * IDLE_FACTOR).max(LEAST_IDLE)
}

fn dispensable_after(file: &FileSymbols) -> Duration {
    file.load_time * PRESSURE_FACTOR
}

/// The files that frames have been symbolized from.
pub struct SymbolCache {
    pub budget: Budget,
    pub worker: Supervisor,
    files: HashMap<Fingerprint, FileSymbols>,
    /// When the budget's headroom was measured, and that plus what symbols then held.
    measured: (Monotonic, usize),
    /// The files that the log has named for lack of memory, and for a fault of the worker.
    reported: HashSet<Arc<Binary>>,
    blamed: HashSet<Arc<Binary>>,
    /// It grows when frames find no room for their file's symbols, and when `retry` is due.
    pub frames_to_retry: u64,
    pub retry: Retry,
}

impl SymbolCache {
    pub fn new(isolation: Isolation, budget: &Budget) -> Self {
        Self {
            budget: budget.clone(),
            worker: Supervisor::new(isolation, budget),
            files: HashMap::new(),
            measured: Default::default(),
            reported: HashSet::new(),
            blamed: HashSet::new(),
            frames_to_retry: 0,
            retry: Retry::default(),
        }
    }

    /// Runs `job` on the symbols of `image`, and on the cache with all other files.
    pub fn with<T>(&mut self, image: &Arc<Image>, job: impl FnOnce(&mut FileSymbols, &mut Self) -> T) -> T {
        let fingerprint = image.fingerprint();
        let known = self.files.remove(&fingerprint);
        let mut file = known.unwrap_or_else(|| FileSymbols::new(image, self.worker.retry_at(&fingerprint)));
        let result = job(&mut file, self);
        self.files.insert(fingerprint, file);
        self.shrink_to(self.budget.plan().max_symbols);
        result
    }

    /// Reserves `needed` bytes, and evicts files that are not in use to make room.
    pub fn make_room(&mut self, needed: usize) -> Option<Reservation> {
        let plan = self.budget.plan();
        let target = plan.max_symbols.checked_sub(needed)?;
        self.unload(plan.symbols_share.saturating_sub(needed), idle_after);
        self.unload(target, dispensable_after);
        self.measured.0 = Monotonic(0);
        (self.budget.symbol_bytes() <= target).then(|| self.budget.reserve(needed))?.or_else(|| {
            self.unload(self.budget.symbol_bytes().saturating_sub(needed), dispensable_after)
                .then(trim_heap)?;
            self.budget.reserve(needed)
        })
    }

    /// How much a parser may allocate. A vector that grows may take twice that for a moment.
    pub fn allowance(&mut self) -> usize {
        let now = Monotonic::now();
        if now - self.measured.0 > MEASURE_EVERY {
            self.measured = (now, self.budget.headroom().saturating_add(self.budget.symbol_bytes()));
        }
        let plan = self.budget.plan();
        // A reply that is being built may leave no headroom, but small parses fit in the plan's margin.
        (self.measured.1.saturating_sub(self.budget.symbol_bytes()) / 2)
            .min(plan.max_symbols)
            .max(plan.buffer / 2)
    }

    /// Unloads files until `target` bytes are left. False if there was nothing to unload.
    pub fn shrink_to(&mut self, target: usize) -> bool {
        self.unload(target, |_| Duration::ZERO)
    }

    /// Unloads idle files until `target` bytes are left, and forgets those that the unwinder has closed.
    pub fn tidy(&mut self, target: usize) {
        let oldest = Monotonic::now() - KEEP_CLOSED_FOR;
        self.files.retain(|_, file| !file.is_closed() || (file.is_closed_early && file.last_used > oldest));
        if self.budget.symbol_bytes() > target {
            self.files.values_mut().for_each(FileSymbols::forget_parsed);
        }
        self.unload(target, idle_after);
        self.worker.tidy();
        self.frames_to_retry += u64::from(self.retry.take_due(Monotonic::now()));
    }

    /// Evicts debug information before symbols, and of each the least recently used first. A file stays until it
    /// has not been needed for its `wait`.
    fn unload(&mut self, target: usize, wait: fn(&FileSymbols) -> Duration) -> bool {
        let mut has_unloaded = false;
        while self.budget.symbol_bytes() > target {
            let now = Monotonic::now();
            let is_idle = |file: &&mut FileSymbols| now - file.last_used >= wait(file);
            let loaded = self.files.values_mut().filter(|file| file.bytes() != (0, 0)).filter(is_idle);
            let Some(file) = loaded.min_by_key(|file| (file.bytes().0 == 0, file.last_used)) else { break };
            file.unload(dispensable_after(file).saturating_sub(now - file.last_used));
            has_unloaded = true;
        }
        has_unloaded
    }

    pub fn has_reported(&self) -> bool {
        !self.reported.is_empty()
    }

    /// Logs what `binary` lacks for want of memory, the first time.
    pub fn report(&mut self, binary: &Arc<Binary>, lack: &str) {
        if self.reported.len() < MAX_REPORTED && self.reported.insert(Arc::clone(binary)) {
            let remedy = if self.budget.plan().is_bounded() { "; a higher --memory would help" } else { "" };
            tracing::warn!("{}: {lack}{remedy}", printable(&binary.path));
        }
    }

    /// Logs that the worker failed while it was reading `binary`, the first time.
    pub fn report_fault(&mut self, binary: &Arc<Binary>, fault: Fault) {
        if self.blamed.len() < MAX_REPORTED && self.blamed.insert(Arc::clone(binary)) {
            tracing::warn!(
                "{}: the DWARF worker {fault}, so some frames have no lines or inlined functions",
                printable(&binary.path)
            );
        }
    }
}
