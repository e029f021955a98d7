//! HTTP and gRPC on one port. `docs/api.md` is their manual.
//!
//! Both turn a request into `params`, which `request` validates and `backend` answers.

mod access;
mod backend;
mod error;
mod grpc;
mod http;
mod limits;
mod live;
mod metrics;
mod params;
mod request;
mod rows;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::extract::Request;
use axum::middleware::{from_fn, from_fn_with_state, map_response};
use axum::response::Response;
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio::sync::watch;

use self::backend::Backend;
use self::error::ApiError;
use self::metrics::Metrics;
use crate::model::Source;

/// How long clients get to fetch their last replies once the daemon stops.
const GRACE: Duration = Duration::from_secs(3);

/// Serves `source` until `shutdown` completes.
///
/// Live requests then end with what they have collected, so `source` should work until this returns.
pub async fn serve(
    listener: TcpListener,
    source: Arc<dyn Source>,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> anyhow::Result<()> {
    let (stop, stopping) = watch::channel(false);
    let backend = Arc::new(Backend::new(source, stopping));
    let listener = listener.tap_io(|stream| {
        // Otherwise the last small frame of a gRPC reply waits for a delayed acknowledgement.
        if let Err(error) = stream.set_nodelay(true) {
            tracing::debug!("cannot set TCP_NODELAY: {error}");
        }
    });
    let server = axum::serve(listener, router(&backend)?).with_graceful_shutdown(backend.stopping());
    let deadline = async {
        shutdown.await;
        stop.send_replace(true);
        tokio::time::sleep(GRACE).await;
    };
    tokio::select! {
        result = server.into_future() => result.context("cannot serve requests"),
        () = deadline => Ok(()),
    }
}

fn router(backend: &Arc<Backend>) -> anyhow::Result<Router> {
    let metrics = Arc::new(Metrics::new(backend));
    let guarded = http::guarded_routes(backend)
        .merge(grpc::routes(backend)?)
        .fallback(no_such_route)
        .layer(from_fn(access::require_local_host));
    Ok(guarded
        .merge(http::open_routes(backend, &metrics))
        .method_not_allowed_fallback(async || ApiError::wrong_method())
        .layer(map_response(http::add_safety_headers))
        .layer(from_fn_with_state(metrics, metrics::count_request)))
}

async fn no_such_route(request: Request) -> Response {
    ApiError::no_route().in_protocol_of(request.headers())
}
