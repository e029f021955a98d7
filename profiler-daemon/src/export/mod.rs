//! Pushes profiles to Pyroscope and to OTLP receivers. `docs/tasks/grafana.md` is the manual.
//!
//! One recording is cut at each interval, and encoded into a bounded `queue` for each back end. A `sender`
//! for each empties it, so nothing that a back end does reaches sampling, or the other back end.

use crate::budget::Budget;

mod client;
mod credentials;
mod destination;
mod losses;
mod metrics;
mod otlp;
mod pyroscope;
mod queue;
mod reply;
mod sender;
mod split;
#[cfg(test)]
mod tests;
pub mod tls;

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};

use self::client::Client;
pub use self::credentials::Credentials;
use self::destination::Wire;
pub use self::destination::{Destination, OtlpTransport, Protocol, is_local};
use self::metrics::Metrics;
use self::queue::{PushRequest, Queue};
use self::sender::Sender;
use crate::formats::Product;
use crate::model::{Labels, Profile, Query, Recording, Source};

/// How long the last profiles get to leave. Docker kills a container 10 seconds after SIGTERM.
const LONGEST_FLUSH: Duration = Duration::from_secs(5);

/// Where to push, and how often.
pub struct Settings {
    /// The back ends. With none, nothing is recorded.
    pub destinations: Vec<Destination>,
    /// The certificates to trust, instead of the system's.
    pub ca_file: Option<PathBuf>,
    /// The time that each profile covers.
    pub interval: Duration,
    /// How much may wait for each back end.
    pub queue_bytes: usize,
    /// The labels that every process of this host has.
    pub labels: Labels,
    /// What making the requests counts against.
    pub budget: Budget,
}

/// Back ends whose settings have been checked.
pub struct Exporter {
    backends: Vec<Backend>,
    interval: Duration,
    labels: Labels,
    budget: Budget,
    metrics: Metrics,
}

#[derive(Clone)]
struct Backend {
    client: Arc<Client>,
    queue: Arc<Queue>,
}

/// An [`Exporter`] at work.
pub struct ExporterHandle {
    stop: watch::Sender<bool>,
    tasks: JoinSet<()>,
    backends: Vec<Backend>,
}

impl Exporter {
    /// Reads the secrets and certificates, and connects to nothing yet.
    pub fn new(settings: Settings) -> Result<Self> {
        let metrics = Metrics::default();
        let backend = |destination: Destination| {
            let queue = Queue::new(settings.queue_bytes, metrics.of(destination.protocol.name()));
            let client = Client::new(destination, settings.ca_file.as_deref())?;
            Ok(Backend { client: Arc::new(client), queue: Arc::new(queue) })
        };
        let backends = settings.destinations.into_iter().map(backend).collect::<Result<_>>()?;
        Ok(Self {
            backends,
            interval: settings.interval,
            labels: settings.labels,
            budget: settings.budget,
            metrics,
        })
    }

    /// Adds its metrics to `registry`.
    pub fn register_metrics(&self, registry: &mut Registry) {
        if !self.backends.is_empty() {
            self.metrics.register(registry);
        }
    }

    /// Pushes all that `source` samples from now on. It blocks for a moment, and needs a tokio context.
    pub fn start(self, source: &dyn Source) -> Result<ExporterHandle> {
        let Self { backends, interval, labels, budget, .. } = self;
        let (mut tasks, (stop, stopping)) = (JoinSet::new(), watch::channel(false));
        if !backends.is_empty() {
            let recording = source.record(&Query::default(), None)?;
            tasks.spawn(collect(recording, interval, labels, budget, backends.clone(), stopping));
        }
        for Backend { client, queue } in backends.iter().cloned() {
            tracing::info!("pushing to {client} every {interval:?}");
            tasks.spawn(Sender::new(client, queue).run());
        }
        Ok(ExporterHandle { stop, tasks, backends })
    }
}

impl ExporterHandle {
    /// Sends what has been sampled and what waits, within a bound. The source has to work until this returns.
    pub async fn finish(mut self) {
        self.stop.send_replace(true);
        // What is left when the time is up is reported below.
        let _ = timeout(LONGEST_FLUSH, async { while self.tasks.join_next().await.is_some() {} }).await;
        for Backend { client, queue } in &self.backends {
            let samples = queue.unsettled_samples();
            if samples > 0 {
                tracing::warn!("{samples} samples had not reached {client} when the daemon stopped");
            }
        }
    }
}

async fn collect(
    mut recording: Box<dyn Recording>,
    interval: Duration,
    labels: Labels,
    budget: Budget,
    backends: Vec<Backend>,
    mut stopping: watch::Receiver<bool>,
) {
    let mut beat = interval_at(Instant::now() + interval, interval);
    beat.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        let is_last = tokio::select! {
            biased;
            _ = stopping.wait_for(|&stopping| stopping) => true,
            _ = beat.tick() => false,
        };
        let (backends, labels, budget) = (backends.clone(), labels.clone(), budget.clone());
        let round = spawn_blocking(move || {
            budget.replies().scope(|| match recording.take() {
                Ok(mut profile) => {
                    losses::add_to(&mut profile, &labels);
                    backends.iter().for_each(|backend| backend.enqueue(&budget, &mut profile));
                }
                Err(error) => tracing::error!("a push has to wait for the next: {error}"),
            });
            recording
        });
        match round.await {
            Ok(same) if !is_last => recording = same,
            _ => break,
        }
    }
    backends.iter().for_each(|backend| backend.queue.close());
}

impl Backend {
    fn enqueue(&self, budget: &Budget, profile: &mut Profile) {
        match self.requests(budget, profile) {
            Ok(push_requests) => self.queue.add(push_requests),
            Err(error) => {
                tracing::error!("dropped a profile for {}: {error:#}", self.client);
                self.queue.count_unmade(profile.completeness.samples);
            }
        }
    }

    fn requests(&self, budget: &Budget, profile: &mut Profile) -> Result<Vec<PushRequest>> {
        Product::Push.make_room(budget, profile)?;
        match self.client.wire() {
            Wire::Connect => pyroscope::push_requests(profile),
            Wire::OtlpHttp | Wire::OtlpGrpc => otlp::push_requests(profile),
        }
    }
}

fn gzipped(message: &impl prost::Message) -> Result<Vec<u8>> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(&message.encode_to_vec())?;
    Ok(gzip.finish()?)
}
