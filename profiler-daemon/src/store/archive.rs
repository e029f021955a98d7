//! The list of all segments, which the recorder, the writer, the compactor and queries share.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hashbrown::{HashMap, HashSet};

use super::folder::{self, Access, Contents, Folder, OpenError, Unreadable};
use super::log::{self, Log, Run};
use super::namesakes::{KnownNamesakes, NamesakeFinder};
use super::segment::Segment;
use super::sizes::Sizes;
use super::snapshot::Snapshot;
use crate::budget::{Budget, Shed};
use crate::model::{HistoryLimit, Pid};
use crate::sync::lock;
use crate::time::Monotonic;
use crate::trace::Thread;

/// Queries wait this long after the start for the folder to be listed.
const LOAD_PATIENCE: Duration = Duration::from_secs(3);
/// A write that takes longer counts as trouble.
const SLOW_WRITE: Duration = Duration::from_secs(10);
/// Segments in memory stay within one part in this many of their limit, on either side.
pub(super) const MEMORY_SLACK_PART: u64 = 16;
const LONGEST_LOG: Duration = Duration::from_mins(10);

/// How much history is kept, and where.
#[derive(Clone, Debug)]
pub struct Limits {
    /// How far back it reaches.
    pub age: Duration,
    /// The memory that it may take.
    pub bytes: usize,
    /// Its folder, if it has one.
    pub folder: Option<PathBuf>,
    /// What that may take.
    pub disk: u64,
    /// How much of that is for other files than history's.
    pub set_aside: u64,
    /// Whether `age` is only a default. A folder that was kept with more then stays so.
    pub is_age_default: bool,
    /// The same for `disk`.
    pub is_disk_default: bool,
}

impl Limits {
    /// Those of a history without a folder.
    pub fn in_memory(age: Duration, bytes: usize) -> Self {
        Self {
            age,
            bytes,
            folder: None,
            disk: 0,
            set_aside: 0,
            is_age_default: false,
            is_disk_default: false,
        }
    }

    /// What history may take of a folder that may take `disk`.
    pub(super) fn own_part(&self, disk: u64) -> u64 {
        disk - self.set_aside.min(disk / 2)
    }
}

/// All segments. Clones share them.
#[derive(Clone)]
pub struct Archive(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub limits: Limits,
    pub budget: Budget,
    state: Mutex<State>,
    /// Notified when there may be something to write or compact, and when that is done.
    changed: Condvar,
    made: Monotonic,
    reads: Arc<Mutex<Vec<Monotonic>>>,
}

/// How far the opening of the folder has got.
#[derive(Clone, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Loading {
    #[default]
    Pending,
    /// It is listed, or could not be.
    Listed,
    /// Its namesakes are known too.
    Done,
    Refused(String),
}

#[derive(Default)]
pub(super) struct State {
    /// Oldest first.
    pub segments: Vec<Arc<Segment>>,
    pub unreadable: Vec<Unreadable>,
    /// The id of the log that still grows.
    pub open_log: Option<u64>,
    /// The boot that is being recorded, and when that began.
    pub run: Option<(String, Monotonic)>,
    pub folder: Option<Arc<Folder>>,
    pub loading: Loading,
    pub namesakes: KnownNamesakes,
    /// The threads that lived when the last daemon stopped, with their creations, and that daemon's boot.
    pub inherited: Option<(String, Vec<(Pid, Thread)>)>,
    /// The limits in force, which the folder may have raised.
    pub age: Duration,
    pub disk: u64,
    /// What the segments in memory may take.
    pub memory_limit: u64,
    /// If they take more, the least that they have since taken. They get time to lose detail, but no room to grow.
    over_with: Option<u64>,
    /// Whether all that the writer lacks is room within `disk`.
    pub is_short_of_room: bool,
    /// Why the folder is not being written, and how often that has begun.
    pub trouble: Option<String>,
    pub troubles: u64,
    pub writing_since: Option<Monotonic>,
    /// It grows with every change that the writer or the compactor has to look at.
    pub generation: u64,
    pub is_closed: bool,
    /// The limits for which time has been dropped.
    has_dropped: Vec<HistoryLimit>,
}

