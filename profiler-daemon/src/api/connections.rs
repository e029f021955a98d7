//! Accepts connections, and prepares each in a task of its own, so that a slow client holds up no other.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use axum::extract::connect_info::Connected;
use axum::serve::{IncomingStream, Listener};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;

use super::{Security, Tls, socket_owner};
use crate::model::Uid;

const LONGEST_HANDSHAKE: Duration = Duration::from_secs(10);

/// The other end of a connection.
#[derive(Clone, Copy, Debug)]
pub(super) struct Peer {
    pub address: SocketAddr,
    /// Whose socket it is. None if that is unknown, or of no account because there is a token.
    pub user: Option<Uid>,
}

/// A stream, with or without TLS.
pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

type Connection = (Box<dyn Stream>, Peer);

/// A listener whose connections are ready for HTTP.
pub(super) struct Connections {
    listener: TcpListener,
    tls: Option<Tls>,
    needs_user: bool,
    preparing: JoinSet<io::Result<Connection>>,
}

impl Connections {
    pub fn new(listener: TcpListener, security: &Security) -> Self {
        let (tls, needs_user) = (security.tls.clone(), security.token.is_none());
        Self { listener, tls, needs_user, preparing: JoinSet::new() }
    }
}

impl Listener for Connections {
    type Io = Box<dyn Stream>;
    type Addr = Peer;

    async fn accept(&mut self) -> Connection {
        loop {
            tokio::select! {
                (stream, address) = Listener::accept(&mut self.listener) => {
                    self.preparing.spawn(prepare(stream, address, self.tls.clone(), self.needs_user));
                }
                Some(Ok(prepared)) = self.preparing.join_next() => match prepared {
                    Ok(connection) => return connection,
                    Err(error) => tracing::debug!("a connection failed before its first request: {error}"),
                },
            }
        }
    }

    fn local_addr(&self) -> io::Result<Peer> {
        Ok(Peer { address: self.listener.local_addr()?, user: None })
    }
}

async fn prepare(
    stream: TcpStream,
    address: SocketAddr,
    tls: Option<Tls>,
    needs_user: bool,
) -> io::Result<Connection> {
    // Otherwise the last small frame of a gRPC reply waits for a delayed acknowledgement.
    stream.set_nodelay(true)?;
    let server = stream.local_addr()?;
    let user =
        if needs_user { spawn_blocking(move || socket_owner::find(address, server)).await? } else { None };
    let stream: Box<dyn Stream> = match tls {
        Some(Tls(acceptor)) => Box::new(timeout(LONGEST_HANDSHAKE, acceptor.accept(stream)).await??),
        None => Box::new(stream),
    };
    Ok((stream, Peer { address, user }))
}

impl Connected<IncomingStream<'_, Connections>> for Peer {
    fn connect_info(stream: IncomingStream<'_, Connections>) -> Self {
        *stream.remote_addr()
    }
}
