//! Runs capture and unwinding on one thread and symbolization on another, and answers queries.

mod governor;
mod metrics;
mod overload;
mod pulse;
mod range_resolver;
mod recording;
mod stages;

use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use prometheus_client::registry::Registry;

use self::metrics::Metrics;
use self::range_resolver::RangeResolver;
pub use self::range_resolver::range_error;
use self::recording::LiveRecording;
pub use self::stages::absorb;
use self::stages::{Flush, Stages};
use crate::budget::{Budget, Shed};
use crate::capture::{Capture, Clocks, OffCpuTracer, Scope, Waker};
use crate::history::{History, Limits};
use crate::hooks::Hooks;
use crate::labels;
use crate::model::{
    Filter, Grouping, Listing, Pid, ProcessSummary, Profile, Query, QueryError, Recording, Series, Source,
    ThreadSummary, When,
};
use crate::sync::lock;
use crate::target::proc;
use crate::time::{Monotonic, WallClock};
use crate::trace::SpareIds;

/// A query that waits for the latest samples looks this often whether they still come.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// It waits at most this many times the engine's patience, even if they do.
const MOST_PATIENCES: u32 = 6;

/// What to sample, and how.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Whom to sample.
    pub scope: Scope,
    /// The rate of history, in hertz.
    pub frequency: u32,
    /// The highest rate that a live request may ask for.
    pub max_frequency: u32,
    /// Whether processes with a libjvm.so get the thread hooks.
    pub hooks: bool,
    /// How processes are labelled, and which are left out.
    pub labels: labels::Settings,
    /// How much history is kept.
    pub limits: Limits,
    /// What all its memory counts against.
    pub budget: Budget,
    /// When nothing has reached history for this long, sampling counts as stalled.
    pub patience: Duration,
}

/// The nanoseconds between two samples at `frequency` hertz.
pub fn period_of(frequency: u32) -> u64 {
    1_000_000_000 / u64::from(frequency.max(1))
}

/// A running profiler. Sampling stops once it and its recordings are dropped.
pub struct Engine(Arc<Inner>);

struct Inner {
    settings: Settings,
    history: Arc<Mutex<History>>,
    clocks: Arc<Mutex<Clocks>>,
    off_cpu: Arc<OffCpuTracer>,
    /// Held while the off-CPU programs are loaded.
    timing_turn: Mutex<()>,
    metrics: Metrics,
    flushes: mpsc::Sender<Flush>,
    waker: Waker,
    threads: [JoinHandle<()>; 2],
}

impl Engine {
    /// Starts to sample. Whatever the scope does from now on is seen.
    pub fn start(settings: Settings) -> Result<Self> {
        let period = period_of(settings.frequency);
        let Capture { drain, clocks, hints, probes, off_cpu, members } =
            Capture::start(&settings.scope, period, settings.hooks)?;
        let budget = &settings.budget;
        budget.measure_kernel();
        budget.release_program_pages();
        let hooks = probes.map(|probes| Hooks::start(probes, budget.clone())).transpose()?;
        let spare = SpareIds::default();
        let history = Arc::new(Mutex::new(History::new(
            Monotonic::now(),
            period,
            settings.limits,
            spare.clone(),
            budget,
        )));
        let (metrics, waker) = (Metrics::default(), drain.waker());
        let (flushes, requests) = mpsc::channel();
        let stages = Stages {
            scope: settings.scope.clone(),
            members,
            hints,
            hooks,
            off_cpu: Arc::clone(&off_cpu),
            labels: settings.labels.clone(),
            spare,
            metrics: metrics.clone(),
            budget: budget.clone(),
        };
        let threads = stages.spawn(drain, requests, Arc::clone(&history))?;
        Ok(Self(Arc::new(Inner {
            settings,
            history,
            clocks,
            off_cpu,
            timing_turn: Mutex::default(),
            metrics,
            flushes,
            waker,
            threads,
        })))
    }

    /// The time up to which history is complete. It advances, on an idle host too, only while every stage runs.
    pub fn reached(&self) -> Monotonic {
        lock(&self.0.history).reached()
    }

    /// Whether a stage has ended, so that sampling will never resume.
    pub fn has_failed(&self) -> bool {
        self.0.threads.iter().any(JoinHandle::is_finished)
    }
}

