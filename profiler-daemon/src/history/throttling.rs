//! How long CPU limits held back the cgroups of the processes that a profile is about.

use std::ops::Range;

use super::History;
use super::processes::ProcessTable;
use super::select::{Selection, lived_in};
use super::waits::overlap;
use crate::model::Throttled;
use crate::time::Monotonic;
use crate::trace::{ProcessKey, Throttling};

/// Whether `selection` chooses one of `members` that lived in `span`.
fn concerns(
    processes: &ProcessTable,
    members: &[ProcessKey],
    selection: &Selection,
    span: &Range<Monotonic>,
) -> bool {
    let mut records = members.iter().filter_map(|&key| processes.get(key));
    records.any(|record| selection.includes_process(record) && lived_in(record, span))
}

impl History {
    /// Adds what one cgroup has been through between two readings.
    pub fn add_throttling(&mut self, Throttling { span, members, throttled }: Throttling) {
        for live in
            self.live.values_mut().filter(|it| concerns(&self.processes, &members, &it.selection, &span))
        {
            for (window, part) in live.windows() {
                let share = overlap(&span, &window);
                let periods = (throttled.periods as f64 * share).round() as u64;
                part.throttled += Throttled { time: throttled.time.mul_f64(share), periods };
            }
        }
        if let Some(tally) = self.timeline.at(span.start + (span.end - span.start) / 2) {
            tally.throttled.push((members, throttled));
        }
    }

    /// The sum over the cgroups of the processes of `selection`, in the buckets of `span`.
    pub(super) fn throttled(&self, selection: &Selection, span: &Range<Monotonic>) -> Throttled {
        let mut sum = Throttled::default();
        for bucket in self.timeline.overlapping(span) {
            for (members, throttled) in &bucket.tally.throttled {
                if concerns(&self.processes, members, selection, &bucket.span) {
                    sum += *throttled;
                }
            }
        }
        sum
    }
}
