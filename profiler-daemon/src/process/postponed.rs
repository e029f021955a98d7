//! Lets the samples of a settled process gather before they are unwound.
//!
//! At the usual rate, most of a sample's cost is that its process's tables have left the CPU's caches since
//! the last one. But what has to be read from the living process may be gone after a wait. So a process
//! waits only for a small part of the time for which it has been busy without any such change.

use std::time::Duration;

use hashbrown::HashMap;

use super::state::Process;
use crate::capture::{Drained, Event, EventKind};
use crate::model::Pid;
use crate::time::Monotonic;

/// A shorter delay is not worth it: one drain of the ring gathers about as much.
const SHORTEST: Duration = Duration::from_millis(20);
const LONGEST: Duration = Duration::from_millis(250);
/// The wait is at most one part in this many of the time since code may last have been freed.
const PART_OF_STABLE: u32 = 200;
/// And one in this many of the time since a thread began or ended, or code was mapped.
const PART_OF_QUIET: u32 = 8;
/// A process without a sample for this long starts over.
const FORGET_AFTER: Duration = Duration::from_secs(5);
const MAX_BYTES: usize = 1 << 20;

/// The postponed samples.
#[derive(Default)]
pub struct Postponed {
    activities: HashMap<Pid, RecentActivity>,
    waiting: HashMap<Pid, Vec<Event>>,
    /// When the first of them is due. The others go with it, which saves wake-ups of the symbolizer.
    due: Option<Monotonic>,
    bytes: usize,
    tidied: Monotonic,
}

/// What a process has done lately.
#[derive(Default)]
struct RecentActivity {
    busy_since: Monotonic,
    sampled: Monotonic,
    /// When it last had an event that was no sample, or was found in other cgroups.
    disturbed: Monotonic,
    cgroups: Option<u64>,
}

impl RecentActivity {
    fn max_delay(&self, process: &Process) -> Duration {
        if process.has_ended() {
            return Duration::ZERO;
        }
        let stable = self.sampled - self.busy_since.max(process.program.stable_since());
        (stable / PART_OF_STABLE).min((self.sampled - self.disturbed) / PART_OF_QUIET).min(LONGEST)
    }
}

impl Postponed {
    /// Keeps the samples of `batch` that can wait for a later one. If `is_urgent`, none can.
    pub fn postpone(&mut self, batch: &mut Drained, is_urgent: bool, processes: &HashMap<Pid, Process>) {
        self.split_batch(batch, is_urgent, |pid, activity| {
            processes.get(&pid).map_or(Duration::ZERO, |it| activity.max_delay(it))
        });
    }

    /// When the next batch is needed, even an empty one.
    pub fn due(&self) -> Monotonic {
        self.due.unwrap_or(Monotonic::NEVER)
    }

    /// Takes samples out of `batch`, and puts in those that are due. Each process's events stay in order.
    fn split_batch(
        &mut self,
        batch: &mut Drained,
        is_urgent: bool,
        max_delay: impl Fn(Pid, &RecentActivity) -> Duration,
    ) {
        let incoming = std::mem::take(&mut batch.events);
        if is_urgent {
            self.release(&mut batch.events);
        }
        batch.events.reserve(incoming.len());
        for event in incoming {
            let (pid, time) = (event.pid, event.time);
            if let EventKind::Sample(origin, _) = &event.kind {
                let activity = self
                    .activities
                    .entry(pid)
                    .or_insert(RecentActivity { busy_since: time, ..RecentActivity::default() });
                if activity.cgroups.replace(origin.cgroups) != Some(origin.cgroups) {
                    activity.disturbed = time;
                }
                activity.sampled = time;
                let wait = if is_urgent { Duration::ZERO } else { max_delay(pid, activity) };
                if wait >= SHORTEST {
                    self.due = Some(self.due.unwrap_or(Monotonic::NEVER).min(time + wait));
                    self.bytes += event.bytes();
                    self.waiting.entry(pid).or_default().push(event);
                    continue;
                }
            } else if let Some(activity) = self.activities.get_mut(&pid) {
                activity.disturbed = time;
            }
            batch.events.extend(self.waiting.remove(&pid).into_iter().flatten());
            batch.events.push(event);
        }
        if self.bytes > MAX_BYTES || self.due.is_some_and(|due| due <= batch.until) {
            self.release(&mut batch.events);
        }
        if batch.until - self.tidied > FORGET_AFTER / 4 {
            self.tidied = batch.until;
            self.activities.retain(|_, activity| batch.until - activity.sampled < FORGET_AFTER);
            self.activities.shrink_to(self.activities.len() * 2);
        }
    }

