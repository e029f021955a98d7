//! Undoes in a sample what other tools' return probes have done to its stack.

use std::collections::HashMap;

use profiler_common::{Header, ProbedReturns};

use crate::unwind::UserState;
use crate::unwind::arch::undo_return_probes;

/// The records that wait for their samples, by thread.
#[derive(Default)]
pub struct ReturnProbes(HashMap<u32, Box<ProbedReturns>>);

impl ReturnProbes {
    pub fn add(&mut self, record: &ProbedReturns) {
        // A sample that is skipped leaves its record behind.
        if self.0.len() >= 256 {
            self.0.retain(|_, old| old.time + 1_000_000 > record.time);
        }
        self.0.insert(record.tid, Box::new(*record));
    }

    /// Puts the true return addresses into `user`, which is of the sample with `header`.
    #[inline]
    pub fn undo(&mut self, header: &Header, user: &mut UserState) {
        if !self.0.is_empty()
            && let Some(record) = self.0.remove(&header.tid).filter(|it| it.time == header.time)
        {
            undo_return_probes(&record, &mut user.registers, &mut user.stack);
        }
    }
}