impl Inner {
    /// History, at a moment when no large answer is being built.
    fn history_in_turn(&self) -> MutexGuard<'_, History> {
        self.settings.budget.replies().in_turn(|| lock(&self.history))
    }

    /// Waits until history has all that a query about `when` needs. A stall spares what came before it.
    fn prepare(
        &self,
        filter: &Filter,
        resolver: Option<&mut RangeResolver>,
        when: When,
    ) -> Result<(), QueryError> {
        let needs_files = resolver.is_some();
        self.flush_for(filter, resolver, Monotonic::now()).or_else(|error| {
            let until = when.bounds().and_then(|(_, until)| until).filter(|_| !needs_files);
            let is_past = |until| WallClock::now().to_monotonic(until) <= lock(&self.history).reached();
            if until.is_some_and(is_past) { Ok(()) } else { Err(error) }
        })
    }

    /// Waits until history has all that happened up to `time` to the processes of `filter`. The files of a
    /// range of code are then found and read.
    fn flush_for(
        &self,
        filter: &Filter,
        resolver: Option<&mut RangeResolver>,
        time: Monotonic,
    ) -> Result<(), QueryError> {
        let (done, wait) = mpsc::channel();
        let search = resolver.as_ref().map(|it| Arc::clone(&it.search));
        let sent = self.flushes.send(Flush { filter: filter.clone(), search, time, done });
        self.waker.wake();
        let stopped =
            || QueryError::Unavailable("sampling has stopped: see the daemon's log, and restart it".into());
        sent.map_err(|_| stopped())?;
        let (began, patience) = (Monotonic::now(), self.settings.patience);
        while let Err(error) = wait.recv_timeout(LOOK_EVERY) {
            if error == mpsc::RecvTimeoutError::Disconnected {
                return Err(stopped());
            }
            if self.metrics.pulse.silence() > patience || Monotonic::now() - began > patience * MOST_PATIENCES
            {
                return Err(QueryError::Unavailable(
                    "sampling has stalled, so the latest samples are missing: try again, or ask for an earlier time"
                        .into(),
                ));
            }
        }
        resolver.into_iter().for_each(RangeResolver::read_files);
        Ok(())
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // The first stage ends when it finds its requests closed, and the others follow.
        self.flushes = mpsc::channel().0;
        self.waker.wake();
    }
}

fn thread_pid(filter: &Filter) -> Option<Pid> {
    filter.tid.and_then(proc::process_of)
}

fn validate_range(resolver: Option<&RangeResolver>, profile: Profile) -> Result<Profile, QueryError> {
    match resolver {
        Some(resolver) => resolver.validate(profile),
        None => Ok(profile),
    }
}

/// `listing`, if there is memory to write it out, which takes `bytes` for each row.
fn with_room<T>(
    budget: &Budget,
    listing: Listing<T>,
    bytes: impl Fn(&T) -> usize,
) -> Result<Listing<T>, QueryError> {
    let needed = listing.rows.iter().map(bytes).sum();
    if budget.replies().wait_for(needed) >= needed && budget.replies().grant(needed) {
        return Ok(listing);
    }
    budget.shed(Shed::Reply);
    Err(QueryError::no_memory())
}

impl Source for Engine {
    fn profile(&self, query: &Query, when: When) -> Result<Profile, QueryError> {
        let mut resolver = RangeResolver::of(query);
        self.0.prepare(&query.filter, resolver.as_mut(), when)?;
        let narrowed = Query { range: resolver.as_ref().map(|it| it.range.clone()), ..query.clone() };
        let profile = self.0.history_in_turn().view().profile(&narrowed, when, thread_pid(&query.filter))?;
        validate_range(resolver.as_ref(), query.filter.validate(profile)?)
    }

    fn record(&self, query: &Query, frequency: Option<u32>) -> Result<Box<dyn Recording>, QueryError> {
        Ok(Box::new(LiveRecording::start(Arc::clone(&self.0), query, frequency)?))
    }

    fn processes(&self, filter: &Filter, when: When) -> Result<Listing<ProcessSummary>, QueryError> {
        self.0.prepare(filter, None, when)?;
        let listing = self.0.history_in_turn().view().processes(filter, when, thread_pid(filter))?;
        with_room(&self.0.settings.budget, filter.validate(listing)?, |process| {
            600 + 150 * process.labels.iter().count()
        })
    }

    fn threads(&self, filter: &Filter, when: When) -> Result<Listing<ThreadSummary>, QueryError> {
        self.0.prepare(filter, None, when)?;
        let listing = self.0.history_in_turn().view().threads(filter, when, thread_pid(filter))?;
        with_room(&self.0.settings.budget, filter.validate(listing)?, |thread| {
            let frames = thread.creator.iter().flat_map(|creator| creator.stack.iter());
            800 + frames.flat_map(|frame| &*frame.functions).map(|it| 48 + 3 * it.name.len()).sum::<usize>()
        })
    }

    fn series(
        &self,
        filter: &Filter,
        when: When,
        grouping: &Grouping,
    ) -> Result<Listing<Series>, QueryError> {
        self.0.prepare(filter, None, when)?;
        let history = self.0.history_in_turn();
        let listing = history.view().series(filter, when, grouping, thread_pid(filter))?;
        drop(history);
        with_room(&self.0.settings.budget, filter.validate(listing)?, |series| {
            1000 + 150 * series.points.len()
        })
    }

    fn is_sampling(&self) -> bool {
        !self.has_failed() && self.0.metrics.pulse.silence() <= self.0.settings.patience
    }

    fn register_metrics(&self, registry: &mut Registry) {
        self.0.metrics.register(registry, &self.0.settings.budget);
    }
}
