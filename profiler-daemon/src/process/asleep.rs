//! Completes the sample of a thread that is off its CPU, by reading what a BPF program would have copied.
//!
//! All of it is true only if the thread has not run in the meantime, which the caller checks afterwards.

use std::ops::Range;

use profiler_common::{MAX_STACK_BYTES, PAGE};

use super::memory;
use super::state::Process;
use crate::capture::UserState;
use crate::model::Tid;

/// Copies the part `stack` of the memory of thread `tid` into `user`.
pub fn read_stack(tid: Tid, stack: Range<u64>, user: &mut UserState) {
    let mut bytes = vec![0; stack.end.saturating_sub(stack.start).min(MAX_STACK_BYTES) as usize];
    let count = memory::read(tid, stack.start, &mut bytes);
    user.stack.add(stack.start, &bytes[..count]);
    if count > 0 || bytes.is_empty() {
        return;
    }
    // The red zone may reach into a page that is not mapped.
    let skipped = (PAGE - stack.start % PAGE).min(bytes.len() as u64);
    let start = stack.start.wrapping_add(skipped);
    let count = memory::read(tid, start, &mut bytes[skipped as usize..]);
    user.stack.add_missing(stack.start, if count == 0 { bytes.len() as u64 } else { skipped });
    user.stack.add(start, &bytes[..count]);
}

impl Process {
    /// Copies into `user` all that the runtime has travel with the samples of thread `tid`, which has been
    /// identified. Whatever the BPF programs add to a sample for a runtime needs its counterpart here.
    pub fn read_runtime_state(&self, tid: Tid, user: &mut UserState) {
        user.python = self.python.state.as_ref().map(|it| it.read_chain(Some(tid), user.thread_pointer));
        user.labels = self.read_labels(tid, user.thread_pointer);
        let Some(thread) = self.threads.get(&tid) else { return };
        for (word, &address) in user.peeked.iter_mut().zip(&thread.identity.peeks) {
            if address != 0 {
                *word = memory::read_value(tid, address).unwrap_or(0);
            }
        }
    }
}
