//! Keeps up with one process's perf map.

use std::time::Duration;

use hashbrown::HashMap;

use super::file::{MapError, MapFile};
use super::table::{MapEntry, MapTable};
use super::v8::FrameShape;
use crate::budget::{Budget, MIB};
use crate::model::Tid;
use crate::time::Monotonic;
use crate::trace::{FrameGuards, FrameId, UnusedFrames, UpdateBuffer};

/// The backoff between looks for a map that is not there.
const MIN_BACKOFF: Duration = Duration::from_millis(10);
const MAX_BACKOFF: Duration = Duration::from_secs(2);
/// The most of one map that is read in a second.
const BYTES_PER_SECOND: usize = 8 * MIB;
/// What the entries of one slice take, unless its lines are absurdly short.
const SLICE_ENTRY_BYTES: usize = 4 * MIB;
/// The entries of a process that has had no sample for this long are dropped.
const IDLE_AFTER: Duration = Duration::from_secs(300);

/// What is known of one process's map.
pub struct Follower {
    file: Option<MapFile>,
    /// When to look for the file again.
    retry_at: Monotonic,
    backoff: Duration,
    pub(super) table: MapTable,
    /// The table has every line that was written before this. None while there is a backlog.
    complete_until: Option<Monotonic>,
    /// When the present second of the read budget began.
    budget_since: Monotonic,
    /// How much has been read in that second.
    bytes_read: usize,
    last_sample: Monotonic,
    /// By address. Any new line may outdate them.
    pub(super) shapes: HashMap<u64, FrameShape>,
    pub(super) guards: FrameGuards,
    budget: Budget,
}

fn empty_table(budget: &Budget) -> MapTable {
    MapTable::new((budget.plan().symbols_share / 4 * 3).min(256 * MIB), budget)
}

impl Follower {
    /// A follower that has not looked for its map yet.
    pub fn new(guards: &FrameGuards, budget: &Budget) -> Self {
        Self {
            file: None,
            retry_at: Monotonic(0),
            backoff: MIN_BACKOFF,
            table: empty_table(budget),
            complete_until: None,
            budget_since: Monotonic(0),
            bytes_read: 0,
            last_sample: Monotonic(0),
            shapes: HashMap::new(),
            guards: guards.clone(),
            budget: budget.clone(),
        }
    }

    /// Whether it has found the map.
    pub fn has_map(&self) -> bool {
        self.file.is_some()
    }

    /// Whether the process's generated code is V8's.
    pub fn is_v8(&self) -> bool {
        self.table.is_v8
    }

    /// Gets ready for a sample at `time`. It reads at most one slice, and as a rule once for a whole batch.
    pub fn prepare(
        &mut self,
        time: Monotonic,
        thread: Option<Tid>,
        open: impl FnOnce() -> Result<MapFile, MapError>,
    ) {
        self.last_sample = time;
        if let Some((file, thread)) = self.file.as_mut().zip(thread) {
            file.reach_through(thread);
        }
        if time >= self.retry_at && self.file.as_ref().is_none_or(|file| file.is_deleted) {
            self.retry_at = Monotonic::now() + self.backoff;
            self.backoff = (self.backoff * 2).min(MAX_BACKOFF);
            if let Ok(file) = open() {
                self.file = Some(file);
                self.forget();
            }
        }
        if self.complete_until.is_none_or(|until| until < time) {
            self.read();
        }
    }

    fn read(&mut self) {
        let Some(file) = &mut self.file else { return };
        let now = Monotonic::now();
        if now - self.budget_since >= Duration::from_secs(1) {
            (self.budget_since, self.bytes_read) = (now, 0);
        }
        let has_backlog = self.complete_until.take().is_none();
        if self.bytes_read >= BYTES_PER_SECOND || self.budget.is_exhausted() {
            return;
        }
        // Reserving memory costs too much for the few lines that a map usually gains.
        let reservation = has_backlog.then(|| self.budget.reserve(SLICE_ENTRY_BYTES));
        if matches!(reservation, Some(None)) {
            return;
        }
        let Some(slice) = file.read() else { return };
        if slice.starts_over {
            self.table = empty_table(&self.budget);
        }
        if slice.starts_over || !slice.bytes.is_empty() {
            self.shapes = HashMap::new();
            self.table.feed(&slice.bytes, Monotonic::now());
        }
        self.bytes_read += slice.bytes.len();
        self.complete_until = slice.is_last.then_some(now);
    }

    /// Works off a backlog between samples, and evicts the entries of an idle process.
    pub fn tend(&mut self, now: Monotonic) {
        if now - self.last_sample > IDLE_AFTER {
            self.forget();
        } else if self.complete_until.is_none() {
            self.read();
        }
    }

    /// Releases the frames that are `unused`. Their entries stay.
    pub fn forget_unused(&mut self, unused: &UnusedFrames) {
        self.table.forget_unused(unused);
    }

    /// Drops all entries. They are read again when they are needed.
    pub fn forget(&mut self) {
        (self.table, self.shapes, self.complete_until) = (empty_table(&self.budget), HashMap::new(), None);
        self.file.iter_mut().for_each(MapFile::rewind);
    }

    /// The entry that held `address` at `time`. While there is a backlog, a line in that may have replaced
    /// any but V8's built-in functions, which stay where they are.
    pub(super) fn find(&self, address: u64, time: Monotonic) -> Option<(u64, &MapEntry)> {
        self.table
            .find(address, time)
            .filter(|(_, entry)| self.complete_until.is_some() || entry.is_v8_builtin())
    }

    /// The frame for the code that was at `address` at `time`.
    pub fn frame(&self, address: u64, time: Monotonic, updates: &mut UpdateBuffer) -> Option<FrameId> {
        Some(self.find(address, time)?.1.frame(&self.guards, updates))
    }
}
