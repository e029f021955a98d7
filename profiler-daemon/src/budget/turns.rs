//! Has queries and merges of history take turns. A query sizes its answer by the memory that is free, so beside a merge
//! it would be thinned or refused.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::Budget;
use crate::sync::lock;
use crate::time::Monotonic;

/// A merge that has run for this long may hang on the disk, and no longer holds up queries.
const LONGEST_MERGE: Duration = Duration::from_secs(15);
/// Every merge waits this long for brief queries, and for those that the merge before it has held up. Otherwise merges
/// that follow each other would take the memory again before those have any.
const HANDOVER: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Turns {
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    /// Those that run or wait.
    queries: usize,
    /// Those among them that get the [`HANDOVER`].
    urgent: usize,
    merging_since: Option<Monotonic>,
}

/// Holds up the next merge, until it is dropped.
pub struct QueryTurn<'a> {
    turns: &'a Turns,
    is_urgent: bool,
}

/// Holds up the queries that do not fit beside it, until it is dropped. There is at most one at a time.
pub struct MergeTurn<'a>(&'a Turns);

impl Budget {
    /// Waits for the merge that is running, unless `bytes` fit beside it.
    pub fn begin_query(&self, bytes: usize) -> QueryTurn<'_> {
        self.take_turn(bytes, false)
    }

    /// The same for a step that reads no history, and so is soon over.
    pub fn begin_brief_query(&self, bytes: usize) -> QueryTurn<'_> {
        self.take_turn(bytes, true)
    }

    fn take_turn(&self, bytes: usize, is_brief: bool) -> QueryTurn<'_> {
        let turns = &self.0.turns;
        let mut state = lock(&turns.state);
        let merge = state.merging_since.filter(|_| self.headroom() < bytes);
        let is_urgent = is_brief || merge.is_some();
        state.queries += 1;
        state.urgent += usize::from(is_urgent);
        if let Some(since) = merge {
            let left = since + LONGEST_MERGE - Monotonic::now();
            drop(turns.ended.wait_timeout_while(state, left, |it| it.merging_since == Some(since)));
        }
        QueryTurn { turns, is_urgent }
    }

    /// Waits for queries to end, but no longer than `patience`, since more may keep coming.
    pub fn begin_merge(&self, patience: Duration) -> MergeTurn<'_> {
        let turns = &self.0.turns;
        let wait = |state, time, is_busy: fn(&mut State) -> bool| {
            turns.ended.wait_timeout_while(state, time, is_busy).unwrap_or_else(PoisonError::into_inner).0
        };
        let state = wait(lock(&turns.state), patience, |it| it.queries > 0);
        let mut state = wait(state, HANDOVER.saturating_sub(patience), |it| it.urgent > 0);
        state.merging_since = Some(Monotonic::now());
        MergeTurn(turns)
    }
}

impl Drop for QueryTurn<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.turns.state);
        state.queries -= 1;
        state.urgent -= usize::from(self.is_urgent);
        self.turns.ended.notify_all();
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
        [Duration::from_mins(1), Duration::ZERO].into_iter().for_each(check_handover);
    }

    #[test]
    fn answer_that_does_not_fit_beside_a_merge_is_granted_after_it() {
        const TIB: usize = 1 << 40;
        let budget = Budget::new(TIB, 0);
        let merge = (budget.reserve(TIB / 4 * 3).unwrap(), budget.begin_merge(Duration::ZERO));
        assert!(budget.replies().reserve(1 << 20).is_ok());
        thread::scope(|scope| {
            let answer = scope.spawn(|| budget.replies().reserve(TIB / 2));
            while lock(&budget.0.turns.state).urgent == 0 && !answer.is_finished() {
                thread::yield_now();
            }
            drop(merge);
            assert!(answer.join().unwrap().is_ok());
        });
    }

    #[test]
    fn merge_that_cannot_wait_for_every_query_waits_for_a_brief_one() {
        let budget = Budget::unbounded();
        let (_long, brief) = (budget.begin_query(0), budget.begin_brief_query(0));
        thread::scope(|scope| {
            scope.spawn(|| std::mem::forget(budget.begin_merge(Duration::ZERO)));
            thread::sleep(Duration::from_millis(100));
            assert!(lock(&budget.0.turns.state).merging_since.is_none());
            drop(brief);
        });
    }

    fn check_handover(patience: Duration) {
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
            let _next = budget.begin_merge(patience);
            assert_eq!(query.join().unwrap(), (1, false));
        });
    }
}
