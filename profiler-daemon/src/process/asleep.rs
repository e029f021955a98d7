//! Completes the sample of a thread that is off its CPU, by reading what a BPF program would have copied.
//!
//! All of it is true only if the thread has not run in the meantime, which the caller checks afterwards.

use std::ops::Range;

use profiler_common::{MAX_STACK_BYTES, PAGE};

use super::state::Process;
use crate::capture::UserState;
use crate::model::Tid;
use crate::target::PageSource;

impl Process {
    /// Copies the part `stack` of the memory of thread `tid` into `user`.
    pub fn read_stack(&self, tid: Tid, stack: Range<u64>, user: &mut UserState) {
        let Some(memory) = self.memory.through(Some(tid)) else { return };
        let length = stack.end.saturating_sub(stack.start).min(MAX_STACK_BYTES);
        let bytes = memory.bytes(stack.start, length as usize, PageSource::Local);
        user.stack.add(stack.start, &bytes);
        if !bytes.is_empty() || length == 0 {
            return;
        }
        // The red zone may reach into a page that is not mapped.
        let skipped = (PAGE - stack.start % PAGE).min(length);
        let start = stack.start.wrapping_add(skipped);
        let bytes = memory.bytes(start, (length - skipped) as usize, PageSource::Local);
        user.stack.add_missing(stack.start, if bytes.is_empty() { length } else { skipped });
        user.stack.add(start, &bytes);
    }

    /// Copies into `user` all that the runtime has travel with the samples of thread `tid`, which has been
    /// identified. Whatever the BPF programs add to a sample for a runtime needs its counterpart here.
    pub fn read_runtime_state(&self, tid: Tid, user: &mut UserState) {
        user.python = self
            .python
            .state
            .as_ref()
            .map(|it| it.read_chain((&self.memory, Some(tid)), user.thread_pointer));
        user.labels = self.read_labels(tid, user.thread_pointer);
        let Some(thread) = self.threads.get(&tid) else { return };
        for (word, &address) in user.peeked.iter_mut().zip(&thread.identity.peeks) {
            if address != 0 {
                *word = self.memory.through(Some(tid)).and_then(|it| it.value(address)).unwrap_or(0);
            }
        }
    }
}
