//! Has queries and merges of history take turns. A query sizes its answer by the memory that is free, so beside a merge
//! it would be thinned or refused.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::Budget;
use crate::sync::lock;
use crate::time::Monotonic;

/// A merge that has run for this long may hang on the disk, and no longer holds up queries.
const LONGEST_MERGE: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct Turns {
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    /// Those that run or wait.
    queries: usize,
    merging_since: Option<Monotonic>,
}

/// Holds up the next merge, until it is dropped.
pub struct QueryTurn<'a>(&'a Turns);

/// Holds up the queries that do not fit beside it, until it is dropped. There is at most one at a time.
pub struct MergeTurn<'a>(&'a Turns);

impl Budget {
    /// Waits for the merge that is running, unless `bytes` fit beside it.
    pub fn begin_query(&self, bytes: usize) -> QueryTurn<'_> {
        let turns = &self.0.turns;
        let mut state = lock(&turns.state);
        state.queries += 1;
        if let Some(since) = state.merging_since.filter(|_| self.headroom() < bytes) {
            let left = since + LONGEST_MERGE - Monotonic::now();
            drop(turns.ended.wait_timeout_while(state, left, |it| it.merging_since == Some(since)));
        }
        QueryTurn(turns)
    }

    /// Waits for queries to end, but no longer than `patience`, since more may keep coming.
    pub fn begin_merge(&self, patience: Duration) -> MergeTurn<'_> {
        let turns = &self.0.turns;
        let waited = turns.ended.wait_timeout_while(lock(&turns.state), patience, |it| it.queries > 0);
        waited.unwrap_or_else(PoisonError::into_inner).0.merging_since = Some(Monotonic::now());
        MergeTurn(turns)
    }
}

impl Drop for QueryTurn<'_> {
    fn drop(&mut self) {
        lock(&self.0.state).queries -= 1;
        self.0.ended.notify_all();
    }
}

impl Drop for MergeTurn<'_> {
    fn drop(&mut self) {
        lock(&self.0.state).merging_since = None;
        self.0.ended.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn query_that_does_not_fit_beside_a_merge_runs_before_the_next() {
        let budget = Budget::unbounded();
        let state = || {
            let state = lock(&budget.0.turns.state);
            (state.queries, state.merging_since.is_some())
        };
        let merge = budget.begin_merge(Duration::ZERO);
        drop(budget.begin_query(0));
        thread::scope(|scope| {
            let query = scope.spawn(|| {
                let _turn = budget.begin_query(usize::MAX);
                thread::sleep(Duration::from_millis(50));
                state()
            });
            while state().0 == 0 {
                thread::yield_now();
            }
            thread::sleep(Duration::from_millis(100));
            drop(merge);
            let _next = budget.begin_merge(Duration::from_mins(1));
            assert_eq!(query.join().unwrap(), (1, false));
        });
    }
}
