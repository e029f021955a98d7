//! Recovers from records that the kernel had no room for.

use super::sampling::Sampler;
use super::table::ProcessTable;
use crate::capture::Drained;
use crate::trace::{Update, UpdateBuffer};

/// The recovery that is still to do.
#[derive(Default)]
pub struct LostRecords {
    /// How often `/proc` is still to be asked for threads. One counts as ended once it has been missed twice.
    searches_due: u8,
}

impl LostRecords {
    /// Passes the losses of `batch` on to history.
    pub fn note(&mut self, batch: &Drained, sampler: &mut Sampler) {
        let updates = &mut sampler.shared.updates;
        batch.losses.iter().for_each(|&loss| updates.push(Update::Lost(loss)));
        batch.gaps.iter().for_each(|(span, cause)| updates.push(Update::Missing(span.clone(), *cause)));
        batch.cpus_left_out.iter().for_each(|cpus| updates.push(Update::CpusLeftOut(cpus.clone())));
        if let Some(lost) = &batch.lost_mmaps {
            let start = sampler.lost_mmaps.as_ref().map_or(lost.start, |it| it.start.min(lost.start));
            sampler.lost_mmaps = Some(start..lost.end);
        }
        if batch.lost_events > 0 {
            self.searches_due = 2;
        }
    }

    /// Any process may have mapped other code while mmap records were lost, even one that began in that time.
    /// `/proc` is not asked before that time has passed, since the records that were not lost would then undo what
    /// it says.
    pub fn invalidate_mappings(table: &mut ProcessTable, sampler: &mut Sampler) {
        if sampler.lost_mmaps.take_if(|lost| lost.end <= table.now).is_some() {
            table.processes.values_mut().for_each(|process| process.program.mappings.is_stale = true);
        }
    }

    /// Finds the threads whose exits were lost, which would otherwise stay as long as their processes.
    pub fn reap_missing_threads(&mut self, table: &mut ProcessTable, updates: &mut UpdateBuffer) {
        let Some(left) = self.searches_due.checked_sub(1) else { return };
        self.searches_due = left;
        for process in table.processes.values_mut().filter(|process| !process.has_ended()) {
            process.threads.read_from_proc(table.now);
            process.threads.settle_all(&process.summary, updates);
        }
    }
}
