//! Tells clients apart, and keeps account of what each asks of the daemon.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

use super::error::ApiError;
use super::limits::{BURST, MOST_REQUESTS, REQUESTS_PER_SECOND, WORKERS};
use crate::model::Uid;
use crate::sync::lock;

/// From this many accounts on, those that a new one would equal are forgotten.
const FORGET_FROM: usize = 256;
/// What one request takes of the rate.
const INTERVAL: Duration = Duration::from_micros(1_000_000 / REQUESTS_PER_SECOND as u64);

/// Whom the limits apply to.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub(super) enum Client {
    /// On loopback, anybody can take any address.
    User(Uid),
    Network(IpAddr),
}

impl Client {
    pub fn new(address: SocketAddr, user: Option<Uid>) -> Self {
        match (user, address.ip().to_canonical()) {
            (Some(user), _) => Self::User(user),
            (None, ip) if ip.is_loopback() => Self::Network(Ipv6Addr::LOCALHOST.into()),
            // One machine commonly has a whole /64.
            (None, IpAddr::V6(ip)) => Self::Network(Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into()),
            (None, ip) => Self::Network(ip),
        }
    }
}

/// Each client has an account for each, so that not even its own queries fail its health checks.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub(super) enum Lane {
    Probes,
    Queries,
}

/// What one client has going on.
pub(super) struct Account {
    /// When the requests so far will have been paid for, at the allowed rate.
    paid_at: Mutex<Instant>,
    /// Its requests in progress.
    pub requests: Arc<Semaphore>,
    /// Its jobs that have a worker or are in line for one. The rest wait behind these.
    pub turns: Arc<Semaphore>,
    /// The bytes of replies that it has yet to read.
    pub unread: AtomicUsize,
}

tokio::task_local! {
    static ACCOUNT: Arc<Account>;
}

impl Account {
    fn new(now: Instant) -> Self {
        Self {
            paid_at: Mutex::new(now),
            requests: Arc::new(Semaphore::new(MOST_REQUESTS)),
            turns: Arc::new(Semaphore::new(WORKERS)),
            unread: AtomicUsize::new(0),
        }
    }

    /// The account that this task works for. Work that has none is given one of its own.
    pub fn current() -> Arc<Self> {
        ACCOUNT.try_with(Arc::clone).unwrap_or_else(|_| Arc::new(Self::new(Instant::now())))
    }

    /// Does `work` on this account.
    pub fn scope<F: Future>(self: Arc<Self>, work: F) -> impl Future<Output = F::Output> {
        ACCOUNT.scope(self, work)
    }

    /// Counts a request against the rate. One that is refused does not count.
    pub fn charge(&self, now: Instant) -> Result<(), ApiError> {
        let mut paid_at = lock(&self.paid_at);
        let next = now.max(*paid_at) + INTERVAL;
        if next - now > INTERVAL * BURST {
            return Err(ApiError::busy(format!(
                "you send over {REQUESTS_PER_SECOND} requests a second: wait a second, and ask less often"
            )));
        }
        *paid_at = next;
        Ok(())
    }
}

/// All accounts.
#[derive(Default)]
pub(super) struct Accounts(Mutex<HashMap<(Client, Lane), Arc<Account>>>);

impl Accounts {
    pub fn of(&self, client: Client, lane: Lane, now: Instant) -> Arc<Account> {
        let mut all = lock(&self.0);
        // Only before the table would grow, so that the cost is spread over many new accounts.
        if all.len() >= all.capacity().max(FORGET_FROM) {
            all.retain(|_, account| Arc::strong_count(account) > 1 || *lock(&account.paid_at) > now);
        }
        all.entry((client, lane)).or_insert_with(|| Arc::new(Account::new(now))).clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn burst_passes_and_then_the_stated_rate() {
        let start = Instant::now();
        let account = Account::new(start);
        let passed = |seconds| {
            let now = start + Duration::from_secs(seconds);
            (0..3 * BURST).filter(|_| account.charge(now).is_ok()).count() as u32
        };
        assert_eq!([0, 1, 2, 3_600].map(passed), [BURST, REQUESTS_PER_SECOND, REQUESTS_PER_SECOND, BURST]);
    }

    #[test]
    fn other_addresses_of_one_machine_are_the_same_client() {
        let client = |address: &str| Client::new(address.parse().unwrap(), None);
        assert_eq!(client("127.0.0.1:1"), client("127.9.9.9:2"));
        assert_eq!(client("[2001:db8::1]:1"), client("[2001:db8::2]:1"));
        assert_ne!(client("[2001:db8::1]:1"), client("[2001:db8:0:1::1]:1"));
        assert_ne!(client("[::ffff:192.0.2.1]:1"), client("[::ffff:192.0.2.2]:1"));
    }

    #[test]
    fn only_accounts_at_rest_are_forgotten() {
        let (accounts, start) = (Accounts::default(), Instant::now());
        let of = |user, now| accounts.of(Client::User(Uid(user)), Lane::Queries, now);
        let held = of(0, start);
        for (user, now) in (1..10_000).map(|user| (user, start + INTERVAL * user)) {
            of(user, now).charge(now).unwrap();
        }
        assert!(lock(&accounts.0).len() <= 4 * FORGET_FROM);
        assert!(Arc::ptr_eq(&held, &of(0, start)));
    }
}