impl State {
    pub fn in_memory(&self) -> impl Iterator<Item = &Arc<Segment>> {
        self.segments.iter().filter(|segment| !segment.is_on_disk())
    }

    pub fn memory_bytes(&self) -> u64 {
        self.in_memory().map(|segment| segment.bytes).sum()
    }

    /// Adds `segment`, or replaces the one with its id.
    pub fn put(&mut self, segment: Segment) {
        self.segments.retain(|other| other.id() != segment.id());
        self.segments.push(Arc::new(segment));
        self.sort();
    }

    /// Takes the segments of a folder in place of any earlier ones, but for those that memory has more of.
    pub fn load(&mut self, folder: Folder, Contents { segments, mut unreadable }: Contents) -> Arc<Folder> {
        self.segments.retain(|segment| !segment.is_on_disk());
        let held: HashSet<u64> = self.ids_in_memory().collect();
        self.segments.extend(segments.into_iter().filter(|it| !held.contains(&it.id())).map(Arc::new));
        unreadable.retain(|file| !held.contains(&file.id));
        self.unreadable = unreadable;
        self.sort();
        Arc::clone(self.folder.insert(Arc::new(folder)))
    }

    /// The ids of the segments in memory, and of those that they replace. Files of these may be all that a crash leaves.
    pub fn ids_in_memory(&self) -> impl Iterator<Item = u64> {
        self.in_memory().flat_map(|segment| segment.ids())
    }

    fn sort(&mut self) {
        let mut boots: HashMap<String, u64> =
            self.run.iter().map(|(boot, _)| (boot.clone(), u64::MAX)).collect();
        for header in self.segments.iter().map(|segment| &segment.header) {
            let rank = boots.entry_ref(&header.boot).or_default();
            *rank = header.sequence.max(*rank);
        }
        let key = |it: &Arc<Segment>| (boots[&it.header.boot], it.span.start, it.span.end);
        self.segments.sort_by(|one, other| {
            let ((rank, start, end), (other_rank, other_start, other_end)) = (key(one), key(other));
            (rank, &one.header.boot, start, end).cmp(&(
                other_rank,
                &other.header.boot,
                other_start,
                other_end,
            ))
        });
    }

    /// Logs that time is dropped for `limit`, the first time that it is.
    pub fn note_drop(&mut self, limit: HistoryLimit) {
        if !self.has_dropped.contains(&limit) {
            self.has_dropped.push(limit);
            let (flag, reach) = (limit.flag(), Snapshot::new(&self.segments, &[], self.age).span);
            tracing::warn!(
                "history has used up its part of --{flag}, and from now on drops its oldest time: it reaches back {} \
                 seconds; raise --{flag} to keep more",
                (reach.end - reach.start).as_secs()
            );
        }
    }

    /// Notes that `folder` is not being written, or with no `reason`, that it is again.
    pub fn set_trouble(&mut self, folder: &Path, reason: Option<String>) {
        match (&self.trouble, &reason) {
            (None, Some(reason)) => {
                self.troubles += 1;
                tracing::warn!(
                    "cannot keep history in {}: {reason}; it goes on in memory, and is written once that is mended",
                    folder.display()
                );
            }
            (Some(_), None) => tracing::info!("history is written to {} again", folder.display()),
            _ => {}
        }
        self.trouble = reason;
    }
}

impl Archive {
    /// An empty one. A [`Keeper`](super::Keeper) opens its folder.
    pub fn new(limits: Limits, budget: &Budget) -> Self {
        let loading = if limits.folder.is_some() { Loading::Pending } else { Loading::Done };
        let state = State {
            loading,
            age: limits.age,
            disk: limits.disk,
            memory_limit: most_in_memory(&limits),
            ..State::default()
        };
        let (budget, changed, reads) = (budget.clone(), Condvar::new(), Arc::default());
        Self(Arc::new(Shared { limits, budget, state: state.into(), changed, made: Monotonic::now(), reads }))
    }

