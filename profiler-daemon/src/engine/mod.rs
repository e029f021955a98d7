//! Runs capture and unwinding on one thread and symbolization on another, and answers queries.

mod governor;
mod metrics;
mod overload;
mod pulse;
mod queries;
mod range_resolver;
mod read_only;
mod recording;
mod stages;

use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
use prometheus_client::registry::Registry;
use tokio::sync::watch;

use self::metrics::Metrics;
use self::queries::{Asked, Queries};
use self::range_resolver::RangeResolver;
pub use self::range_resolver::range_error;
pub use self::read_only::ReadOnly;
use self::recording::LiveRecording;
use self::stages::{Flush, Stages};
use crate::budget::Budget;
use crate::capture::{Capture, Clocks, OffCpuTracer, Scope, Waker};
use crate::elf::DebugSources;
use crate::history::History;
use crate::hooks::Hooks;
use crate::labels;
use crate::model::{
    Filter, Grouping, HistoryStatus, Listing, Pid, ProcessSummary, Profile, Query, QueryError, Recording,
    Series, Source, ThreadSummary, When,
};
use crate::store::{self, Archive, Run};
use crate::sync::lock;
use crate::target::proc;
use crate::time::{Monotonic, SECOND, WallClock};
use crate::trace::{ProcessRecord, SpareIds};

/// A query that waits for the latest samples looks this often whether they still come.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// It waits at most this many times the engine's patience, even if they do.
const MOST_PATIENCES: u32 = 6;

/// At the end, the disk gets this long to take what is left.
const CLOSE_WITHIN: Duration = Duration::from_secs(5);

/// What to sample, and how.
#[derive(Clone)]
pub struct Settings {
    /// Whom to sample.
    pub scope: Scope,
    /// The rate of history, in hertz.
    pub frequency: u32,
    /// The highest rate that a live request may ask for.
    pub max_frequency: u32,
    /// The size of the ring buffer: see [`ring_bytes`](crate::capture::ring_bytes).
    pub ring_bytes: u64,
    /// Whether processes with a libjvm.so get the thread hooks.
    pub hooks: bool,
    /// How processes are labelled, and which are left out.
    pub labels: labels::Settings,
    /// Where history is kept. Without one, only live requests are answered.
    pub archive: Option<Archive>,
    /// Where debug files are, besides the mounts of processes.
    pub debug_sources: DebugSources,
    /// What all its memory counts against.
    pub budget: Budget,
    /// When nothing has reached history for this long, sampling counts as stalled.
    pub patience: Duration,
}

/// The nanoseconds between two samples at `frequency` hertz.
pub fn period_of(frequency: u32) -> u64 {
    SECOND / u64::from(frequency.max(1))
}

/// A running profiler. Sampling stops once it and its recordings are dropped.
pub struct Engine(Arc<Inner>);

struct Inner {
    settings: Settings,
    history: Arc<Mutex<History>>,
    queries: Queries,
    clocks: Arc<Mutex<Clocks>>,
    off_cpu: Arc<OffCpuTracer>,
    /// Held while the off-CPU programs are loaded.
    timing_turn: Mutex<()>,
    metrics: Metrics,
    flushes: mpsc::Sender<Flush>,
    waker: Waker,
    threads: [JoinHandle<()>; 2],
    /// It closes when they end.
    stages_alive: watch::Receiver<()>,
}

impl Engine {
    /// Starts to sample. Whatever the scope does from now on is seen.
    pub fn start(settings: Settings) -> Result<Self> {
        let period = period_of(settings.frequency);
        let Capture { drain, clocks, hints, probes, off_cpu, members, .. } =
            Capture::start(&settings.scope, period, settings.ring_bytes, settings.hooks)?;
        let budget = &settings.budget;
        budget.measure_kernel();
        budget.release_program_pages();
        let hooks = probes.map(|probes| Hooks::start(probes, budget.clone())).transpose()?;
        let spare = SpareIds::default();
        let boot = procfs::sys::kernel::random::boot_id().context("cannot read the boot id from /proc")?;
        let run = Run {
            boot: boot.trim().into(),
            scope: settings.scope.identity(),
            start: Monotonic::now(),
            period,
            clock: WallClock::now(),
        };
        let history =
            Arc::new(Mutex::new(History::new(run, settings.archive.clone(), spare.clone(), budget)));
        let queries =
            Queries::new(budget, settings.debug_sources.clone(), settings.labels.excluded_namespaces.clone());
        let (metrics, waker) = (Metrics::default(), drain.waker());
        let (flushes, requests) = mpsc::channel();
        let (alive, stages_alive) = watch::channel(());
        let stages = Stages {
            scope: settings.scope.clone(),
            members,
            hints,
            hooks,
            off_cpu: Arc::clone(&off_cpu),
            labels: settings.labels.clone(),
            debug_sources: settings.debug_sources.clone(),
            spare,
            metrics: metrics.clone(),
            budget: budget.clone(),
            alive,
        };
        let threads = stages.spawn(drain, requests, Arc::clone(&history))?;
        Ok(Self(Arc::new(Inner {
            settings,
            history,
            queries,
            clocks,
            off_cpu,
            timing_turn: Mutex::default(),
            metrics,
            flushes,
            waker,
            threads,
            stages_alive,
        })))
    }

