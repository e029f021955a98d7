//! Bounds on what clients can have the daemon do at once. `docs/reference/api.md` states them.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::sync::Semaphore;

use super::clients::Account;
use super::error::ApiError;
use crate::budget::Budget;
use crate::sync::lock;

/// Queries and renderings that run at once. Each holds a whole profile in memory.
pub(super) const WORKERS: usize = 4;
/// Requests about history that run or wait for a worker.
pub(super) const MOST_QUERIES: usize = 64;
/// Requests with `seconds`, and streams.
pub(super) const MOST_LIVE: usize = 32;
/// Further places of either kind, for clients that have fewer than [`FAIR_SHARE`].
const RESERVE: usize = 16;
const FAIR_SHARE: usize = 4;

/// One client's lasting rate, and how many requests it may be ahead of that.
pub(super) const REQUESTS_PER_SECOND: u32 = 200;
pub(super) const BURST: u32 = 1_000;
/// One client's requests in progress, of any kind.
pub(super) const MOST_REQUESTS: usize = 256;
/// A client that has left this much unread gets no further reply.
pub(super) const MOST_UNREAD_BYTES: usize = 32 << 20;

pub(super) const LONGEST_URL: usize = 16 << 10;
/// A browser sends the cookies of every program on `localhost`.
pub(super) const MOST_HEADER_BYTES: usize = 32 << 10;
pub(super) const MOST_BODY_BYTES: usize = 64 << 10;

/// How many connections there may be, and how long each may keep the daemon waiting.
#[derive(Clone, Copy, Debug)]
pub(super) struct ConnectionLimits {
    pub count: usize,
    /// For the handshake and the first request's head; and again for any request's body.
    pub to_ask: Duration,
    /// For the next request's head; and for taking the next piece of a reply.
    pub to_go_on: Duration,
}

impl Default for ConnectionLimits {
    fn default() -> Self {
        // Sampling needs descriptors more than clients do.
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let count = (descriptors / 4).clamp(1, 512) as usize;
        Self { count, to_ask: Duration::from_secs(10), to_go_on: Duration::from_secs(60) }
    }
}

type Holders = Arc<Mutex<Vec<Arc<Account>>>>;

/// Places for one kind of request. Whoever finds none is refused.
pub(super) struct Places {
    holders: Holders,
    total: usize,
    kind: &'static str,
}

/// One of the [`Places`], until it is dropped.
pub(super) struct Place {
    holders: Holders,
    holder: Arc<Account>,
}

impl Places {
    pub fn new(total: usize, kind: &'static str) -> Self {
        Self { holders: Holders::default(), total, kind }
    }

    /// A place for the client that this task works for.
    pub fn claim(&self) -> Result<Place, ApiError> {
        let (holder, mut holders) = (Account::current(), lock(&self.holders));
        let own = holders.iter().filter(|other| Arc::ptr_eq(other, &holder)).count();
        let (taken, kind) = (holders.len(), self.kind);
        if taken >= self.total + if own < FAIR_SHARE { RESERVE } else { 0 } {
            return Err(ApiError::busy(format!(
                "{taken} {kind} are in progress: try again when one has ended"
            )));
        }
        holders.push(holder.clone());
        Ok(Place { holders: self.holders.clone(), holder })
    }

    pub fn in_use(&self) -> usize {
        lock(&self.holders).len()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut holders = lock(&self.holders);
        if let Some(index) = holders.iter().position(|other| Arc::ptr_eq(other, &self.holder)) {
            holders.swap_remove(index);
        }
    }
}

/// Runs blocking jobs, a few at a time. Clients take turns, so none waits behind another's backlog.
pub(super) struct Workers {
    permits: Arc<Semaphore>,
    budget: Budget,
}

impl Workers {
    pub fn new(count: usize, budget: &Budget) -> Self {
        Self { permits: Arc::new(Semaphore::new(count)), budget: budget.clone() }
    }

    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Budget) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let turn = Account::current().turns.clone().acquire_owned().await.map_err(ApiError::internal)?;
        let worker = self.permits.clone().acquire_owned().await.map_err(ApiError::internal)?;
        blocking(self.budget.clone(), move |budget| {
            // A job runs on after its client has left, so it is the job that holds the permits.
            let _permits = (worker, turn);
            job(budget)
        })
        .await
    }
}

/// Runs `job` off the async threads. The caller bounds how many there are.
pub(super) async fn blocking<T: Send + 'static>(
    budget: Budget,
    job: impl FnOnce(&Budget) -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(move || budget.replies().scope(|| job(&budget)))
        .await
        .map_err(ApiError::internal)?
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::api::clients::{Accounts, Client, Lane};
    use crate::model::Uid;

    fn account(user: u32) -> Arc<Account> {
        Accounts::default().of(Client::User(Uid(user)), Lane::Queries, Instant::now())
    }

    #[tokio::test]
    async fn greedy_client_leaves_the_reserve_to_others() {
        let (places, mut held) = (Places::new(MOST_LIVE, "tests"), Vec::new());
        for user in 0..6 {
            held.push(
                account(user).scope(async { Vec::from_iter((0..99).flat_map(|_| places.claim())) }).await,
            );
        }
        assert_eq!(held.iter().map(Vec::len).collect::<Vec<_>>(), [MOST_LIVE, 4, 4, 4, 4, 0]);
        drop(held);
        assert_eq!(places.in_use(), 0);
    }

    #[tokio::test]
    async fn newcomer_does_not_wait_behind_a_backlog() {
        let (workers, order) =
            (Arc::new(Workers::new(1, &Budget::unbounded())), Arc::new(Mutex::new(Vec::new())));
        let gate = workers.permits.acquire().await.unwrap();
        let (accounts, mut jobs) = ([account(0), account(1)], tokio::task::JoinSet::new());
        for user in [0; 50].into_iter().chain([1]) {
            let (workers, order) = (workers.clone(), order.clone());
            let job = move |_: &Budget| {
                lock(&order).push(user);
                Ok(())
            };
            jobs.spawn(accounts[user].clone().scope(async move { workers.run(job).await }));
            tokio::task::yield_now().await;
        }
        drop(gate);
        jobs.join_all().await;
        assert_eq!(lock(&order).iter().position(|&user| user == 1), Some(WORKERS));
    }
}