    /// What the folder at `path` has now, up to an `age`. Nothing in it is ever changed.
    pub fn read_only(path: &Path, access: Access, age: Duration, budget: &Budget) -> Result<Self, OpenError> {
        let (folder, contents) = Folder::open(path, access)?;
        let archive =
            Self::new(Limits { folder: Some(path.to_owned()), ..Limits::in_memory(age, 0) }, budget);
        archive.state().load(folder, contents);
        if access == Access::Read {
            archive.find_namesakes();
        }
        archive.state().loading = Loading::Done;
        Ok(archive)
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0.state)
    }

    /// Lets `change` work on the state, and has the writer and the compactor look at it.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state();
        state.generation += 1;
        let result = change(&mut state);
        self.0.changed.notify_all();
        result
    }

    /// Waits until the state `is_ready`, or for `timeout`.
    pub(super) fn wait(&self, timeout: Duration, is_ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waited = self.0.changed.wait_timeout_while(self.state(), timeout, |state| !is_ready(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    /// Whether [`Archive::check_folder`] would still be waiting.
    pub(super) fn is_young(&self) -> bool {
        Monotonic::now() - self.0.made < LOAD_PATIENCE
    }

    fn wait_for_loading(&self, least: &Loading) -> MutexGuard<'_, State> {
        self.wait(self.0.made + LOAD_PATIENCE - Monotonic::now(), |state| state.loading >= *least)
    }

    /// Waits a moment for the folder to be opened, and fails with a sentence if it is not ours to use.
    pub fn check_folder(&self) -> Result<(), String> {
        if let Loading::Refused(sentence) = &self.wait_for_loading(&Loading::Listed).loading {
            return Err(sentence.clone());
        }
        Ok(())
    }

    /// Waits, in the first moments, until a query would find all that the folder has.
    pub fn wait_until_loaded(&self) {
        drop(self.wait_for_loading(&Loading::Done));
    }

    /// How much history it was told to keep.
    pub fn limits(&self) -> &Limits {
        &self.0.limits
    }

    pub(super) fn sizes(&self) -> Sizes {
        Sizes::new(&self.0.limits, &self.0.budget.plan())
    }

    /// What it has now, with the open log as `preview` has it.
    pub fn snapshot(&self, preview: Option<Segment>) -> Snapshot {
        let state = self.state();
        let others =
            state.segments.iter().filter(|it| preview.as_ref().is_none_or(|open| open.id() != it.id()));
        let mut segments: Vec<_> = others.cloned().collect();
        segments.extend(preview.map(Arc::new));
        let snapshot = Snapshot::new(&segments, &state.unreadable, state.age);
        Snapshot { namesakes: state.namesakes.clone(), reads: Arc::clone(&self.0.reads), ..snapshot }
    }

    /// The functions that have a namesake.
    pub fn namesakes(&self) -> KnownNamesakes {
        self.state().namesakes.clone()
    }

    /// Finds the namesakes in all segments.
    pub(super) fn find_namesakes(&self) {
        let segments = self.state().segments.clone();
        for segment in segments.iter().rev() {
            let found = segment.dictionary().map(|it| NamesakeFinder::default().find(&it));
            self.state().namesakes.add(found.unwrap_or_default(), segment.header.sequence);
        }
    }
}

/// Recording.
impl Archive {
    /// A log of `run` that begins at `from`.
    pub fn begin_log(&self, run: &Run, from: Monotonic) -> Log {
        let log = Log::new(log::header(run, from), self.clone());
        self.change(|state| {
            (state.open_log, state.run) = (Some(log.segment().id()), Some((run.boot.clone(), run.start)));
            state.sort();
        });
        log
    }

    /// Takes a log that has grown.
    pub(super) fn publish(&self, segment: Segment) {
        self.change(|state| {
            state.put(segment);
            let is_slow = state.writing_since.is_some_and(|since| Monotonic::now() - since > SLOW_WRITE);
            if let Some(folder) = self.0.limits.folder.as_ref().filter(|_| is_slow) {
                state.set_trouble(folder, Some("the disk does not answer".into()));
            }
            // The compactor keeps to the limit itself, unless it has fallen behind.
            let (bytes, limit) = (state.memory_bytes(), state.memory_limit);
            state.over_with = (bytes > limit).then(|| state.over_with.map_or(bytes, |it| it.min(bytes)));
            let most = state.over_with.map_or(limit, |it| it + limit / MEMORY_SLACK_PART);
            self.drop_oldest(state, bytes.saturating_sub(most));
        });
    }

    /// Whether `log` should end, and whether at least its block should.
    pub fn is_full(&self, log: &Log) -> (bool, bool) {
        let (limits, sizes, segment, state) = (&self.0.limits, self.sizes(), log.segment(), self.state());
        let most = most_in_memory(limits) / 8;
        let most = if limits.folder.is_some() {
            most.min(folder::reserve(limits.own_part(state.disk)) / 2)
        } else {
            most
        };
        let is_old = segment.span.end - segment.span.start >= LONGEST_LOG.min(state.age / 8);
        let is_large = segment.bytes >= most || log.dictionary.bytes() >= sizes.log_dictionary;
        (is_old || is_large, log.block_rows() + 2 * self.record_rows() as u64 > sizes.block_rows)
    }

    /// A log gains a record once it has so many rows for it.
    pub fn record_rows(&self) -> usize {
        self.sizes().block_rows as usize / 8
    }

    /// The threads that lived when the last daemon of `boot` stopped, once they are known.
    pub fn take_inherited(&self, boot: &str) -> Option<Vec<(Pid, Thread)>> {
        self.state().inherited.take().filter(|(its_boot, _)| its_boot == boot).map(|(_, threads)| threads)
    }

    /// Ends the open log, and waits up to `timeout` for everything to be on disk.
    pub fn close(&self, timeout: Duration) -> io::Result<()> {
        self.change(|state| (state.open_log, state.is_closed) = (None, true));
        let is_written = |state: &State| self.0.limits.folder.is_none() || state.in_memory().next().is_none();
        let state = self.wait(timeout, is_written);
        let reason = || state.trouble.clone().unwrap_or_else(|| "the disk does not answer".into());
        if is_written(&state) { Ok(()) } else { Err(io::Error::other(reason())) }
    }
}

/// Memory.
impl Archive {
    /// What the segments in memory take.
    pub fn memory_bytes(&self) -> usize {
        self.state().memory_bytes() as usize
    }

    /// Lets the segments in memory take `bytes`. Beyond that they lose detail, and then time.
    pub fn allow_memory(&self, bytes: usize) {
        let most = most_in_memory(&self.0.limits);
        self.state().memory_limit = (bytes as u64).clamp(most / 3, most);
    }

    /// Frees `bytes` at once, by dropping the oldest segments in memory.
    pub fn give_up(&self, bytes: usize) {
        self.drop_oldest(&mut self.state(), bytes as u64);
    }

    fn drop_oldest(&self, state: &mut State, mut bytes: u64) {
        let (open_log, count) = (state.open_log, state.segments.len());
        state.segments.retain(|segment| {
            let is_kept = bytes == 0 || segment.is_on_disk() || Some(segment.id()) == open_log;
            if !is_kept {
                self.0.budget.shed(Shed::History);
                bytes = bytes.saturating_sub(segment.bytes);
            }
            is_kept
        });
        if state.segments.len() < count {
            state.note_drop(HistoryLimit::Memory);
        }
    }
}

/// The rest of history's memory is for frames, processes, threads and the open log's dictionary.
pub(super) fn most_in_memory(limits: &Limits) -> u64 {
    (limits.bytes as u64 / 8 * 5).min(1 << 40)
}