    /// The time up to which history is complete. It advances between two calls, on an idle host too, only while every
    /// stage runs.
    pub fn reached(&self) -> Monotonic {
        self.0.waker.wake();
        lock(&self.0.history).reached()
    }

    /// The processes that are alive now, oldest first. It needs no archive.
    pub fn living_processes(&self) -> Result<Vec<ProcessRecord>, QueryError> {
        self.0.flush_for(&Filter::default(), None, Monotonic::now())?;
        Ok(lock(&self.0.history).living_processes())
    }

    /// Stores the latest samples, and from then on no more. It fails if some of history is not on disk and should be.
    pub fn close_history(&self) -> std::io::Result<()> {
        // Without the latest samples, the rest is still worth keeping.
        let _ = self.0.flush_for(&Filter::default(), None, Monotonic::now());
        lock(&self.0.history).stop_recording();
        self.0.settings.archive.as_ref().map_or(Ok(()), |archive| archive.close(CLOSE_WITHIN))
    }

    /// Whether a stage has ended, so that sampling will never resume.
    pub fn has_failed(&self) -> bool {
        self.0.stages_alive.has_changed().is_err() || self.0.threads.iter().any(JoinHandle::is_finished)
    }

    /// Waits until it [has failed](Engine::has_failed).
    pub async fn failure(&self) {
        // Nothing is ever sent.
        let _ = self.0.stages_alive.clone().changed().await;
    }
}

impl Inner {
    fn asked(&self, filter: &Filter) -> Result<Asked<'_>, QueryError> {
        let archive = self.settings.archive.as_ref().ok_or_else(no_history)?;
        Ok(Asked { archive, history: Some(&self.history), thread_pid: thread_pid(filter) })
    }

    /// Waits until history has all that a query about `when` needs. A stall spares what came before it.
    fn prepare(
        &self,
        filter: &Filter,
        resolver: Option<&mut RangeResolver>,
        when: When,
    ) -> Result<Asked<'_>, QueryError> {
        self.settings.archive.iter().for_each(Archive::wait_until_loaded);
        let needs_files = resolver.is_some();
        self.flush_for(filter, resolver, Monotonic::now()).or_else(|error| {
            let until = when.bounds().and_then(|(_, until)| until).filter(|_| !needs_files);
            let is_past = |until| WallClock::now().to_monotonic(until) <= lock(&self.history).reached();
            if until.is_some_and(is_past) { Ok(()) } else { Err(error) }
        })?;
        self.asked(filter)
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

fn no_history() -> QueryError {
    QueryError::Unavailable("the daemon is stopping, and has closed its history: ask its successor".into())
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

impl Source for Engine {
    fn profile(&self, query: &Query, when: When) -> Result<Profile, QueryError> {
        let mut resolver = RangeResolver::of(query);
        let asked = self.0.prepare(&query.filter, resolver.as_mut(), when)?;
        self.0.queries.profile(&asked, query, resolver.as_ref(), when)
    }

    fn record(&self, query: &Query, frequency: Option<u32>) -> Result<Box<dyn Recording>, QueryError> {
        Ok(Box::new(LiveRecording::start(Arc::clone(&self.0), query, frequency)?))
    }

    fn processes(&self, filter: &Filter, when: When) -> Result<Listing<ProcessSummary>, QueryError> {
        self.0.queries.processes(&self.0.prepare(filter, None, when)?, filter, when)
    }

    fn threads(&self, filter: &Filter, when: When) -> Result<Listing<ThreadSummary>, QueryError> {
        self.0.queries.threads(&self.0.prepare(filter, None, when)?, filter, when)
    }

    fn series(
        &self,
        filter: &Filter,
        when: When,
        grouping: &Grouping,
    ) -> Result<Listing<Series>, QueryError> {
        self.0.queries.series(&self.0.prepare(filter, None, when)?, filter, when, grouping)
    }

    fn history(&self) -> Result<HistoryStatus, QueryError> {
        self.0.settings.archive.iter().for_each(Archive::wait_until_loaded);
        let asked = self.0.asked(&Filter::default())?;
        Ok(asked.archive.status(&asked.snapshot()?))
    }

    fn is_ready(&self) -> bool {
        !self.has_failed() && self.0.metrics.pulse.silence() <= self.0.settings.patience
    }

    fn register_metrics(&self, registry: &mut Registry) {
        self.0.metrics.register(registry, &self.0.settings.budget);
        if let Some(archive) = &self.0.settings.archive {
            registry.register_collector(Box::new(store::Metrics(archive.clone())));
        }
    }
}
