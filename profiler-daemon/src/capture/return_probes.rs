//! Undoes in a sample what other tools' return probes have done to its stack.

use std::collections::HashMap;

use profiler_common::{Header, ProbedReturns};

use crate::unwind::UserState;
use crate::unwind::arch::{RETURN_TRAMPOLINE_BYTES, RETURN_TRAMPOLINE_DEPTH, Register};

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
            undo(&record, user);
        }
    }
}

#[cold]
fn undo(record: &ProbedReturns, UserState { stack, registers, .. }: &mut UserState) {
    for &[slot, original] in record.returns.iter().take_while(|[slot, _]| *slot != 0) {
        // After a `longjmp`, the kernel still lists frames whose slots have been reused.
        if stack.read(slot) == Ok(record.trampoline) {
            stack.write(slot, original);
        }
    }
    // The innermost has returned to the trampoline, and is as good as back in its caller.
    let [slot, original] = record.returns[0];
    let caller_sp = slot.wrapping_add(8);
    if registers.ip().wrapping_sub(record.trampoline) <= RETURN_TRAMPOLINE_BYTES
        && caller_sp.wrapping_sub(registers.sp()) <= RETURN_TRAMPOLINE_DEPTH
    {
        registers.set(Register::IP, Some(original));
        registers.set(Register::SP, Some(caller_sp));
    }
}
