//! Speaks TLS, HTTP/1.1 and HTTP/2 on one connection, for as long as its client keeps up.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{ConnectInfo, Request};
use hyper::body::Incoming;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::Tls;
use super::activity::{Activity, Wait};
use super::backend::Backend;
use super::connections::Peer;
use super::limits::MOST_BODY_BYTES;

/// hyper refuses a longer head without a sentence, so this leaves room above the stated limits.
const MOST_HEAD_BYTES: usize = 64 << 10;
/// HTTP/2 tells a client this limit, and the client holds its further requests back.
const MOST_STREAMS: u32 = 128;
/// For an HTTP/2 client to take note that its connection is closing.
const FAREWELL: Duration = Duration::from_secs(1);

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// One connection's part of the server.
pub(super) struct Session {
    pub peer: Peer,
    pub activity: Arc<Activity>,
    pub backend: Arc<Backend>,
    pub router: Router,
    pub tls: Option<Tls>,
}

impl Session {
    /// Ends with what the client was too slow at, if that is why.
    pub async fn run(self, stream: TcpStream) -> Option<Wait> {
        let Self { peer, activity, backend, router, tls } = self;
        let stream = tokio::select! {
            biased;
            stream = prepare(stream, tls) => stream
                .inspect_err(|error| tracing::debug!("a connection failed before its first request: {error}"))
                .ok()?,
            wait = activity.overdue(Duration::ZERO) => return Some(wait),
            () = backend.stopping() => return None,
        };
        let router = TowerToHyperService::new(router);
        let service = service_fn(|mut request: Request<Incoming>| {
            request.extensions_mut().insert(ConnectInfo(peer));
            request.extensions_mut().insert(activity.clone());
            router.call(request)
        });
        let protocols = protocols();
        let mut connection = pin!(protocols.serve_connection(TokioIo::new(stream), service));
        let too_slow = tokio::select! {
            // After a pause of the daemon's own, a request that has come in the meantime is not late.
            biased;
            _ = &mut connection => return None,
            wait = activity.overdue(Duration::ZERO) => Some(wait),
            () = backend.stopping() => None,
        };
        connection.as_mut().graceful_shutdown();
        tokio::select! {
            _ = connection => too_slow,
            wait = activity.overdue(FAREWELL) => Some(wait),
        }
    }
}

async fn prepare(stream: TcpStream, tls: Option<Tls>) -> io::Result<Box<dyn Stream>> {
    // Otherwise the last small frame of a gRPC reply waits for a delayed acknowledgement.
    stream.set_nodelay(true)?;
    // A machine that loses its power or its network says no goodbye. This finds out within two minutes.
    sockopt::set_socket_keepalive(&stream, true)?;
    sockopt::set_tcp_keepidle(&stream, Duration::from_secs(60))?;
    sockopt::set_tcp_keepintvl(&stream, Duration::from_secs(10))?;
    sockopt::set_tcp_keepcnt(&stream, 6)?;
    Ok(match tls {
        Some(Tls(acceptor)) => Box::new(acceptor.accept(stream).await?),
        None => Box::new(stream),
    })
}

fn protocols() -> Builder<TokioExecutor> {
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().max_buf_size(MOST_HEAD_BYTES);
    builder
        .http2()
        .max_concurrent_streams(MOST_STREAMS)
        .max_header_list_size(MOST_HEAD_BYTES as u32)
        .max_send_buf_size(MOST_HEAD_BYTES)
        .initial_connection_window_size(2 * MOST_BODY_BYTES as u32)
        .initial_stream_window_size(2 * MOST_BODY_BYTES as u32);
    builder
}
