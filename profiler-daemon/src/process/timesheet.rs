//! Turns readings of threads' clocks into the time that is new since the last.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use profiler_common::{CERTAIN, Spent, ThreadClock, YOUNGEST_READ, ends};

use crate::model::Tid;
use crate::time::{Monotonic, nanos};
use crate::trace::{Credit, Owner, Shift, WaitUpdate};

/// How much of a clock history has been told.
#[derive(Clone, Copy)]
struct Told {
    began: u64,
    until: u64,
    runnable: u64,
    blocked: u64,
}

/// What history has been told of each thread.
#[derive(Default)]
pub struct Timesheet {
    /// By the index of the clock, which unlike a thread's id survives `execve`. An entry outlives its clock, since a
    /// census may have read that just before its end.
    told: HashMap<u64, Told>,
    /// The start of the wait whose stack history holds, and up to when that has been credited.
    followed: HashMap<Tid, (u64, u64)>,
    /// The usual nanoseconds from one census to the next.
    interval: u64,
}

impl Timesheet {
    pub fn is_empty(&self) -> bool {
        self.told.is_empty() && self.followed.is_empty()
    }

    /// Takes note of the time between two censuses.
    pub fn note_interval(&mut self, interval: Duration) {
        self.interval =
            if self.interval == 0 { nanos(interval) } else { self.interval.midpoint(nanos(interval)) };
    }

    /// Takes note that history has the stack of the wait that thread `tid` began at `since`.
    pub fn follow(&mut self, tid: Tid, since: Monotonic) {
        self.followed.insert(tid, (since.0, since.0));
    }

    /// Stops following the waits of the threads that `is_known` refuses.
    pub fn follow_only(&mut self, is_known: impl Fn(Tid) -> bool) {
        self.followed.retain(|&tid, _| is_known(tid));
    }

    /// What is new in `spent`, which is about `owner`.
    pub fn enter(&mut self, spent: &Spent, owner: Arc<Owner>) -> WaitUpdate {
        let (clock, tid) = (&spent.clock, Tid(spent.header.tid));
        let fresh = Told { began: clock.began, until: clock.began, runnable: 0, blocked: 0 };
        let told = self.told.entry(spent.task).or_insert(fresh);
        if told.began != clock.began {
            *told = fresh;
        }
        let (from, now) = (told.until, spent.header.time.max(told.until));
        let since = if clock.since == 0 { now } else { clock.since.min(now) };
        let woke = if clock.woke == 0 { now } else { clock.woke.clamp(since, now) };
        // A census reads a clock that another CPU may be writing. No reading may give more time than has passed.
        let blocked = (clock.blocked + (woke - since)).saturating_sub(told.blocked).min(now - from);
        let runnable =
            (clock.runnable + (now - woke)).saturating_sub(told.runnable).min(now - from - blocked);
        *told =
            Told { until: now, runnable: told.runnable + runnable, blocked: told.blocked + blocked, ..*told };

        let followed = self.followed.get_mut(&tid).filter(|(followed, _)| *followed == clock.since);
        let credit = followed.map(|(_, credited)| {
            let from = std::mem::replace(credited, now).min(now);
            let [from, woke, until] = [from, woke.max(from), now].map(Monotonic);
            Credit {
                blocked: from..woke,
                runnable: woke..until,
                factor: factor(clock, now - since, self.interval),
            }
        });
        if spent.ends != ends::NOTHING {
            self.followed.remove(&tid);
        }
        WaitUpdate::Shift(Box::new(Shift {
            owner,
            span: Monotonic(from)..Monotonic(now),
            nanos: [now - from - runnable - blocked, runnable, blocked],
            credit,
            ends_wait: spent.ends != ends::NOTHING,
        }))
    }
}

/// How many waits of `length` nanoseconds one stands for: the inverse of its chance to get a stack, either at
/// its switch or from a census. So a long wait is exact, however rarely switches are copied.
fn factor(clock: &ThreadClock, length: u64, interval: u64) -> f64 {
    let at_switch = clock.odds as f64 / CERTAIN as f64;
    let by_census = (length.saturating_sub(YOUNGEST_READ) as f64 / interval.max(1) as f64).min(1.0);
    let chance = at_switch + by_census - at_switch * by_census;
    if chance > 0.0 { chance.recip() } else { 1.0 }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;
    use crate::formats::tests::fixture::task;
    use crate::model::Uid;
    use crate::trace::{ProcessKey, ThreadKey};

    fn enter(sheet: &mut Timesheet, time: u64, clock: ThreadClock) -> Shift {
        enter_with(sheet, time, clock, ends::NOTHING)
    }

    fn enter_with(sheet: &mut Timesheet, time: u64, clock: ThreadClock, ends: u64) -> Shift {
        let mut spent = Spent { clock, ends, ..Spent::zeroed() };
        spent.header.time = time;
        let (process, thread) = (ProcessKey(1), ThreadKey::fresh());
        match sheet.enter(&spent, Arc::new(Owner { process, thread, task: task(0, "", ""), user: Uid::ROOT }))
        {
            WaitUpdate::Shift(shift) => *shift,
            _ => unreachable!(),
        }
    }

    #[test]
    fn wait_in_progress_counts_once() {
        let mut sheet = Timesheet::default();
        let asleep = ThreadClock { began: 100, since: 110, odds: CERTAIN, ..ThreadClock::zeroed() };
        sheet.follow(Tid(0), Monotonic(110));
        assert_eq!(enter(&mut sheet, 150, asleep).nanos, [10, 0, 40]);
        let woken = enter(&mut sheet, 200, ThreadClock { woke: 180, ..asleep });
        assert_eq!(woken.nanos, [0, 20, 30]);
        let credit = woken.credit.unwrap();
        assert_eq!(
            [credit.blocked, credit.runnable].map(|it| (it.start.0, it.end.0)),
            [(150, 180), (180, 200)]
        );
        let running = ThreadClock { blocked: 70, runnable: 25, since: 0, ..asleep };
        assert_eq!(enter(&mut sheet, 300, running).nanos, [95, 5, 0]);
    }

    #[test]
    fn reading_that_comes_after_the_last_repeats_nothing() {
        let (mut sheet, clock) = (Timesheet::default(), ThreadClock { began: 100, ..ThreadClock::zeroed() });
        assert_eq!(enter_with(&mut sheet, 200, clock, ends::CLOCK).nanos, [100, 0, 0]);
        assert_eq!(enter(&mut sheet, 201, clock).nanos, [1, 0, 0]);
        assert_eq!(enter(&mut sheet, 500, ThreadClock { began: 450, ..clock }).nanos, [50, 0, 0]);
    }

    #[test]
    fn torn_reading_gives_no_more_than_the_time_that_passed() {
        let torn = ThreadClock { began: 100, since: 110, blocked: 80, runnable: 10, ..ThreadClock::zeroed() };
        assert_eq!(enter(&mut Timesheet::default(), 200, torn).nanos, [0, 0, 100]);
    }

    #[test]
    fn short_wait_stands_for_many_and_a_long_one_for_itself() {
        let clock = ThreadClock { odds: CERTAIN / 64, ..ThreadClock::zeroed() };
        assert_eq!([10_000, 1_000_000_000].map(|length| factor(&clock, length, 50_000_000)), [64.0, 1.0]);
    }
}
