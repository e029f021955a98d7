//! Chooses whose symbols and debug information stay in memory.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::dwarf::{Fault, Isolation, Supervisor};
use super::file::FileNames;
use crate::elf::{Fingerprint, Image};
use crate::memory::{self, Promise, symbol_bytes};
use crate::model::{Binary, printable};
use crate::time::Monotonic;

/// A file is idle once it has not been needed for this many times as long as it takes to load. So loading
/// it again and again costs that small a part of a core.
const IDLE_FACTOR: u32 = 200;
/// The same when another file needs its room.
const YIELD_FACTOR: u32 = 20;
const LEAST_IDLE: Duration = Duration::from_secs(1);
const MEASURE_EVERY: Duration = Duration::from_millis(100);
/// A file that is closed between its uses keeps what was loaded of it for so long.
const WAIT_FOR: Duration = Duration::from_mins(1);
const MAX_REPORTED: usize = 256;

/// The files that frames have been named from.
pub struct Shelf {
    pub worker: Supervisor,
    files: HashMap<Fingerprint, FileNames>,
    /// When the budget's headroom was measured, and that plus what symbols then held.
    measured: (Monotonic, usize),
    /// The files that the log has named for lack of memory, and for a fault of the worker.
    reported: HashSet<Arc<Binary>>,
    blamed: HashSet<Arc<Binary>>,
    /// How many frames have found no room for their file's symbols, or have lost their lines to chance.
    pub unnamed: u64,
}

impl Shelf {
    pub fn new(isolation: Isolation) -> Self {
        Self {
            worker: Supervisor::new(isolation),
            files: HashMap::new(),
            measured: Default::default(),
            reported: HashSet::new(),
            blamed: HashSet::new(),
            unnamed: 0,
        }
    }

    /// Runs `job` on the names of `image`, with the shelf that has all others.
    pub fn with<T>(&mut self, image: &Arc<Image>, job: impl FnOnce(&mut FileNames, &mut Self) -> T) -> T {
        let fingerprint = image.fingerprint();
        let known = self.files.remove(&fingerprint);
        let mut file = known.unwrap_or_else(|| FileNames::new(image, self.worker.retry_at(&fingerprint)));
        let result = job(&mut file, self);
        self.files.insert(fingerprint, file);
        self.shrink_to(memory::plan().most_symbols);
        result
    }

    /// Leave to load `needed` bytes, for which files that are not in use make way.
    pub fn make_room(&mut self, needed: usize) -> Option<Promise> {
        let plan = memory::plan();
        let target = plan.most_symbols.checked_sub(needed)?;
        self.unload(plan.usual_symbols.saturating_sub(needed), IDLE_FACTOR, LEAST_IDLE);
        self.unload(target, YIELD_FACTOR, Duration::ZERO);
        self.measured.0 = Monotonic(0);
        (symbol_bytes() <= target).then(|| Promise::new(needed))?.or_else(|| {
            self.unload(symbol_bytes().saturating_sub(needed), YIELD_FACTOR, Duration::ZERO)
                .then(memory::trim_heap)?;
            Promise::new(needed)
        })
    }

    /// How much a parser may allocate. A vector that grows may take twice that for a moment.
    pub fn allowance(&mut self) -> usize {
        let now = Monotonic::now();
        if now - self.measured.0 > MEASURE_EVERY {
            self.measured = (now, memory::headroom().saturating_add(symbol_bytes()));
        }
        let plan = memory::plan();
        // A reply that is being built may leave no headroom, but small parses fit in the plan's margin.
        (self.measured.1.saturating_sub(symbol_bytes()) / 2).min(plan.most_symbols).max(plan.buffer / 2)
    }

    /// Unloads files until `target` bytes are left. False if there was nothing to unload.
    pub fn shrink_to(&mut self, target: usize) -> bool {
        self.unload(target, 0, Duration::ZERO)
    }

    /// Unloads idle files until `target` bytes are left, and forgets those that the unwinder has closed.
    pub fn tidy(&mut self, target: usize) {
        let oldest = Monotonic::now() - WAIT_FOR;
        self.files.retain(|_, file| !file.is_closed() || (file.is_closed_early && file.last_used > oldest));
        self.unload(target, IDLE_FACTOR, LEAST_IDLE);
        self.worker.tidy();
    }

    /// Debug information goes before symbols, and of each what was used least recently.
    fn unload(&mut self, target: usize, factor: u32, least_idle: Duration) -> bool {
        let mut has_unloaded = false;
        while symbol_bytes() > target {
            let now = Monotonic::now();
            let is_idle =
                |file: &&mut FileNames| now - file.last_used >= (file.load_time * factor).max(least_idle);
            let loaded = self.files.values_mut().filter(|file| file.bytes() != (0, 0)).filter(is_idle);
            let Some(file) = loaded.min_by_key(|file| (file.bytes().0 == 0, file.last_used)) else { break };
            file.unload((file.load_time * YIELD_FACTOR).saturating_sub(now - file.last_used));
            has_unloaded = true;
        }
        has_unloaded
    }

    /// Logs what `binary` has to do without, the first time.
    pub fn report(&mut self, binary: &Arc<Binary>, lack: &str) {
        if self.reported.len() < MAX_REPORTED && self.reported.insert(Arc::clone(binary)) {
            let remedy = if memory::plan().is_bounded() { "; a higher --memory would help" } else { "" };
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
