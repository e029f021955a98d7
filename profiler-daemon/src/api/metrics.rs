//! The source's metrics and the server's own. No label holds anything that a client or a target chose.

use std::sync::Arc;

use axum::extract::{MatchedPath, Request, State};
use axum::middleware::Next;
use axum::response::Response;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tonic::{Code, Status};

use super::backend::Backend;
use super::error::{ApiError, is_grpc};
use crate::budget::Budget;

type Requests = Family<[(&'static str, String); 2], Counter>;

/// Everything that `/metrics` shows.
pub(super) struct Metrics {
    backend: Arc<Backend>,
    registry: Registry,
    http: Requests,
    grpc: Requests,
    queries: Gauge,
    live: Gauge,
}

impl Metrics {
    pub fn new(backend: &Arc<Backend>, mut registry: Registry) -> Self {
        backend.source.register_metrics(&mut registry);
        backend.connections.register(&mut registry);
        let (http, grpc) = (Requests::default(), Requests::default());
        let (queries, live) = (Gauge::default(), Gauge::default());
        registry.register("profiler_http_requests", "HTTP requests that were answered", http.clone());
        registry.register(
            "profiler_grpc_requests",
            "gRPC calls, by the code that they began with",
            grpc.clone(),
        );
        registry.register("profiler_history_requests", "Queries of history in progress", queries.clone());
        registry.register("profiler_live_requests", "Live requests and streams in progress", live.clone());
        Self { backend: backend.clone(), registry, http, grpc, queries, live }
    }

    /// The present values, as OpenMetrics text.
    pub async fn encode(self: Arc<Self>) -> Result<String, ApiError> {
        let backend = self.backend.clone();
        let encode = move |_: &Budget| {
            self.queries.set(self.backend.queries.in_use() as i64);
            self.live.set(self.backend.live.in_use() as i64);
            let mut text = String::new();
            prometheus_client::encoding::text::encode(&mut text, &self.registry)
                .map_err(ApiError::internal)?;
            Ok(text)
        };
        backend.probes.run(encode).await
    }
}

/// Counts a request under the pattern of its route, of which there are few.
pub(super) async fn count_request(
    State(metrics): State<Arc<Metrics>>,
    request: Request,
    next: Next,
) -> Response {
    let matched = request.extensions().get::<MatchedPath>().cloned();
    let route = matched.as_ref().map_or("other", MatchedPath::as_str);
    let response = next.run(request).await;
    if is_grpc(response.headers()) {
        let service = route.split('/').nth(1).unwrap_or(route);
        // A call that fails at once has its status among the headers.
        let code = Status::from_header_map(response.headers()).map_or(Code::Ok, |status| status.code());
        metrics.grpc.get_or_create(&[("service", service.to_owned()), ("code", format!("{code:?}"))]).inc();
    } else {
        let status = response.status().as_str().to_owned();
        metrics.http.get_or_create(&[("route", route.to_owned()), ("status", status)]).inc();
    }
    response
}
