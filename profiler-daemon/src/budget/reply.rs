//! Room for the answers to queries, whose size clients choose.

use std::collections::HashMap;
use std::sync::Mutex;
use std::thread::{self, ThreadId};
use std::time::Duration;

use super::turns::QueryTurn;
use super::{Budget, Hold, Part, Reservation, Shed};
use crate::model::QueryError;
use crate::sync::lock;
use crate::time::Monotonic;

/// How long an answer waits for others to be finished, before it makes do with what they leave.
const TIMEOUT: Duration = Duration::from_secs(10);

/// An answer of this size fits in the plan's margin.
const SMALL_BYTES: usize = 512 << 10;

/// What each answer that is being built has been granted. One thread builds it, through layers that know nothing
/// of budgets, so it is found by that thread.
pub(super) type Grants = Mutex<HashMap<ThreadId, Option<(Reservation, Hold)>>>;

/// A budget's room for answers.
#[derive(Clone, Copy)]
pub struct Replies<'a>(pub(super) &'a Budget);

impl<'a> Replies<'a> {
    /// Runs `job`, which builds an answer. What it is granted is kept for it until it ends.
    pub fn scope<T>(self, job: impl FnOnce() -> T) -> T {
        struct End<'a>(&'a Grants);
        impl Drop for End<'_> {
            fn drop(&mut self) {
                lock(self.0).remove(&thread::current().id());
            }
        }
        let end = End(&self.0.0.grants);
        lock(end.0).insert(thread::current().id(), None);
        job()
    }

    /// Replaces this thread's grant. Outside [`Replies::scope`], nothing is kept.
    fn keep(self, grant: Option<(Reservation, Hold)>) {
        if let Some(slot) = lock(&self.0.0.grants).get_mut(&thread::current().id()) {
            *slot = grant;
        }
    }

    /// Gives back what this thread was granted, and returns what it could be granted now.
    pub fn available(self) -> usize {
        self.keep(None);
        // The rest is for the symbols of the frames that arrive meanwhile.
        let headroom = self.0.headroom();
        (headroom - self.0.plan().buffer.min(headroom / 4)).max(SMALL_BYTES)
    }

    /// Grants this thread `bytes` more than it has allocated so far. False if they do not fit.
    pub fn grant(self, bytes: usize) -> bool {
        let Some(reservation) = (bytes <= self.available()).then(|| self.0.reserve(bytes)).flatten() else {
            return bytes <= SMALL_BYTES;
        };
        self.keep(Some((reservation, self.0.hold(Part::Replies, bytes))));
        true
    }

    /// Grants this thread `bytes` for something that cannot be thinned, after a wait if need be.
    pub fn reserve(self, bytes: usize) -> Result<(), QueryError> {
        let _turn = self.after_merge(bytes);
        if self.wait_for(bytes) >= bytes && self.grant(bytes) {
            return Ok(());
        }
        self.0.shed(Shed::Reply);
        Err(QueryError::no_memory())
    }

    /// Waits for a merge of history, if `bytes` are not available beside it.
    pub fn after_merge(self, bytes: usize) -> QueryTurn<'a> {
        self.keep(None);
        self.0.begin_brief_query(if bytes > SMALL_BYTES {
            bytes.saturating_add(self.0.plan().buffer)
        } else {
            0
        })
    }

    /// What `acquire` gives, such as a lock, at a moment when no large answer is being built.
    pub fn in_turn<T>(self, acquire: impl Fn() -> T) -> T {
        let deadline = Monotonic::now() + TIMEOUT;
        loop {
            let (acquired, plan) = (acquire(), self.0.plan());
            if !plan.is_bounded()
                || self.0.held(Part::Replies) < (plan.ceiling - plan.low_watermark) / 3
                || Monotonic::now() > deadline
            {
                return acquired;
            }
            drop(acquired);
            thread::sleep(Duration::from_millis(10));
        }
    }

    /// Has debug information evicted, and waits a little for `bytes` to become available. Returns what is.
    pub fn wait_for(self, bytes: usize) -> usize {
        let (budget, deadline) = (self.0, Monotonic::now() + TIMEOUT / 5);
        if self.available() < bytes {
            // Earlier answers have left free pages behind.
            super::trim_heap();
        }
        loop {
            let available = self.available();
            let evictable = budget.symbol_bytes().saturating_sub(budget.plan().symbols_share);
            if available >= bytes || evictable + budget.reserved() == 0 || Monotonic::now() > deadline {
                return available;
            }
            budget.ask_for_room();
            thread::sleep(Duration::from_millis(10));
        }
    }
}
