//! HTTP, gRPC and Connect on one port. `docs/reference/api.md` is their manual.
//!
//! The first two turn a request into `params`, which `request` validates and `backend` answers.

use crate::budget::Budget;

mod access;
mod activity;
mod backend;
mod clients;
mod connect;
mod connections;
mod diff;
mod diff_request;
mod encode;
mod error;
mod file_name;
pub mod files;
#[cfg(test)]
pub(crate) mod fuzz;
mod grpc;
mod history;
mod http;
mod limits;
mod lists;
mod live;
mod metrics;
mod page;
mod params;
mod presentation;
mod recordings;
mod reply;
mod request;
mod rows;
mod series;
mod session;
mod socket_owner;
#[cfg(test)]
mod tests;
mod throttle;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::middleware::{from_fn, from_fn_with_state, map_response};
use axum::response::Response;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tokio::sync::watch;

pub use self::access::{Secrets, Token};
use self::backend::Backend;
use self::connections::Server;
use self::error::ApiError;
use self::limits::ConnectionLimits;
use self::metrics::Metrics;
pub use self::params::Params;
pub use self::tls::Tls;
use crate::model::{Source, Uid};

/// How long clients get to fetch their last replies once the daemon stops.
const GRACE: Duration = Duration::from_secs(3);

/// How clients are told apart, and how their traffic is protected.
#[derive(Default)]
pub struct Security {
    /// The token and the certificate, if there are any.
    pub secrets: Secrets,
    /// A second port with only the routes that name no process. It needs neither.
    pub metrics_listener: Option<TcpListener>,
    /// With this, only the routes that name no process exist.
    pub push_only: bool,
    /// A user who sees all processes, as root does: the one who serves stored history that they could read anyway.
    pub reader: Option<Uid>,
}

/// Serves `source`, and the metrics in `registry` beside its own, until `shutdown` completes.
///
/// Live requests then end with what they have collected, so `source` should work until this returns.
pub async fn serve(
    listener: TcpListener,
    source: Arc<dyn Source>,
    budget: Budget,
    security: Security,
    registry: Registry,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> anyhow::Result<()> {
    serve_within(ConnectionLimits::default(), listener, source, budget, security, registry, shutdown).await
}

async fn serve_within(
    limits: ConnectionLimits,
    listener: TcpListener,
    source: Arc<dyn Source>,
    budget: Budget,
    security: Security,
    registry: Registry,
    shutdown: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let (stop, stopping) = watch::channel(false);
    let backend = Arc::new(Backend::new(source, budget, stopping));
    let Security { secrets, metrics_listener, push_only, reader } = security;
    let metrics = Arc::new(Metrics::new(&backend, registry));
    let metrics_server = Server {
        backend: backend.clone(),
        router: open_router(&backend, metrics.clone(), metrics_only),
        secrets: Secrets::default(),
        // Its clients are a kubelet and a scraper or two.
        limits: ConnectionLimits { count: limits.count.div_ceil(4), ..limits },
    };
    let serving_metrics = async {
        if let Some(listener) = metrics_listener {
            metrics_server.run(listener).await;
        }
    };
    let router = if push_only {
        open_router(&backend, metrics, ApiError::push_only)
    } else {
        router(&backend, metrics, (secrets.clone(), reader))?
    };
    let server = Server { backend, router, secrets, limits };
    let deadline = async {
        shutdown.await;
        stop.send_replace(true);
        tokio::time::sleep(GRACE).await;
    };
    tokio::select! {
        _ = async { tokio::join!(server.run(listener), serving_metrics) } => Ok(()),
        () = deadline => Ok(()),
    }
}

fn router(
    backend: &Arc<Backend>,
    metrics: Arc<Metrics>,
    rules: (Secrets, Option<Uid>),
) -> anyhow::Result<Router> {
    Ok(http::guarded_routes(backend)
        .merge(grpc::routes(backend)?)
        .merge(connect::routes(backend))
        .fallback(no_such_route)
        .merge(http::open_routes(backend, &metrics))
        .method_not_allowed_fallback(async || ApiError::wrong_method())
        .layer(from_fn(throttle::read_body))
        // It covers all routes above, and knows the few that are open.
        .layer(from_fn_with_state(rules, access::guard))
        .layer(from_fn_with_state((Arc::default(), backend.budget.clone()), throttle::admit))
        .layer(map_response(http::add_safety_headers))
        .layer(from_fn_with_state(metrics, metrics::count_request)))
}

/// It needs no guard, since it has nothing to guard.
fn open_router(backend: &Arc<Backend>, metrics: Arc<Metrics>, refusal: fn() -> ApiError) -> Router {
    http::open_routes(backend, &metrics)
        .fallback(async move |request: Request| refusal().in_protocol_of(request.headers()))
        .method_not_allowed_fallback(async || ApiError::wrong_method())
        .layer(from_fn_with_state((Arc::default(), backend.budget.clone()), throttle::admit))
        .layer(map_response(http::add_safety_headers))
        .layer(from_fn_with_state(metrics, metrics::count_request))
}

async fn no_such_route(request: Request) -> Response {
    ApiError::no_route().in_protocol_of(request.headers())
}

fn metrics_only() -> ApiError {
    let mut error = ApiError::no_route();
    error.sentence = "this address has only /healthz, /readyz and /metrics: ask that of --listen".into();
    error
}