    fn release(&mut self, events: &mut Vec<Event>) {
        events.extend(self.waiting.drain().flat_map(|(_, samples)| samples));
        (self.due, self.bytes) = (None, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budget::Budget;
    use crate::capture::{Origin, RawSample};
    use crate::runtime::Shared;
    use crate::target::NoHints;
    use crate::trace::UpdateBuffer;

    const SETTLED: u32 = 1;
    const YOUNG: u32 = 2;

    /// Sifts events, each of a pid at a millisecond and a sample or not, and returns the times of what goes on.
    fn split_batch(
        postponed: &mut Postponed,
        events: &[(u32, u64, bool)],
        until: u64,
        is_urgent: bool,
    ) -> Vec<u64> {
        let event = |&(pid, millis, is_sample): &(u32, u64, bool)| {
            let sample = RawSample {
                trigger: crate::trace::Trigger::Clock { period: 1 },
                weight: 1,
                cpu_time: 0,
                kernel_frames: Vec::new(),
                user: None,
            };
            let kind = if is_sample {
                EventKind::Sample(Origin::default(), sample.into())
            } else {
                EventKind::MemoryReplaced
            };
            Event { time: Monotonic(millis * 1_000_000), pid: Pid(pid), tid: Pid(pid).main_thread(), kind }
        };
        let (events, until) = (events.iter().map(event).collect(), Monotonic(until * 1_000_000));
        let mut batch = Drained { events, until, ..Drained::default() };
        postponed.split_batch(
            &mut batch,
            is_urgent,
            |pid, _| if pid.0 == SETTLED { LONGEST } else { Duration::ZERO },
        );
        batch.events.iter().map(|event| event.time.0 / 1_000_000).collect()
    }

    #[test]
    fn samples_wait_until_they_are_due_or_asked_for() {
        let postponed = &mut Postponed::default();
        assert_eq!(
            split_batch(postponed, &[(SETTLED, 1, true), (YOUNG, 2, true), (SETTLED, 3, true)], 10, false),
            [2]
        );
        assert_eq!(split_batch(postponed, &[], 250, false), [0; 0]);
        assert_eq!(split_batch(postponed, &[], 251, false), [1, 3]);
        assert_eq!(split_batch(postponed, &[(SETTLED, 260, true)], 270, false), [0; 0]);
        assert_eq!(split_batch(postponed, &[(SETTLED, 275, true)], 280, true), [260, 275]);
    }

    #[test]
    fn samples_never_see_a_later_event_of_their_process() {
        let postponed = &mut Postponed::default();
        assert_eq!(split_batch(postponed, &[(SETTLED, 1, true), (YOUNG, 2, false)], 10, false), [2]);
        assert_eq!(
            split_batch(postponed, &[(SETTLED, 11, true), (SETTLED, 12, false)], 20, false),
            [1, 11, 12]
        );
    }

    #[test]
    fn only_a_process_that_has_long_been_the_same_waits() {
        let mut process = Process::stub(Pid(SETTLED));
        let at = |seconds| Monotonic(0) + Duration::from_secs(seconds);
        let millis = |process: &Process, busy_since, disturbed| {
            RecentActivity {
                busy_since: at(busy_since),
                sampled: at(100),
                disturbed: at(disturbed),
                cgroups: None,
            }
            .max_delay(process)
            .as_millis()
        };
        assert_eq!(millis(&process, 0, 0), 0);
        process.examine_files(
            &mut Shared::new(UpdateBuffer::new(Default::default()), Box::new(NoHints), Budget::unbounded()),
            at(0),
        );
        assert_eq!(
            [(0, 0), (98, 0), (0, 99)].map(|(busy, disturbed)| millis(&process, busy, disturbed)),
            [250, 10, 125]
        );
        process.program.mappings.is_stale = true;
        assert_eq!(millis(&process, 0, 0), 0);
    }
}
