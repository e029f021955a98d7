//! Tells a connection that waits for the daemon from one that keeps the daemon waiting.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::clients::Client;
use super::limits::ConnectionLimits;
use crate::sync::lock;

/// What goes on in one connection.
pub(super) struct Activity {
    pub client: Client,
    pub limits: ConnectionLimits,
    state: Mutex<ActivityState>,
}

struct ActivityState {
    /// The requests in progress by their numbers, and since when each reply has waited to be read.
    exchanges: HashMap<u64, Option<Instant>>,
    begun: u64,
    idle_since: Instant,
}

/// One request and its reply, until it is dropped.
pub(super) struct Exchange {
    activity: Arc<Activity>,
    number: u64,
}

impl Activity {
    pub fn new(client: Client, limits: ConnectionLimits) -> Self {
        let state = ActivityState { exchanges: HashMap::new(), begun: 0, idle_since: Instant::now() };
        Self { client, limits, state: Mutex::new(state) }
    }

    /// Notes that a request's head has come.
    pub fn begin(self: &Arc<Self>) -> Exchange {
        let mut state = lock(&self.state);
        let number = state.begun;
        state.begun += 1;
        state.exchanges.insert(number, None);
        Exchange { activity: self.clone(), number }
    }

    /// Since when the daemon has waited for the client, if it does, and what for.
    pub fn waiting(&self) -> Option<(Instant, Wait)> {
        let state = lock(&self.state);
        if state.exchanges.is_empty() {
            return Some((
                state.idle_since,
                if state.begun == 0 { Wait::FirstRequest } else { Wait::Request },
            ));
        }
        state.exchanges.values().flatten().min().map(|&since| (since, Wait::Reading))
    }

    /// Completes once the client has kept the daemon waiting for `extra` beyond the limit.
    pub async fn overdue(&self, extra: Duration) -> Wait {
        let ConnectionLimits { to_ask, to_go_on, .. } = self.limits;
        loop {
            // A deadline only ever moves away, so nothing has to cut this sleep short.
            let now = Instant::now();
            let (since, wait) = self.waiting().unwrap_or((now, Wait::Request));
            let deadline = since + extra + if wait == Wait::FirstRequest { to_ask } else { to_go_on };
            if deadline <= now {
                return wait;
            }
            sleep_until(deadline).await;
        }
    }
}

/// What the daemon can wait for.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Wait {
    FirstRequest,
    Request,
    Reading,
}

impl Exchange {
    /// Notes that from now on it is the client's turn, or the daemon's.
    pub fn wait_for_client(&self, is_its_turn: bool) {
        lock(&self.activity.state).exchanges.insert(self.number, is_its_turn.then(Instant::now));
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let mut state = lock(&self.activity.state);
        state.exchanges.remove(&self.number);
        state.idle_since = Instant::now();
    }
}
