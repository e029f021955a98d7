//! Turns readings of threads' off-CPU times into the time that is new since the last reading.

use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use profiler_common::{CERTAIN, MIN_SNAPSHOT_WAIT, ThreadTimes, TimesReading, ends};

use crate::model::Tid;
use crate::time::{Monotonic, nanos};
use crate::trace::{Interval, OffCpuUpdate, Owner, WeightedDuration};

/// How much of a thread's times has been reported to history.
#[derive(Clone, Copy)]
struct Reported {
    began: u64,
    until: u64,
    runnable: u64,
    blocked: u64,
}

/// Keeps what has been reported of each thread.
#[derive(Default)]
pub struct Accumulator {
    /// By the index in the table of times, which unlike a thread's id survives `execve`. An entry outlives
    /// the thread's timing, since a snapshot may have read its times just before their end.
    reported: HashMap<u64, Reported>,
    /// The start of the wait whose stack history holds, and up to when that has been reported.
    followed: HashMap<Tid, (u64, u64)>,
    /// The usual nanoseconds from one thread snapshot to the next.
    interval: u64,
}

impl Accumulator {
    pub fn is_empty(&self) -> bool {
        self.reported.is_empty() && self.followed.is_empty()
    }

    /// Records the time between two thread snapshots.
    pub fn note_interval(&mut self, interval: Duration) {
        self.interval =
            if self.interval == 0 { nanos(interval) } else { self.interval.midpoint(nanos(interval)) };
    }

    /// Records that history has the stack of the wait that thread `tid` began at `since`.
    pub fn follow(&mut self, tid: Tid, since: Monotonic) {
        self.followed.insert(tid, (since.0, since.0));
    }

    /// Stops following the waits of the threads that `is_known` refuses.
    pub fn follow_only(&mut self, is_known: impl Fn(Tid) -> bool) {
        self.followed.retain(|&tid, _| is_known(tid));
    }

    /// What is new in `reading`, which is about `owner`.
    pub fn enter(&mut self, reading: &TimesReading, owner: Arc<Owner>) -> OffCpuUpdate {
        let (times, tid) = (&reading.times, Tid(reading.header.tid));
        let fresh = Reported { began: times.began, until: times.began, runnable: 0, blocked: 0 };
        let reported = self.reported.entry(reading.index).or_insert(fresh);
        if reported.began != times.began {
            *reported = fresh;
        }
        let (from, now) = (reported.until, reading.header.time.max(reported.until));
        let since = if times.since == 0 { now } else { times.since.min(now) };
        let woke = if times.woke == 0 { now } else { times.woke.clamp(since, now) };
        // A snapshot reads times that another CPU may be writing. No reading may give more time than has
        // passed.
        let blocked = (times.blocked + (woke - since)).saturating_sub(reported.blocked).min(now - from);
        let runnable =
            (times.runnable + (now - woke)).saturating_sub(reported.runnable).min(now - from - blocked);
        *reported = Reported {
            until: now,
            runnable: reported.runnable + runnable,
            blocked: reported.blocked + blocked,
            ..*reported
        };

        let followed = self.followed.get_mut(&tid).filter(|(followed, _)| *followed == times.since);
        let wait = followed.map(|(_, reported)| {
            let from = std::mem::replace(reported, now).min(now);
            let [from, woke, until] = [from, woke.max(from), now].map(Monotonic);
            WeightedDuration {
                blocked: from..woke,
                runnable: woke..until,
                factor: factor(times, now - since, self.interval),
            }
        });
        if reading.ends != ends::NOTHING {
            self.followed.remove(&tid);
        }
        OffCpuUpdate::Interval(Box::new(Interval {
            owner,
            span: Monotonic(from)..Monotonic(now),
            nanos: [now - from - runnable - blocked, runnable, blocked],
            wait,
            ends_wait: reading.ends != ends::NOTHING,
        }))
    }
}

/// How many waits of `length` nanoseconds one stands for: the inverse of its chance to get a stack, either at
/// its switch or from a thread snapshot. So a long wait is exact, however rarely switches are copied.
fn factor(times: &ThreadTimes, length: u64, interval: u64) -> f64 {
    let at_switch = times.copy_chance as f64 / CERTAIN as f64;
    let by_snapshot = (length.saturating_sub(MIN_SNAPSHOT_WAIT) as f64 / interval.max(1) as f64).min(1.0);
    let chance = at_switch + by_snapshot - at_switch * by_snapshot;
    if chance > 0.0 { chance.recip() } else { 1.0 }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;
    use crate::formats::tests::fixture::task;
    use crate::model::Uid;
    use crate::trace::{ProcessKey, ThreadKey};

    fn enter(accumulator: &mut Accumulator, time: u64, times: ThreadTimes) -> Interval {
        enter_with(accumulator, time, times, ends::NOTHING)
    }

    fn enter_with(accumulator: &mut Accumulator, time: u64, times: ThreadTimes, ends: u64) -> Interval {
        let mut reading = TimesReading { times, ends, ..TimesReading::zeroed() };
        reading.header.time = time;
        let (process, thread) = (ProcessKey(1), ThreadKey::fresh());
        match accumulator
            .enter(&reading, Arc::new(Owner { process, thread, task: task(0, "", ""), user: Uid::ROOT }))
        {
            OffCpuUpdate::Interval(interval) => *interval,
            _ => unreachable!(),
        }
    }

    #[test]
    fn wait_in_progress_counts_once() {
        let mut accumulator = Accumulator::default();
        let asleep = ThreadTimes { began: 100, since: 110, copy_chance: CERTAIN, ..ThreadTimes::zeroed() };
        accumulator.follow(Tid(0), Monotonic(110));
        assert_eq!(enter(&mut accumulator, 150, asleep).nanos, [10, 0, 40]);
        let woken = enter(&mut accumulator, 200, ThreadTimes { woke: 180, ..asleep });
        assert_eq!(woken.nanos, [0, 20, 30]);
        let wait = woken.wait.unwrap();
        assert_eq!([wait.blocked, wait.runnable].map(|it| (it.start.0, it.end.0)), [(150, 180), (180, 200)]);
        let running = ThreadTimes { blocked: 70, runnable: 25, since: 0, ..asleep };
        assert_eq!(enter(&mut accumulator, 300, running).nanos, [95, 5, 0]);
    }

    #[test]
    fn reading_that_comes_after_the_last_repeats_nothing() {
        let (mut accumulator, times) =
            (Accumulator::default(), ThreadTimes { began: 100, ..ThreadTimes::zeroed() });
        assert_eq!(enter_with(&mut accumulator, 200, times, ends::TIMING).nanos, [100, 0, 0]);
        assert_eq!(enter(&mut accumulator, 201, times).nanos, [1, 0, 0]);
        assert_eq!(enter(&mut accumulator, 500, ThreadTimes { began: 450, ..times }).nanos, [50, 0, 0]);
    }

    #[test]
    fn torn_reading_gives_no_more_than_the_time_that_passed() {
        let torn = ThreadTimes { began: 100, since: 110, blocked: 80, runnable: 10, ..ThreadTimes::zeroed() };
        assert_eq!(enter(&mut Accumulator::default(), 200, torn).nanos, [0, 0, 100]);
    }

    #[test]
    fn short_wait_stands_for_many_and_a_long_one_for_itself() {
        let times = ThreadTimes { copy_chance: CERTAIN / 64, ..ThreadTimes::zeroed() };
        assert_eq!([10_000, 1_000_000_000].map(|length| factor(&times, length, 50_000_000)), [64.0, 1.0]);
    }
}
