//! Makes up for records that the kernel had no room for.

use super::Tracker;
use crate::capture::Drained;
use crate::trace::Update;

/// What is still to be made up for.
#[derive(Default)]
pub(super) struct Losses {
    /// A thread counts as ended once it has been missed twice.
    roll_calls: u8,
}

impl Tracker {
    pub(super) fn note_losses(&mut self, batch: &Drained) {
        batch.losses.iter().for_each(|&loss| self.updates().push(Update::Lost(loss)));
        batch
            .gaps
            .iter()
            .for_each(|(span, cause)| self.updates().push(Update::Missing(span.clone(), *cause)));
        batch.cpus_left_out.iter().for_each(|cpus| self.updates().push(Update::CpusLeftOut(cpus.clone())));
        if let Some(blind) = &batch.blind {
            let start = self.sampler.blind.as_ref().map_or(blind.start, |it| it.start.min(blind.start));
            self.sampler.blind = Some(start..blind.end);
        }
        if batch.lost_events > 0 {
            self.losses.roll_calls = 2;
        }
    }

    /// Any process may have mapped other code while records were lost, even one that began in that time.
    /// `/proc` is not asked before, since the records that were not lost would then undo what it says.
    pub(super) fn pass_blind_time(&mut self) {
        if self.sampler.blind.take_if(|blind| blind.end <= self.now).is_some() {
            self.processes.values_mut().for_each(|process| process.space_is_stale = true);
        }
    }

    /// Finds the threads whose exits were lost, which would otherwise stay as long as their processes.
    pub(super) fn call_roll(&mut self) {
        let Some(left) = self.losses.roll_calls.checked_sub(1) else { return };
        self.losses.roll_calls = left;
        for process in self.processes.values_mut().filter(|process| process.record.ended.is_none()) {
            process.read_threads(self.now);
            process.settle_threads(&mut self.sampler.updates);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::RECONCILE_EVERY;
    use super::*;
    use crate::capture::{Event, EventKind, Origin, Scope};
    use crate::model::{Pid, Tid};
    use crate::time::Monotonic;
    use crate::trace::{SpareIds, UpdateBuffer};

    #[test]
    fn thread_whose_exit_was_lost_is_dropped_without_any_query() {
        let mut tracker =
            Tracker::new(Scope::own_children(), Vec::new(), UpdateBuffer::new(SpareIds::default()), None);
        // No thread has so high an id.
        let (pid, tid, time) = (Pid(std::process::id()), Tid(1 << 23), Monotonic::now());
        let kind = EventKind::Fork(Origin::default(), pid, pid.main_thread());
        let events = vec![Event { time, pid, tid, kind }];
        tracker.apply(Drained { events, until: time, lost_events: 1, ..Drained::default() });
        assert!(tracker.processes[&pid].threads.contains_key(&tid));
        for round in 1..=3 {
            tracker.apply(Drained {
                until: Monotonic::now() + RECONCILE_EVERY * 2 * round,
                ..Drained::default()
            });
        }
        let threads = &tracker.processes[&pid].threads;
        assert!(!threads.contains_key(&tid) && threads.contains_key(&pid.main_thread()));
    }
}
