//! The HTTP routes.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::SystemTime;

use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::Serialize;

use super::backend::{Backend, Rendered};
use super::error::ApiError;
use super::metrics::Metrics;
use super::params::Params;
use super::request::{LiveRequest, ProcessesRequest, ProfileRequest};
use crate::formats::printable;
use crate::model::ProcessSummary;
use crate::units::format_instant;

const INDEX: &str = "\
profiler-daemon

/profile              The last 30 seconds; try /profile?format=text
    whose             pid=, tid=, comm=
    when              since=5m, or from= and until=, or the next seconds=10 at frequency=997
    format=           pprof, folded, svg, text, speedscope
/debug/pprof/profile  The next 30 seconds, as Go programs serve them
/processes            Processes, busiest first, as JSON
/metrics              Prometheus metrics
/healthz, /readyz     Whether the daemon is alive, and sampling

gRPC on this port, with reflection: profiler.v1.ProfilerService
";

/// The routes that reveal something about processes, and the index.
pub(super) fn guarded_routes(backend: &Arc<Backend>) -> Router {
    Router::new()
        .route("/", get(INDEX))
        .route("/profile", get(profile))
        .route("/debug/pprof/profile", get(go_profile))
        .route("/processes", get(processes))
        .with_state(backend.clone())
}

/// The routes that name no process.
pub(super) fn open_routes(backend: &Arc<Backend>, metrics: &Arc<Metrics>) -> Router {
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness).with_state(backend.clone()))
        .route("/metrics", get(open_metrics).with_state(metrics.clone()))
}

/// Replies hold names that targets chose, so a browser must not guess their type, keep them, or let
/// them load anything. The flame graph needs its inline script and style.
pub(super) async fn add_safety_headers(mut response: Response) -> Response {
    for (name, value) in [
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (
            header::CONTENT_SECURITY_POLICY,
            "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'",
        ),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn profile(State(backend): State<Arc<Backend>>, params: Params) -> Result<Rendered, ApiError> {
    backend.profile(ProfileRequest::parse(params, SystemTime::now())?).await
}

async fn go_profile(State(backend): State<Arc<Backend>>, params: Params) -> Result<Rendered, ApiError> {
    backend.profile(ProfileRequest::Live(LiveRequest::parse_as_go(params)?)).await
}

async fn processes(
    State(backend): State<Arc<Backend>>,
    params: Params,
) -> Result<Json<Vec<Process>>, ApiError> {
    let processes = backend.processes(ProcessesRequest::parse(params, SystemTime::now())?).await?;
    Ok(Json(processes.iter().map(Process::from).collect()))
}

async fn readiness(State(backend): State<Arc<Backend>>) -> Result<&'static str, ApiError> {
    if backend.is_ready().await {
        Ok("ok\n")
    } else {
        Err(ApiError::unavailable("the daemon is not sampling: its log says why"))
    }
}

async fn open_metrics(State(metrics): State<Arc<Metrics>>) -> Result<impl IntoResponse, ApiError> {
    let content_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    Ok(([(header::CONTENT_TYPE, content_type)], metrics.encode().await?))
}

impl<S: Sync> FromRequestParts<S> for Params {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self::from_query(parts.uri.query().unwrap_or_default()))
    }
}

impl IntoResponse for Rendered {
    fn into_response(self) -> Response {
        let headers = [
            ("content-type", self.format.content_type().to_owned()),
            ("content-disposition", format!("inline; filename=\"profile{}\"", self.format.extension())),
            ("x-profile-from", format_instant(self.range.from)),
            ("x-profile-until", format_instant(self.range.until)),
            ("x-profile-period-ns", self.period.as_nanos().to_string()),
            ("x-profile-samples", self.completeness.samples.to_string()),
            ("x-profile-samples-lost", self.completeness.samples_lost.to_string()),
        ];
        (headers, self.bytes).into_response()
    }
}

/// One element of `/processes`.
#[derive(Serialize)]
struct Process {
    pid: u32,
    comm: String,
    runtime: &'static str,
    cpu_seconds: f64,
    alive: bool,
    started_at: String,
    ended_at: Option<String>,
    hooks: String,
}

impl From<&ProcessSummary> for Process {
    fn from(process: &ProcessSummary) -> Self {
        Self {
            pid: process.pid.0,
            comm: printable(&process.comm).into_owned(),
            runtime: process.runtime,
            cpu_seconds: process.cpu.as_secs_f64(),
            alive: process.ended_at.is_none(),
            started_at: format_instant(process.started_at),
            ended_at: process.ended_at.map(format_instant),
            hooks: printable(&process.hooks).into_owned(),
        }
    }
}
