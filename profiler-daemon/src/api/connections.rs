//! Accepts connections, and bounds their number at the cost of the client that has the most.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use axum::Router;
use axum::serve::Listener;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, Id, JoinError, JoinSet};

use super::activity::{Activity, Wait};
use super::backend::Backend;
use super::clients::Client;
use super::limits::ConnectionLimits;
use super::session::Session;
use super::{Secrets, socket_owner};
use crate::model::Uid;

/// With the usual 128, the kernel would make part of a crowd try again a second later.
const BACKLOG: i32 = 1024;

/// The other end of a connection.
#[derive(Clone, Copy, Debug)]
pub(super) struct Peer {
    pub address: SocketAddr,
    /// Whose socket it is. None if that is unknown, or of no account because there is a token.
    pub user: Option<Uid>,
}

/// The metrics of connections.
#[derive(Default)]
pub(super) struct ConnectionMetrics {
    open: Gauge,
    closed: Family<[(&'static str, &'static str); 1], Counter>,
}

impl ConnectionMetrics {
    pub fn register(&self, registry: &mut Registry) {
        registry.register("profiler_connections", "Open connections", self.open.clone());
        let help = "Connections that a limit has closed";
        registry.register("profiler_connections_closed", help, self.closed.clone());
    }

    fn count(&self, reason: &'static str) {
        self.closed.get_or_create(&[("reason", reason)]).inc();
    }
}

/// What every connection is served with.
pub(super) struct Server {
    pub backend: Arc<Backend>,
    pub router: Router,
    pub secrets: Secrets,
    pub limits: ConnectionLimits,
}

impl Server {
    /// Serves each connection in a task of its own, until the daemon stops and they have ended.
    pub async fn run(self, mut listener: TcpListener) {
        // If this fails, the socket listens as it did.
        let _ = rustix::net::listen(&listener, BACKLOG);
        let (metrics, mut stopping) = (&self.backend.connections, pin!(self.backend.stopping()));
        let mut open = Connections::default();
        loop {
            tokio::select! {
                biased;
                () = &mut stopping => break,
                Some(ended) = open.tasks.join_next_with_id() => open.remove(ended, metrics),
                // A connection that was closed for room has to give its descriptor back first.
                (stream, address) = Listener::accept(&mut listener), if open.all.len() <= self.limits.count => {
                    let session = self.session(&stream, address);
                    let activity = session.activity.clone();
                    // A stream of profiles would otherwise outlast the token that opened it.
                    let revoked = self.secrets.token_revoked();
                    let task = open.tasks.spawn(async move {
                        tokio::select! { wait = session.run(stream) => wait, () = revoked => None }
                    });
                    metrics.open.inc();
                    open.all.insert(task.id(), (activity, task));
                    if open.all.len() > self.limits.count {
                        open.make_room();
                    }
                }
            }
        }
        drop(listener);
        while open.tasks.join_next().await.is_some() {}
    }

    fn session(&self, stream: &TcpStream, address: SocketAddr) -> Session {
        // Even with a token, local users must not share one client's limits.
        let user = stream.local_addr().ok().and_then(|server| socket_owner::find(address, server));
        Session {
            peer: Peer { address, user: user.filter(|_| self.secrets.token().is_none()) },
            activity: Arc::new(Activity::new(Client::new(address, user), self.limits)),
            backend: self.backend.clone(),
            router: self.router.clone(),
            tls: self.secrets.tls(),
        }
    }
}

#[derive(Default)]
struct Connections {
    tasks: JoinSet<Option<Wait>>,
    all: HashMap<Id, (Arc<Activity>, AbortHandle)>,
}

impl Connections {
    /// Closes a connection of the client that has the most: the one that has been of no use the longest.
    fn make_room(&self) {
        let mut counts = HashMap::<Client, usize>::new();
        self.all.values().for_each(|(activity, _)| *counts.entry(activity.client).or_default() += 1);
        let least_missed = self.all.values().max_by_key(|(activity, _)| {
            (counts[&activity.client], activity.waiting().map(|(since, _)| Reverse(since)))
        });
        least_missed.into_iter().for_each(|(_, task)| task.abort());
    }

    fn remove(&mut self, ended: Result<(Id, Option<Wait>), JoinError>, metrics: &ConnectionMetrics) {
        self.all.remove(&ended.as_ref().map_or_else(JoinError::id, |&(id, _)| id));
        metrics.open.dec();
        match ended {
            Ok((_, Some(Wait::FirstRequest))) => metrics.count("silent"),
            Ok((_, Some(Wait::Request))) => metrics.count("idle"),
            Ok((_, Some(Wait::Reading))) => metrics.count("unread"),
            Err(error) if error.is_cancelled() => metrics.count("crowded"),
            _ => {}
        }
    }
}
