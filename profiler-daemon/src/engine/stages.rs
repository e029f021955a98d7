//! The two threads, and the bounded queue between them.
//!
//! When symbolization falls behind, its queue fills and the unwinder waits. In the end the ring
//! fills, and the BPF program thins the samples; memory does not grow.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender, TryRecvError, TrySendError};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::sync::watch;

use super::governor::Governor;
use super::metrics::Metrics;
use super::overload::OverloadLog;
use crate::budget::{Budget, Hold, Part};
use crate::capture::{Drain, Event, HintMaps, OffCpuTracer, Scope};
use crate::elf::{DebugSources, Fetcher};
use crate::history::{History, next_record_after};
use crate::hooks::Hooks;
use crate::labels;
use crate::model::{Filter, Pid};
use crate::process::{FileSearch, Tracker, TrackerParts};
use crate::symbols::{Isolation, Symbolizer};
use crate::sync::lock;
use crate::target::MemoryPool;
use crate::time::{Monotonic, WallClock};
use crate::trace::{SpareIds, Update};

/// Updates go on to symbolization when history is due to store them, or when there are this many.
const PUBLISH_AT: usize = 3072;
/// Or before their frames could outgrow the budget's buffer, at so much each. History grows by a whole batch unasked.
const FRAME_BYTES: usize = 96;
/// This much of that buffer is for the rest of a batch, unless it would leave too few frames.
const OTHER_BYTES: usize = 1 << 20;
const FEWEST_FRAMES: usize = 4096;
/// The most batches that may wait for symbolization, which stalls while it parses a large file.
const MAX_QUEUED_BATCHES: usize = 64;
const RETRY_AFTER: Duration = Duration::from_millis(2);
const METRICS_EVERY: Duration = Duration::from_secs(1);

/// A request to be told when history is up to date.
pub struct Flush {
    /// The processes that the query is about.
    pub filter: Filter,
    /// What to look for among their files.
    pub search: Option<Arc<FileSearch>>,
    /// History has to be complete up to this time.
    pub time: Monotonic,
    pub done: Sender<()>,
}

struct UpdateBatch {
    updates: Vec<Update>,
    held: Hold,
    until: Monotonic,
    flushes: Vec<Flush>,
}

/// What the stages start with.
pub struct Stages {
    pub scope: Scope,
    pub members: Vec<Pid>,
    pub hints: HintMaps,
    pub hooks: Option<Hooks>,
    pub off_cpu: Arc<OffCpuTracer>,
    pub labels: labels::Settings,
    pub debug_sources: DebugSources,
    pub spare: SpareIds,
    pub metrics: Metrics,
    pub budget: Budget,
    /// It is dropped when the stages end.
    pub alive: watch::Sender<()>,
}

impl Stages {
    /// Starts the threads. They end when `requests` is closed.
    pub fn spawn(
        self,
        drain: Drain,
        requests: Receiver<Flush>,
        history: Arc<Mutex<History>>,
    ) -> io::Result<[JoinHandle<()>; 2]> {
        let Self {
            scope,
            members,
            hints,
            hooks,
            off_cpu,
            labels,
            debug_sources,
            spare,
            metrics,
            budget,
            alive,
        } = self;
        let (batches, batch_queue) = mpsc::sync_channel(MAX_QUEUED_BATCHES);
        let (used, used_queue) = mpsc::sync_channel(1);
        let (unwind_metrics, unwind_budget, sources) =
            (metrics.clone(), budget.clone(), debug_sources.clone());
        let named = |name: &str| thread::Builder::new().name(name.into());
        Ok([
            named("unwind").spawn(move || {
                let (hints, memories, off_cpu) = (Box::new(hints), MemoryPool::live(), Some(off_cpu));
                let tracker = Tracker::new(TrackerParts {
                    scope,
                    members,
                    spare,
                    hints,
                    memories,
                    hooks,
                    off_cpu,
                    labels,
                    budget: unwind_budget.clone(),
                    debug_sources,
                });
                unwind(drain, tracker, &requests, &batches, &used_queue, &unwind_metrics, &unwind_budget);
            })?,
            named("symbols").stack_size(Symbolizer::STACK_BYTES).spawn(move || {
                let _alive = alive;
                symbolize(&batch_queue, &used, &history, sources.fetcher(), &metrics, &budget);
            })?,
        ])
    }
}

