//! Answers valid requests from the source, within the limits.

use std::sync::Arc;
use std::time::SystemTime;

use tokio::sync::watch;
use tokio::time::Instant;

use super::access::GuardedSource;
use super::connections::ConnectionMetrics;
use super::error::ApiError;
use super::limits::{MOST_LIVE, MOST_QUERIES, Places, WORKERS, Workers};
use super::live::Live;
use super::request::{ListRequest, ProfileRequest, Span};
use crate::budget::Budget;
use crate::formats::{Format, Product};
use crate::model::{Completeness, Filter, Profile, QueryError, Source, TimeRange, When};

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
}

impl Rendered {
    /// Blocks.
    pub fn new(
        budget: &Budget,
        mut profile: Profile,
        format: Format,
        delivery: Delivery,
    ) -> Result<Self, ApiError> {
        delivery(format).make_room(budget, &mut profile)?;
        let bytes = format.render(&profile).map_err(ApiError::internal)?;
        let Profile { range, period, completeness, .. } = profile;
        Ok(Self { format, bytes, range, period, completeness })
    }
}

/// What all routes share.
pub(super) struct Backend {
    pub source: GuardedSource,
    pub budget: Budget,
    pub queries: Places,
    pub live: Places,
    pub workers: Workers,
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
        match request {
            ProfileRequest::Live(request) => Live::start(self, request, delivery).await?.finish().await,
            ProfileRequest::Past { query, when, format } => {
                let _place = self.queries.claim()?;
                let source = self.source.for_client()?;
                self.workers
                    .run(move |budget| Rendered::new(budget, source.profile(&query, when)?, format, delivery))
                    .await
            }
        }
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
