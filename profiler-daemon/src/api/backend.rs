//! Answers valid requests from the source, within the limits.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::watch;
use tokio::time::Instant;

use super::access::GuardedSource;
use super::connections::ConnectionMetrics;
use super::error::ApiError;
use super::file_name::stem;
use super::limits::{MOST_LIVE, MOST_QUERIES, Place, Places, WORKERS, Workers};
use super::live::Live;
use super::recordings::{RecordingId, Recordings};
use super::request::{ListRequest, ProfileRequest, Samples, Span, check_type};
use crate::analysis::select;
use crate::budget::Budget;
use crate::formats::{Format, Presentation, Product};
use crate::model::{Completeness, Filter, Lifetimes, Lived, Profile, QueryError, Source, TimeRange, When};
use crate::time::WallClock;

/// What a protocol makes of a format: [`Product::Rendering`] or [`Product::GrpcMessage`].
pub(super) type Delivery = fn(Format) -> Product;

/// A profile in its format, and what each protocol states beside it.
pub(super) struct Rendered {
    pub format: Format,
    pub bytes: Vec<u8>,
    pub range: TimeRange,
    /// In nanoseconds. A profile of events states 1.
    pub period: u64,
    pub completeness: Completeness,
    /// By which it can be asked for again.
    pub id: Option<RecordingId>,
    /// The start of a name for its file.
    pub stem: String,
}

impl Rendered {
    /// Blocks.
    pub fn new(
        budget: &Budget,
        mut profile: Profile,
        presentation: &Presentation,
        delivery: Delivery,
    ) -> Result<Self, ApiError> {
        presentation.shape(&mut profile)?;
        presentation.product(delivery).make_room(budget, &mut profile)?;
        let bytes = presentation.render(&profile).map_err(ApiError::of_rendering)?;
        let Profile { range, period, completeness, .. } = profile;
        Ok(Self {
            format: presentation.format,
            bytes,
            range,
            period,
            completeness,
            id: None,
            stem: String::new(),
        })
    }
}

/// Gives a profile, and the id under which it is kept.
type Work = dyn FnOnce() -> Result<(Profile, Option<RecordingId>), ApiError> + Send;

/// What is left to do for a profile, by a worker.
pub(super) struct Job {
    work: Box<Work>,
    place: Place,
}

/// A profile that is yet to be shaped. Its request keeps its place until this is dropped.
pub(super) struct Fetched {
    pub profile: Profile,
    id: Option<RecordingId>,
    _place: Place,
}

impl Job {
    /// Blocks.
    pub fn run(self) -> Result<Fetched, ApiError> {
        (self.work)().map(|(profile, id)| Fetched { profile, id, _place: self.place })
    }
}

/// For how long the processes of `profile` lived in its time, which is `when`. None if history lacks any of them.
fn lived(source: &dyn Source, profile: &Profile, when: When) -> Option<Duration> {
    let mut pids: BTreeSet<_> = profile.samples.iter().map(|sample| sample.task.pid).collect();
    let filter = Filter { among: pids.iter().copied().collect(), ..Filter::default() };
    let (mut lifetimes, clock) = (Lifetimes::default(), WallClock::DATES);
    for process in source.processes(Some(&filter).filter(|it| !it.among.is_empty())?, when).ok()?.rows {
        pids.remove(&process.pid);
        let life = [process.started_at, process.ended_at.unwrap_or(profile.range.until)];
        lifetimes.add(clock.to_monotonic(life[0])..clock.to_monotonic(life[1]));
    }
    pids.is_empty().then(|| lifetimes.with_data(profile.range, &profile.completeness.missing, clock))
}

/// What all routes share.
pub(super) struct Backend {
    pub source: GuardedSource,
    pub budget: Budget,
    pub queries: Places,
    pub live: Places,
    pub workers: Workers,
    pub recordings: Recordings,
    /// Health checks and metrics have a worker of their own, so that a busy daemon does not look dead.
    pub probes: Workers,
    pub connections: ConnectionMetrics,
    stopping: watch::Receiver<bool>,
}

impl Backend {
    pub fn new(source: Arc<dyn Source>, budget: Budget, stopping: watch::Receiver<bool>) -> Self {
        Self {
            source: GuardedSource::new(source),
            queries: Places::new(MOST_QUERIES, "queries of history"),
            live: Places::new(MOST_LIVE, "live requests"),
            workers: Workers::new(WORKERS, &budget),
            recordings: Recordings::new(&budget),
            probes: Workers::new(1, &budget),
            connections: ConnectionMetrics::default(),
            stopping,
            budget,
        }
    }

