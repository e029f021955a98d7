//! Chooses between a timer and a wake-up by the BPF programs, whichever wakes the daemon less often.

use std::time::Duration;

use profiler_common::Patience;

use crate::time::Monotonic;

/// Files are closed, and a restarted unit's cgroup is found, within some ticks of a process's start or end.
const KEEP_TICKING: Duration = Duration::from_secs(10);

/// What the latest drains have found.
pub struct Timer {
    /// When one last had a record that could not wait for long, and when one had any.
    hurried_at: Monotonic,
    busy_at: Monotonic,
    /// When one last had a process's start or end.
    changed_at: Monotonic,
}

impl Timer {
    pub fn new(now: Monotonic) -> Self {
        Self { hurried_at: now, busy_at: now, changed_at: now }
    }

    /// Notes that a process has begun or ended at `now`.
    pub fn note_change(&mut self, now: Monotonic) {
        self.changed_at = now;
    }

    /// The timer after a drain at `now`, whose processes have at least `patience`. It is none if there were none.
    ///
    /// After a record that has come alone, the timer would most likely find nothing.
    pub fn after(&mut self, now: Monotonic, patience: Option<Patience>) -> Option<Patience> {
        let follows =
            |earlier: &mut Monotonic, it: Patience| now - std::mem::replace(earlier, now) < 3 * it.duration();
        let hurried = patience.filter(|&it| it < Patience::LONGEST && follows(&mut self.hurried_at, it));
        let is_busy = patience.is_some() && follows(&mut self.busy_at, Patience::LONGEST);
        hurried.or((is_busy || now - self.changed_at < KEEP_TICKING).then_some(Patience::LONGEST))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timer_runs_only_while_records_follow_each_other() {
        let (mut timer, at) =
            (Timer::new(Monotonic(0)), |millis| Monotonic(0) + Duration::from_millis(millis));
        let (short, long) = (Some(Patience::SHORTEST), Some(Patience::LONGEST));
        let drains =
            [(1000, None), (20_000, short), (20_010, short), (20_026, None), (20_500, short), (21_500, None)];
        assert_eq!(
            drains.map(|(millis, it)| timer.after(at(millis), it)),
            [long, None, short, None, long, None]
        );
        timer.note_change(at(30_000));
        assert_eq!([39_000, 41_000].map(|millis| timer.after(at(millis), None)), [long, None]);
    }
}
