//! Gives the sample of a Go thread that is off its CPU what the BPF program gives to the others.

use std::ops::Range;

use profiler_common::{RED_ZONE, flag};

use super::state::Process;
use crate::capture::UserState;
use crate::model::Tid;
use crate::runtime::go::Stacks;

impl Process {
    /// Reads the goroutine's state and the stack that thread `tid` is not on into `user`, and narrows
    /// `stack` to the one that it is on. False if there was nothing to add.
    pub fn read_goroutine(&self, tid: Tid, stack: &mut Range<u64>, user: &mut UserState) -> bool {
        let Some((program, layout)) = &self.go_layout else { return false };
        if *program != user.initial_sp || user.flags & flag::GO != 0 {
            return false;
        }
        let read =
            |address: u64| self.memory.through(Some(tid)).and_then(|it| it.value(address)).unwrap_or(0);
        let Some(found) = Stacks::find(layout, user.registers.sp(), user.thread_pointer, *program, read)
        else {
            return false;
        };
        (user.peeked, user.flags) = (found.words, user.flags | flag::GO);
        if let Some(other) = found.other {
            self.read_stack(tid, other.start.saturating_sub(RED_ZONE)..other.end, user);
        }
        if let Some(top) = found.top {
            stack.end = top;
            user.flags &= !(flag::TOP_GUESSED | flag::TOP_LEARNED);
        }
        true
    }

    /// Reads both stacks after all, if it was the unwinding of `user` that showed the process to be Go's.
    pub fn read_goroutine_late(&self, tid: Tid, user: &mut UserState) -> bool {
        let start = user.registers.sp().saturating_sub(RED_ZONE);
        let mut stack = start..start;
        let is_new = self.read_goroutine(tid, &mut stack, user);
        if !stack.is_empty() {
            self.read_stack(tid, stack, user);
        }
        is_new
    }
}