    pub async fn profile(
        self: &Arc<Self>,
        request: ProfileRequest,
        delivery: Delivery,
    ) -> Result<Rendered, ApiError> {
        let (stem, ProfileRequest { samples, presentation }) = (stem(&request), request);
        let job = self.prepare(samples, &presentation).await?;
        let render = move |budget: &Budget| {
            let Fetched { profile, id, _place } = job.run()?;
            Ok(Rendered { id, stem, ..Rendered::new(budget, profile, &presentation, delivery)? })
        };
        self.workers.run(render).await
    }

    /// Does all that needs no worker to get `samples`, such as waiting for the time to come.
    pub async fn prepare(
        self: &Arc<Self>,
        samples: Samples,
        presentation: &Presentation,
    ) -> Result<Job, ApiError> {
        let (source, user, recordings) =
            (self.source.for_client()?, self.source.client()?, self.recordings.clone());
        Ok(match samples {
            Samples::Past { query, when } => Job {
                place: self.queries.claim()?,
                work: Box::new(move || Ok((source.profile(&query, when)?, None))),
            },
            Samples::Live(request) => {
                let is_kept = request.is_kept;
                let (profile, place) = Live::start(self, request).await?.finish().await?;
                let keep = move || {
                    let id = is_kept.then(|| recordings.keep(&profile, user)).flatten();
                    Ok((profile, id))
                };
                Job { place, work: Box::new(keep) }
            }
            Samples::Kept { id, kind, state, mut filter } => {
                let presentation = presentation.clone();
                let recall = move || {
                    let mut profile = recordings.get(id, user)?;
                    if kind.is_some_and(|kind| kind.name != profile.kind.name) {
                        let sentence =
                            format!("that recording is of `type={}`: ask for that type", profile.kind.name);
                        return Err(ApiError::invalid(sentence));
                    }
                    check_type(profile.kind, state, &filter, &presentation)?;
                    let when =
                        When::Between { from: Some(profile.range.from), until: Some(profile.range.until) };
                    if !filter.trees.is_empty() {
                        let family = source
                            .processes(&Filter { trees: filter.trees.clone(), ..Filter::default() }, when)?;
                        filter.trees.extend(family.rows.iter().map(|process| process.pid));
                    }
                    select(&mut profile, &filter, state);
                    if profile.completeness.lived == Lived::Unknown {
                        profile.completeness.lived =
                            lived(&*source, &profile, when).map_or(Lived::Unknown, Lived::For);
                    }
                    Ok((profile, Some(id)))
                };
                Job { place: self.queries.claim()?, work: Box::new(recall) }
            }
        })
    }

    /// Gets a list from the source with `ask`, and makes it a reply with `write`.
    pub async fn list<List: 'static, Reply: Send + 'static>(
        &self,
        request: ListRequest,
        ask: impl FnOnce(&(dyn Source + 'static), &Filter, When) -> Result<List, QueryError> + Send + 'static,
        write: fn(&Budget, List) -> Result<Reply, ApiError>,
    ) -> Result<Reply, ApiError> {
        let (_place, when) = match request.span {
            Span::Past(when) => (self.queries.claim()?, when),
            Span::Next(length) => {
                let (place, from) = (self.live.claim()?, Some(SystemTime::now()));
                self.wait_until(Instant::now() + length).await;
                (place, When::Between { from, until: None })
            }
        };
        let source = self.source.for_client()?;
        self.workers.run(move |budget| write(budget, ask(&*source, &request.filter, when)?)).await
    }

    /// Whether samples are being taken, and will go on being taken.
    pub async fn is_ready(&self) -> bool {
        let source = self.source.clone();
        !self.is_stopping() && self.probes.run(move |_| Ok(source.is_ready())).await == Ok(true)
    }

    pub fn is_stopping(&self) -> bool {
        *self.stopping.borrow()
    }

    /// Completes once the daemon is told to stop.
    pub fn stopping(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut stopping = self.stopping.clone();
        async move {
            // An error means that the server is gone, which comes to the same.
            let _ = stopping.wait_for(|&stopping| stopping).await;
        }
    }

    /// Sleeps until `deadline`, or until the daemon is told to stop.
    pub async fn wait_until(&self, deadline: Instant) {
        tokio::select! {
            () = tokio::time::sleep_until(deadline) => {}
            () = self.stopping() => {}
        }
    }
}