fn unwind(
    mut drain: Drain,
    mut tracker: Tracker,
    requests: &Receiver<Flush>,
    batches: &SyncSender<UpdateBatch>,
    used: &Receiver<Vec<Update>>,
    metrics: &Metrics,
    budget: &Budget,
) {
    let mut waiting: Vec<Flush> = Vec::new();
    let mut published = Monotonic::now();
    loop {
        let record_due = next_record_after(published);
        let is_asked = if tracker.is_behind() {
            tracker.catch_up();
            false
        } else {
            let due = if waiting.is_empty() { tracker.due().min(record_due) } else { Monotonic(0) };
            drain.wait(due, tracker.patience())
        };
        loop {
            match requests.try_recv() {
                Ok(flush) => waiting.push(flush),
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => return,
            }
        }
        used.try_recv().into_iter().for_each(|used| tracker.updates().reuse(used));
        let mut drained = drain.drain();
        let until = drained.until;
        let flushes: Vec<Flush> = waiting.extract_if(.., |flush| flush.time < until).collect();
        metrics.events_lost.inc_by(drained.lost_events);
        metrics.stack_bytes.inc_by(drained.events.iter().map(Event::bytes).sum::<usize>() as u64);
        tracker.postpone(&mut drained, !flushes.is_empty() || metrics.live_requests.get() > 0);
        let counted = tracker.updates().pending().len();
        tracker.apply(drained);
        flushes.iter().for_each(|flush| tracker.refresh(&flush.filter, flush.time));
        flushes.iter().flat_map(|flush| &flush.search).for_each(|search| tracker.search(search));
        tracker.tend_off_cpu(!flushes.is_empty());
        metrics.count(&tracker.updates().pending()[counted..]);
        metrics.set_usage(tracker.usage());

        let most_frames = budget.plan().buffer.saturating_sub(OTHER_BYTES) / FRAME_BYTES;
        let is_large = tracker.updates().frames() >= most_frames.max(FEWEST_FRAMES);
        if drain.is_continuing() && flushes.is_empty() && !is_asked && !is_large {
            continue;
        }
        tracker.end_batch();
        if !flushes.is_empty()
            || is_asked
            || is_large
            || until >= record_due
            || budget.is_room_wanted()
            || tracker.updates().is_urgent(PUBLISH_AT)
        {
            published = until;
            let updates = tracker.updates().take();
            let held = budget.hold(Part::Queue, updates.iter().map(Update::bytes).sum());
            if !send(UpdateBatch { updates, held, until, flushes }, batches, &mut drain) {
                return;
            }
        }
    }
}

/// Waits for room for `batch`. False if symbolization has ended.
fn send(mut batch: UpdateBatch, batches: &SyncSender<UpdateBatch>, drain: &mut Drain) -> bool {
    let budget = batch.held.budget().clone();
    loop {
        if budget.held(Part::Queue) - batch.held.bytes() <= budget.plan().buffer {
            match batches.try_send(batch) {
                Err(TrySendError::Full(refused)) => batch = refused,
                sent => return sent.is_ok(),
            }
        }
        drain.hold_mappings();
        thread::sleep(RETRY_AFTER);
    }
}

fn symbolize(
    batches: &Receiver<UpdateBatch>,
    used: &SyncSender<Vec<Update>>,
    history: &Mutex<History>,
    fetcher: Option<&dyn Fetcher>,
    metrics: &Metrics,
    budget: &Budget,
) {
    let mut symbolizer = Symbolizer::new(Isolation::Worker, budget);
    let mut overload = OverloadLog::default();
    let mut measured = Monotonic(0);
    let mut governor = Governor::new(budget);
    for UpdateBatch { mut updates, held: _held, until, flushes } in batches {
        overload.check(until, metrics);
        absorb(&mut updates, until, &mut symbolizer, fetcher, history);
        drop(used.try_send(updates));
        metrics.pulse.beat();
        if until - measured >= METRICS_EVERY {
            measured = until;
            let history = lock(history);
            metrics.history_bytes.set(history.bytes() as i64);
            metrics.frames.set(history.frame_count() as i64);
        }
        // A client that has stopped waiting needs no answer.
        flushes.into_iter().for_each(|flush| _ = flush.done.send(()));
        governor.govern(&mut symbolizer, history);
    }
}

/// Symbolizes the new frames among `updates`, and moves it all to `history`, which is then complete up to `until`.
fn absorb(
    updates: &mut Vec<Update>,
    until: Monotonic,
    symbolizer: &mut Symbolizer,
    fetcher: Option<&dyn Fetcher>,
    history: &Mutex<History>,
) {
    // Symbolization may take seconds, so it is done before queries are locked out.
    let definitions = updates.extract_if(.., |update| matches!(update, Update::Define(..)));
    let (ids, locations): (Vec<_>, Vec<_>) = definitions
        .filter_map(
            |update| if let Update::Define(id, location) = update { Some((id, location)) } else { None },
        )
        .unzip();
    let frames = symbolizer.symbolize_all(locations);
    symbolizer.tidy();
    if let Some(fetcher) = fetcher {
        let lacking = frames.iter().filter(|it| it.lacks_dwarf).filter_map(|it| it.binary.as_ref());
        lacking.for_each(|binary| fetcher.request(&binary.build_id));
    }

    let mut history = lock(history);
    ids.into_iter().zip(frames).for_each(|(id, frame)| history.define_frame(id, frame));
    updates.drain(..).for_each(|update| history.apply(update));
    history.advance(until, WallClock::now());
}
