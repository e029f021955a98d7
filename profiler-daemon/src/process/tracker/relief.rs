//! What the tracker lets go of: frames that history has no use for, and more when memory is short.

use std::time::Duration;

use super::Tracker;
use crate::capture::{Event, EventKind};
use crate::memory::{self, Relief, Shed};
use crate::modules::AddressSpace;
use crate::process::runtime_state::ProcessRuntime;
use crate::trace::{Loss, Update};

/// A process that has lived this long will likely still be there when its mappings are needed again.
const SETTLED_AFTER: Duration = Duration::from_secs(5);

impl Tracker {
    /// Has every cache forget the frames that history has reported as unused.
    pub(super) fn forget_unused_frames(&mut self) {
        let Some(unused) = self.updates().take_unused() else { return };
        for process in self.processes.values_mut() {
            process.perf_map.iter_mut().for_each(|map| map.get_mut().forget_unused(&unused));
            process.python.state.iter_mut().for_each(|python| python.forget_unused(&unused));
            if let ProcessRuntime::HotSpot(jvm) = &mut process.runtime {
                jvm.forget_unused(&unused, self.now);
            }
        }
        self.sampler.forget_unused(&unused);
    }

    /// Forgets of its processes what the governor has asked for, and returns that request.
    pub(super) fn give_way(&mut self) -> Option<Relief> {
        let relief = Relief::take()?;
        if relief == Relief::IdleRules {
            return Some(relief);
        }
        Shed::Caches.count();
        let settled = self.now - SETTLED_AFTER;
        for process in self.processes.values_mut() {
            process.perf_map.iter_mut().for_each(|map| map.get_mut().forget());
            process.generated.forget();
            process.python.state.iter_mut().for_each(|python| python.forget());
            if let ProcessRuntime::HotSpot(jvm) = &mut process.runtime {
                jvm.forget_code();
            }
            let can_be_read = process.record.ended.is_none() && process.record.started < settled;
            if relief == Relief::Mappings && can_be_read && process.libjvm.is_none() {
                (process.space, process.space_is_stale, process.space_read) =
                    (AddressSpace::default(), true, None);
            }
        }
        self.processes.shrink_to_fit();
        Some(relief)
    }

    /// Whether `event` is ignored, because it would make a table grow when memory is used up. Whatever has
    /// been missed is read from `/proc` later, as after lost records.
    #[inline]
    pub(super) fn turns_away(&mut self, event: &Event) -> bool {
        memory::is_exhausted() && self.would_grow(event)
    }

    #[cold]
    fn would_grow(&mut self, event: &Event) -> bool {
        let process = self.processes.get_mut(&event.pid);
        let is_known = process.as_ref().is_some_and(|process| process.threads.contains_key(&event.tid));
        match (&event.kind, process) {
            (EventKind::Mapped(_), Some(process)) => {
                // The mapping may have replaced any other.
                (process.space, process.space_is_stale) = (AddressSpace::default(), true);
            }
            (EventKind::Mapped(_) | EventKind::MemoryReplaced, _) => return false,
            (EventKind::Exit { last_thread: true, .. }, Some(_)) => return false,
            _ if is_known => return false,
            (EventKind::Sample(_, sample), _) => {
                let (period, samples) = (sample.period, sample.weight / sample.period.max(1));
                self.updates().push(Update::Lost(Loss { time: event.time, period, samples }));
            }
            _ => {}
        }
        Shed::Event.count();
        true
    }
}
