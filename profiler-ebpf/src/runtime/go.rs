//! Chooses the live parts of a Go thread's two stacks: its goroutine's and its own.

use profiler_common::runtime::go::GoLayout;
use profiler_common::runtime::go::fixed::*;
use profiler_common::{SampleFacts, flag, saved};

use crate::arch::task_register;
use crate::sample::forget;
use crate::stack::{self, Extent, read_user};

/// Narrows the copy to the stack that `sp` is in, and sets `other` to the stack that has its callers.
#[inline(never)]
pub fn choose(facts: &mut SampleFacts, layout: &[u64; 3], sp: u64, other: &mut Extent) {
    // SAFETY: it is three words.
    let layout: &GoLayout = unsafe { &*core::ptr::from_ref(layout).cast() };
    facts.header.flags |= flag::TWO_STACKS;
    // A thread of C's has no `g`, and reading address zero would cost a page fault.
    let stored = if facts.thread_pointer == 0 {
        0
    } else {
        read_user(facts.thread_pointer.wrapping_add(layout.g_slot))
    };
    let g = if stored == 0 { task_register() } else { stored };
    if g != 0 {
        let m = read_user(g.wrapping_add(G_M));
        let has_libc = stored != 0 && facts.thread_pointer.wrapping_sub(m) >= M_BYTES;
        choose_by_m(facts, layout, m, has_libc, sp, other);
    }
    forget(&mut facts.stack_address);
    forget(&mut other.address);
    forget(&mut other.bytes);
}

#[inline(always)]
fn choose_by_m(
    facts: &mut SampleFacts,
    layout: &GoLayout,
    m: u64,
    has_libc: bool,
    sp: u64,
    other: &mut Extent,
) {
    let field = |object: u64, offset: u64| read_user(object.wrapping_add(offset));
    let g0 = field(m, M_G0);
    if field(g0, G_M) != m {
        return;
    }
    facts.peeked[saved::SYSTEM_SP] = field(g0, G_SAVED_SP);
    let system_top = field(g0, G_STACK_TOP);
    let (goroutine, mut top, mut size) = (field(m, layout.m_goroutine.into()), 0, 0);
    if goroutine != 0 {
        top = field(goroutine, G_STACK_TOP);
        size = top.wrapping_sub(field(goroutine, G_STACK_LOW));
        facts.peeked[saved::TASK_SP] = field(goroutine, G_SAVED_SP);
        facts.peeked[saved::TASK_PC] = field(goroutine, G_SAVED_PC);
        if layout.g_saved_link != 0 {
            facts.peeked[saved::TASK_LINK] = field(goroutine, layout.g_saved_link.into());
        }
    }

    let mut depth = top.wrapping_sub(sp);
    if depth < size {
        let system_sp = facts.peeked[saved::SYSTEM_SP];
        if has_libc && system_top.wrapping_sub(system_sp) > IDLE_SYSTEM_STACK_BYTES {
            stack::choose(facts, system_sp);
            *other = Extent { address: facts.stack_address, bytes: facts.stack_bytes };
        }
    } else {
        // A call of the vDSO changes stacks without saving anything in the goroutine.
        let mut left_at = field(m, layout.m_vdso_sp);
        if top.wrapping_sub(left_at) >= size {
            left_at = facts.peeked[saved::TASK_SP];
        }
        if top.wrapping_sub(left_at) < size {
            *other = Extent::above(left_at, top.wrapping_sub(left_at));
        }
        depth = system_top.wrapping_sub(sp);
        // The runtime only estimates the top of a stack that the C library made.
        if has_libc || depth > OWN_SYSTEM_STACK_BYTES {
            return;
        }
    }
    facts.header.flags &= !(flag::TOP_GUESSED | flag::TOP_LEARNED);
    stack::set_extent(facts, sp, depth);
}
