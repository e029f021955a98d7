//! Unwinds the samples of a patient process together, so that its tables stay in the CPU's caches. While another
//! process keeps the daemon draining often, they gather over several drains.

use std::time::Duration;

use hashbrown::HashMap;
use profiler_common::Patience;

use crate::capture::{Drained, Event, EventKind};
use crate::model::Pid;
use crate::time::Monotonic;

const LONGEST: Duration = Duration::from_millis(250);
/// A sample is kept for a later drain only if it can wait for this many.
const FEWEST_DRAINS: u32 = 4;
const MAX_BYTES: usize = 1 << 20;

/// The postponed samples.
#[derive(Default)]
pub struct Postponed {
    waiting: HashMap<Pid, Vec<Event>>,
    /// When the first of them is due. The others go with it.
    due: Option<Monotonic>,
    bytes: usize,
}

fn patience_of(event: &Event) -> Option<Patience> {
    if let EventKind::Sample(origin, _) = &event.kind {
        Some(origin.patience.max(Patience::SHORTEST))
    } else {
        None
    }
}

impl Postponed {
    /// Takes the samples that can wait out of `batch`, and puts in those that are due: all, if `is_urgent`. Each
    /// process's events stay in order.
    pub fn postpone(&mut self, batch: &mut Drained, is_urgent: bool) {
        let least = batch.events.iter().filter_map(patience_of).min().unwrap_or(Patience::LONGEST);
        let is_hurried = least.duration() * FEWEST_DRAINS <= LONGEST;
        if !is_hurried && self.due.is_none() {
            return;
        }
        let incoming = std::mem::take(&mut batch.events);
        batch.events.reserve(incoming.len());
        for event in incoming {
            if let Some(patience) = patience_of(&event).filter(|it| it.0 >= FEWEST_DRAINS) {
                self.due = Some(self.due().min(event.time + patience.duration().min(LONGEST)));
                self.bytes += event.bytes();
                self.waiting.entry(event.pid).or_default().push(event);
                continue;
            }
            let parent =
                if let EventKind::Fork { parent_pid, .. } = event.kind { Some(parent_pid) } else { None };
            for pid in parent.into_iter().chain([event.pid]) {
                batch.events.extend(self.waiting.remove(&pid).into_iter().flatten());
            }
            batch.events.push(event);
        }
        if is_urgent || !is_hurried || self.bytes > MAX_BYTES || self.due() <= batch.until {
            self.release(&mut batch.events);
        }
    }

    /// When the next batch is needed, even an empty one.
    pub fn due(&self) -> Monotonic {
        self.due.unwrap_or(Monotonic::NEVER)
    }

    /// Puts all postponed samples ahead of the events of `batch`, which then stay in time order.
    pub fn cancel(&mut self, batch: &mut Drained) {
        let mut incoming = std::mem::take(&mut batch.events);
        self.release(&mut batch.events);
        batch.events.append(&mut incoming);
    }

    fn release(&mut self, events: &mut Vec<Event>) {
        events.extend(self.waiting.drain().flat_map(|(_, samples)| samples));
        (self.due, self.bytes) = (None, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capture::{Origin, RawSample};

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
                let patience = if pid == SETTLED { Patience::LONGEST } else { Patience::SHORTEST };
                EventKind::Sample(Origin { patience, ..Origin::default() }, sample.into())
            } else {
                EventKind::MemoryReplaced
            };
            Event { time: Monotonic(millis * 1_000_000), pid: Pid(pid), tid: Pid(pid).main_thread(), kind }
        };
        let (events, until) = (events.iter().map(event).collect(), Monotonic(until * 1_000_000));
        let mut batch = Drained { events, until, ..Drained::default() };
        postponed.postpone(&mut batch, is_urgent);
        batch.events.iter().map(|event| event.time.0 / 1_000_000).collect()
    }

    #[test]
    fn samples_wait_beside_hurried_ones_until_they_are_due_or_asked_for() {
        let postponed = &mut Postponed::default();
        let young = |millis| (YOUNG, millis, true);
        assert_eq!(
            split_batch(postponed, &[(SETTLED, 1, true), young(2), (SETTLED, 3, true)], 10, false),
            [2]
        );
        assert_eq!(split_batch(postponed, &[young(240)], 250, false), [240]);
        assert_eq!(split_batch(postponed, &[young(251)], 251, false), [251, 1, 3]);
        assert_eq!(split_batch(postponed, &[(SETTLED, 260, true), young(261)], 270, false), [261]);
        assert_eq!(split_batch(postponed, &[(SETTLED, 275, true), young(276)], 280, true), [276, 260, 275]);
        assert_eq!(split_batch(postponed, &[(SETTLED, 290, true)], 300, false), [290]);
    }

    #[test]
    fn nothing_stays_due_once_the_samples_have_gone_on_with_another_event() {
        let postponed = &mut Postponed::default();
        split_batch(postponed, &[(SETTLED, 1, true), (YOUNG, 2, true), (SETTLED, 3, false)], 10, false);
        split_batch(postponed, &[], 20, false);
        assert_eq!(postponed.due(), Monotonic::NEVER);
    }

    #[test]
    fn samples_never_see_a_later_event_of_their_process() {
        let events = [(SETTLED, 1, true), (YOUNG, 2, true), (SETTLED, 3, false), (SETTLED, 4, true)];
        assert_eq!(split_batch(&mut Postponed::default(), &events, 10, false), [2, 1, 3]);
    }
}
