//! The HTTP routes.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::SystemTime;

use axum::Router;
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::routing::get;

use super::backend::{Backend, Rendered};
use super::diff::{self, Compared};
use super::diff_request::DiffRequest;
use super::error::ApiError;
use super::file_name::disposition;
use super::metrics::Metrics;
use super::params::Params;
use super::request::ProfileRequest;
use super::{history, lists, page, rows, series};
use crate::formats::{Product, describe_reading};
use crate::model::{Completeness, ProfileType, RangeReading};

/// Proxies allow all of a reply's headers 4 KiB.
const MAX_CODE_HEADERS: usize = 4;

const INDEX: &str = "\
profiler-daemon

/profile              The last 30 seconds; try /profile?format=text
    whose             pid=1,2 (with tree=true, descendants too), tid=, comm=, thread=, role=,
                      service=, version=, container=, pod=, namespace=, unit=, node=, label=KEY=VALUE
    when              since=5m, or from= and until=, or the next seconds=10 at frequency=997;
                      id= gives a recording again
    type=             {types}
    state=            running, runnable or blocked, with wall or offcpu
    alive=true        Only what still lives, with threadcreate
    group=            thread, creator, kernel, pid, role, label:KEY, none
    frames            focus=REGEX, ignore=REGEX, hide=REGEX, frames=native,kernel, invert=true
    range=            START/SIZE@PATH in file offsets, or SYMBOL@PATH
    format=           pprof, folded, svg, text, speedscope, json
    view=             functions, own, tree, callers, callees, lines, binaries, stacks; rows=20
/diff                 What has changed: the same, and base.since= and so on for the baseline;
                      by=seconds, cores or share; per=, fail_above=
/debug/pprof/profile  The next 30 seconds, as Go programs serve them
/processes            Processes, busiest first, as JSON or with format=text
/threads?pid=         Threads, and who created them, likewise
/series               CPU time over time, likewise; step=10s, by=service
/history              How far history reaches, and its gaps, as JSON
/metrics              Prometheus metrics
/healthz, /readyz     Whether the daemon is alive, and sampling

A browser gets flame graphs at this address.
gRPC on this port, with reflection: profiler.v1.ProfilerService
";

/// The routes that reveal something about processes, and the index.
pub(super) fn guarded_routes(backend: &Arc<Backend>) -> Router {
    Router::new()
        .route("/", get(index))
        .route("/profile", get(profile))
        .route("/diff", get(comparison))
        .route("/debug/pprof/profile", get(go_profile))
        .route("/processes", get(processes))
        .route("/threads", get(threads))
        .route("/series", get(cpu_series))
        .route("/history", get(history::reply))
        .merge(page::routes())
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
/// them load anything. The flame graph needs its inline script and style. The page brings its own policy.
pub(super) async fn add_safety_headers(mut response: Response) -> Response {
    for (name, value) in [
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (
            header::CONTENT_SECURITY_POLICY,
            "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'",
        ),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

async fn index(headers: HeaderMap) -> impl IntoResponse {
    ([(header::VARY, "accept")], page::for_browser(&headers).unwrap_or_else(|| index_text().into_response()))
}

async fn profile(State(backend): State<Arc<Backend>>, params: Params) -> Result<Rendered, ApiError> {
    backend.profile(ProfileRequest::parse(params, SystemTime::now())?, Product::Rendering).await
}

async fn go_profile(State(backend): State<Arc<Backend>>, params: Params) -> Result<Rendered, ApiError> {
    backend.profile(ProfileRequest::parse_as_go(params)?, Product::Rendering).await
}

async fn comparison(State(backend): State<Arc<Backend>>, params: Params) -> Result<Compared, ApiError> {
    diff::answer(&backend, DiffRequest::parse(params, SystemTime::now())?, Product::Rendering).await
}

async fn processes(State(backend): State<Arc<Backend>>, params: Params) -> Result<Response, ApiError> {
    lists::processes(&backend, params, rows::reply::<_, rows::Process>).await
}

async fn threads(State(backend): State<Arc<Backend>>, params: Params) -> Result<Response, ApiError> {
    lists::threads(&backend, params, rows::reply::<_, rows::Thread>).await
}

async fn cpu_series(State(backend): State<Arc<Backend>>, params: Params) -> Result<Response, ApiError> {
    lists::series(&backend, params, rows::reply::<_, series::Row>).await
}

async fn readiness(State(backend): State<Arc<Backend>>) -> Result<&'static str, ApiError> {
    if backend.is_ready().await {
        Ok("ok\n")
    } else {
        Err(ApiError::unavailable("sampling has stalled or stopped: see the daemon's log"))
    }
}

fn index_text() -> String {
    let line = |kind: &&ProfileType| {
        format!("{}: {}{}", kind.name, kind.summary, if kind.in_history { "" } else { "; needs seconds=" })
    };
    INDEX.replace(
        "{types}",
        &ProfileType::ALL.iter().map(line).collect::<Vec<_>>().join(&format!("\n{:22}", "")),
    )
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
            ("x-profile-period-ns", self.period.to_string()),
            ("x-profile-samples", self.completeness.samples.to_string()),
            ("x-profile-samples-lost", self.completeness.samples_lost.to_string()),
            ("x-profile-samples-merged", self.completeness.samples_merged.to_string()),
            ("x-profile-throttled-ns", self.completeness.throttled.time.as_nanos().to_string()),
        ];
        let mut others: Vec<_> =
            self.completeness.ranges.iter().take(MAX_CODE_HEADERS).map(code_header).collect();
        others.extend(disposition(&self.stem, self.range, self.format));
        others.extend(self.id.map(|id| ("x-profile-id", id.to_string())));
        let Completeness { missing, empty, cpus_left_out, .. } = &self.completeness;
        (
            headers,
            rows::coverage_headers(self.range, missing, empty.as_ref(), cpus_left_out),
            AppendHeaders(others),
            self.bytes,
        )
            .into_response()
    }
}

/// How a range was read, which folded stacks have no place for.
fn code_header(reading: &RangeReading) -> (&'static str, String) {
    ("x-profile-code", rows::header_text(&describe_reading(reading)))
}
