//! Finds the two stacks of a thread that is off its CPU. `runtime/go.rs` in `profiler-ebpf` does so for one that is on it.

use std::ops::Range;

use profiler_common::runtime::go::GoLayout;
use profiler_common::runtime::go::fixed::*;
use profiler_common::{MAX_STACK_SIZE, PEEKS, saved};

use super::arch::G_REGISTER;
use crate::unwind::UserState;

/// Where a thread's frames are.
#[derive(Debug, Default, Eq, PartialEq)]
pub struct GoStacks {
    /// As [`saved`] says.
    pub words: [u64; PEEKS],
    /// The top of the stack in use, if the runtime knows it.
    pub top: Option<u64>,
    /// The live part of the other stack, if that holds callers.
    pub other: Option<Range<u64>>,
}

impl GoStacks {
    /// None for a thread that runs no Go. `read` gives the word at an address, or zero.
    pub fn find(layout: &GoLayout, user: &UserState, read: impl Fn(u64) -> u64) -> Option<Self> {
        let (sp, thread_pointer, initial_sp) = (user.registers.sp(), user.thread_pointer, user.initial_sp);
        let field =
            |object: u64, offset: u64| if object == 0 { 0 } else { read(object.wrapping_add(offset)) };
        let stored = Some(field(thread_pointer, layout.g_slot)).filter(|&g| g != 0);
        let m = field(stored.or_else(|| user.registers.get(G_REGISTER?))?, G_M);
        let g0 = field(m, M_G0);
        if m == 0 || field(g0, G_M) != m {
            return None;
        }
        let (system_sp, system_top) = (field(g0, G_SAVED_SP), field(g0, G_STACK_TOP));
        let goroutine = field(m, layout.m_goroutine.into());
        let own = field(goroutine, G_STACK_LOW)..field(goroutine, G_STACK_TOP);
        let has_libc = stored.is_some() && thread_pointer.wrapping_sub(m) >= M_BYTES;

        let mut found = Self::default();
        found.words[saved::SYSTEM_SP] = system_sp;
        found.words[saved::TASK_SP] = field(goroutine, G_SAVED_SP);
        found.words[saved::TASK_PC] = field(goroutine, G_SAVED_PC);
        if layout.g_saved_link != 0 {
            found.words[saved::TASK_LINK] = field(goroutine, layout.g_saved_link.into());
        }
        if own.contains(&sp) {
            found.top = Some(own.end);
            if has_libc && system_top.wrapping_sub(system_sp) > IDLE_SYSTEM_STACK_BYTES {
                // The runtime only estimates the top of a stack that the C library made.
                let is_near = |top: &u64| top.wrapping_sub(system_sp) < MAX_STACK_SIZE;
                let top = [thread_pointer, initial_sp].into_iter().filter(is_near).min();
                found.other = Some(system_sp..top.unwrap_or(system_top));
            }
        } else {
            // A call of the vDSO changes stacks without saving anything in the goroutine.
            let places = [field(m, layout.m_vdso_sp), found.words[saved::TASK_SP]];
            found.other = places.into_iter().find(|it| own.contains(it)).map(|it| it..own.end);
            found.top =
                (!has_libc && system_top.wrapping_sub(sp) <= OWN_SYSTEM_STACK_BYTES).then_some(system_top);
        }
        Some(found)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    const M: u64 = 0x10_0000;
    const G0: u64 = 0x20_0000;
    const GOROUTINE: u64 = 0x30_0000;
    const IN_M: u64 = M + 0x90;
    const OF_LIBC: u64 = 0x9800;

    /// The goroutine's stack is 0x1000..0x2000, and the system stack ends at 0x9000.
    fn find(sp: u64, thread_pointer: u64, g: u64, system_sp: u64) -> Option<GoStacks> {
        let layout =
            GoLayout { g_slot: 8_u64.wrapping_neg(), m_goroutine: 0xc0, g_saved_link: 0, m_vdso_sp: 0x300 };
        let memory = HashMap::from([
            (thread_pointer - 8, g),
            (M + M_G0, G0),
            (M + u64::from(layout.m_goroutine), GOROUTINE),
            (G0 + G_M, M),
            (G0 + G_STACK_TOP, 0x9000),
            (G0 + G_SAVED_SP, system_sp),
            (GOROUTINE + G_M, M),
            (GOROUTINE + G_STACK_LOW, 0x1000),
            (GOROUTINE + G_STACK_TOP, 0x2000),
            (GOROUTINE + G_SAVED_SP, 0x1e00),
            (GOROUTINE + G_SAVED_PC, 0x40_1234),
        ]);
        let mut user = UserState { thread_pointer, initial_sp: 1 << 46, ..UserState::default() };
        user.registers.return_to(0, sp);
        GoStacks::find(&layout, &user, |it| memory.get(&it).copied().unwrap_or(0))
    }

    #[test]
    fn other_stack_is_read_only_if_it_has_callers() {
        let parts = |found: Option<GoStacks>| found.map(|it| (it.top, it.other));
        // In a system call, in `systemstack`, in C, in Go that C called, and on a thread of C's.
        assert_eq!(parts(find(0x1d00, IN_M, GOROUTINE, 0x8fe0)), Some((Some(0x2000), None)));
        assert_eq!(parts(find(0x8f00, IN_M, G0, 0x8fe0)), Some((Some(0x9000), Some(0x1e00..0x2000))));
        assert_eq!(parts(find(0x8f00, OF_LIBC, G0, 0x8fe0)), Some((None, Some(0x1e00..0x2000))));
        assert_eq!(
            parts(find(0x1d00, OF_LIBC, GOROUTINE, 0x8800)),
            Some((Some(0x2000), Some(0x8800..OF_LIBC)))
        );
        assert_eq!(find(0x8f00, OF_LIBC, 0, 0x8fe0), None);
        assert_eq!(find(0x8f00, IN_M, G0, 0x8fe0).unwrap().words, [0x1e00, 0x40_1234, 0x8fe0, 0, 0]);
    }
}
