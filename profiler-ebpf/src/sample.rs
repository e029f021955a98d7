//! Copies the current thread's registers and stacks into the ring.

use core::ffi::c_void;

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::{bpf_get_current_task_btf, bpf_get_prandom_u32, bpf_task_pt_regs, generated};
use profiler_common::{
    MAX_KERNEL_FRAMES, MAX_STACK_BYTES, PAGE, PEEKS, Patience, PeekList, Sample, SampleFacts, StackPage,
    flag, kind, lost,
};

use crate::alarm::wake_flags;
use crate::maps::{RING, THREAD_HINTS, setting};
use crate::stack::{self, Extent};
use crate::task::Task;
use crate::{losses, return_probes, runtime};

const FIXED_BYTES: u64 = size_of::<Sample>() as u64;
/// With the ring's own header, and the least room for a stack.
const SMALLEST_RECORD: u64 = 8 + FIXED_BYTES + 0x400;
/// One absent page fails a whole read, and a long stack is likely to have one.
const MAX_SINGLE_READ: u64 = 32 << 10;
/// A clock or a counter may copy one byte for each this many nanoseconds. That keeps a deep stack at a high rate
/// from costing its thread more than a few percent of its time.
const NANOS_PER_BYTE: u64 = 2;

/// Completes `facts` and sends the sample. `kernel` is the program's context if that can have kernel frames.
/// False if it was not sent.
#[inline(always)]
pub fn take(kernel: *mut c_void, facts: &mut SampleFacts) -> bool {
    return_probes::send(&facts.header);
    forget(facts);
    let task = Task::typed();
    facts.cpu_time = task.cpu_time();
    facts.initial_sp = task.initial_sp();
    facts.thread_pointer = task.thread_pointer();

    // io_uring's workers share a process's memory but have no stack in it.
    let sp = crate::arch::user_sp();
    let mut on_signal_stack = 0;
    let has_runtime = facts.header.patience != Patience::LONGEST;
    // SAFETY: the map is preallocated, so the value's memory outlives a concurrent removal.
    let hints = has_runtime.then(|| unsafe { THREAD_HINTS.get(facts.header.tid) }).flatten();
    let mut other_stack = Extent { address: 0, bytes: 0 };
    if facts.initial_sp == 0 || sp == 0 || task.is_in_execve() {
        facts.header.flags |= flag::KERNEL_ONLY;
    } else {
        on_signal_stack = task.depth_of_signal_stack(sp);
        let own_sp =
            if on_signal_stack == 0 { sp } else { crate::arch::interrupted_sp(sp + on_signal_stack) };
        stack::choose(facts, own_sp);
        if let Some(hints) = hints.filter(|hints| hints.program == facts.initial_sp) {
            runtime::choose_stacks(facts, &hints.stack_layout, own_sp, &mut other_stack);
        }
    }
    if let Some(hints) = hints {
        peek(facts, &hints.peeks);
    }
    let mut others = [other_stack, Extent { address: sp, bytes: on_signal_stack }];
    forget(&mut others);
    forget(facts);
    let [other_stack, signal_stack] = &mut others;
    if !survives_thinning(facts, other_stack.bytes) {
        return false;
    }
    if let Some(hints) = hints.filter(|hints| hints.program == 0) {
        runtime::send_heap_frames(facts, &hints.stack_layout);
    }
    forget(facts);
    if other_stack.bytes != 0 {
        other_stack.swap(facts);
        send_pages(facts);
        other_stack.swap(facts);
    }
    if signal_stack.bytes != 0 {
        send_pages(facts);
        facts.header.flags &= !(flag::TOP_GUESSED | flag::TOP_LEARNED);
        stack::set_extent(facts, signal_stack.address, signal_stack.bytes);
        forget(facts);
    }
    if opaque(facts.stack_bytes) <= MAX_SINGLE_READ && send_sample(kernel, facts) {
        return true;
    }
    send_pages(facts);
    facts.stack_bytes = 0;
    let is_sent = send_sample(kernel, facts);
    if !is_sent {
        count_lost(facts);
    }
    is_sent
}

#[inline(always)]
fn count_lost(facts: &SampleFacts) {
    let unit_weight = if facts.trigger.is_clock() { facts.trigger.period } else { 1 };
    match facts.weight.checked_div(unit_weight.into()) {
        // It stood for the samples that thinning dropped, too.
        Some(samples) => losses::count_samples(facts.header.time, facts.trigger, samples),
        None => losses::count(lost::EVENTS, 1),
    }
}

#[inline(never)]
fn peek(facts: &mut SampleFacts, list: &PeekList) {
    for index in 0..PEEKS {
        // Reading address zero would cost a page fault.
        if list.addresses[index] != 0 {
            copy_user(&raw mut facts.peeked[index], 8, list.addresses[index]);
        }
    }
}

fn user_registers() -> u64 {
    // SAFETY: the argument is the current task.
    unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) as u64 }
}

/// The register at `offset` in `struct pt_regs`, as the current thread last had it in user mode.
#[inline(always)]
pub fn user_register(offset: usize) -> u64 {
    // SAFETY: the verifier knows the pointer's type, and guards the load.
    unsafe { ((user_registers() as usize + offset) as *const u64).read_volatile() }
}

/// How full the ring would be with the stack of `facts` in it.
#[inline(always)]
pub fn sixteenths_full_with(facts: &SampleFacts) -> u64 {
    (RING.query(BPF_RB_AVAIL_DATA.into()) + facts.stack_bytes) * 16 / (setting!(ring_bytes) | 1)
}

/// Keeps one sample in N at random and gives it the weight of N, so shares stay true.
#[inline(never)]
fn survives_thinning(facts: &mut SampleFacts, other_bytes: u64) -> bool {
    if facts.trigger.period == 0 {
        return true;
    }
    // Thinned first, the losses would come in lumps, with seconds between them that seem to have none.
    if RING.query(BPF_RB_AVAIL_DATA.into()) + SMALLEST_RECORD >= setting!(ring_bytes) {
        count_lost(facts);
        return false;
    }
    let eighths_full = sixteenths_full_with(facts) / 2;
    let for_room = 1 << (eighths_full.saturating_sub(3) & 7);
    let for_length = 1 + (facts.stack_bytes + other_bytes) * NANOS_PER_BYTE / u64::from(facts.trigger.period);
    let one_in = for_room * for_length;
    facts.weight *= one_in;
    // SAFETY: the helper has no preconditions.
    one_in <= 1 || u64::from(unsafe { bpf_get_prandom_u32() }).is_multiple_of(one_in)
}

/// Sends the sample with its stack. False if there is no room, or a page of the stack is absent.
#[inline(never)]
fn send_sample(kernel: *mut c_void, facts: &SampleFacts) -> bool {
    // The verifier wants a constant size. With a copy of the code for each it need not tell paths apart, and
    // takes a third of the time.
    match opaque(facts.stack_bytes) {
        0..=0x400 => send_in::<0x400>(kernel, facts),
        0x401..=0xa00 => send_in::<0xa00>(kernel, facts),
        0xa01..=0x1400 => send_in::<0x1400>(kernel, facts),
        0x1401..=0x2000 => send_in::<0x2000>(kernel, facts),
        0x2001..=0x3400 => send_in::<0x3400>(kernel, facts),
        0x3401..=0x5000 => send_in::<0x5000>(kernel, facts),
        _ => send_in::<MAX_SINGLE_READ>(kernel, facts),
    }
}

/// Like [`send_sample`], in a record that has `ROOM` for the stack.
#[inline(never)]
fn send_in<const ROOM: u64>(kernel: *mut c_void, facts: &SampleFacts) -> bool {
    let ring = (&raw const RING).cast_mut().cast();
    // SAFETY: the helpers check their sources, and each destination is within the reserved record.
    unsafe {
        let record: *mut Sample = generated::bpf_ringbuf_reserve(ring, FIXED_BYTES + ROOM, 0).cast();
        if record.is_null() {
            return false;
        }
        let bytes = opaque(facts.stack_bytes);
        // Even a read of nothing fails for a task that has no memory of its own.
        if bytes > ROOM || (bytes != 0 && copy_user(record.add(1), bytes, facts.stack_address) != 0) {
            generated::bpf_ringbuf_discard(record.cast(), BPF_RB_NO_WAKEUP.into());
            return false;
        }
        copy_kernel(&raw mut (*record).facts, core::ptr::from_ref(facts) as u64);
        copy_kernel(&raw mut (*record).registers, user_registers());
        let mut kernel_bytes = 0;
        if !kernel.is_null() && facts.header.flags & flag::IN_USER_MODE == 0 {
            let frames = (&raw mut (*record).kernel_frames).cast();
            kernel_bytes = generated::bpf_get_stack(kernel, frames, MAX_KERNEL_FRAMES as u32 * 8, 0);
        }
        // An error gives a depth beyond the array, which the daemon takes for none.
        (*record).kernel_depth = kernel_bytes as u64 / 8;
        generated::bpf_ringbuf_submit(
            record.cast(),
            wake_flags(facts.header.patience.max(Patience::SHORTEST)),
        );
    }
    true
}

/// Sends each page that the stack touches as a record of its own.
#[inline(never)]
fn send_pages(facts: &mut SampleFacts) {
    forget(facts);
    // A long stack must leave room for its own sample, and for forks and exits.
    if sixteenths_full_with(facts) >= 15 {
        facts.header.flags |= flag::NO_ROOM;
        return;
    }
    let mut end = facts.stack_address.wrapping_add(facts.stack_bytes);
    let mut address = facts.stack_address & !(PAGE - 1);
    forget(&mut end);
    forget(&mut address);
    for _ in 0..=MAX_STACK_BYTES / PAGE {
        if address >= end {
            return;
        }
        if !send_page(facts, address) {
            facts.header.flags |= flag::NO_ROOM;
            return;
        }
        address += PAGE;
    }
}

/// Sends the page at `address` for the sample of `facts`. False if there is no room.
#[inline(always)]
pub fn send_page(facts: &SampleFacts, address: u64) -> bool {
    let Some(mut entry) = RING.reserve::<StackPage>(0) else { return false };
    let page = entry.as_mut_ptr();
    // SAFETY: each is a field of the reserved record.
    unsafe {
        (*page).kind = kind::STACK_PAGE;
        (*page).tid = facts.header.tid;
        (*page).time = facts.header.time;
        (*page).address = address;
        (*page).error = copy_user(&raw mut (*page).bytes, PAGE, address);
    }
    entry.submit(BPF_RB_NO_WAKEUP.into());
    true
}

/// Copies `bytes` of the current process's memory. Zero is success.
#[inline(always)]
pub fn copy_user<T>(destination: *mut T, bytes: u64, address: u64) -> i64 {
    // SAFETY: the verifier holds the destination within its object, and the helper checks the source.
    unsafe { generated::bpf_probe_read_user(destination.cast(), bytes as u32, address as *const _) }
}

/// # Safety
/// `destination` must be valid for writes.
#[inline(always)]
pub unsafe fn copy_kernel<T>(destination: *mut T, source: u64) {
    // SAFETY: the helper checks the source, and the length is the destination's.
    unsafe { generated::bpf_probe_read_kernel(destination.cast(), size_of::<T>() as u32, source as _) };
}

/// Hides a value from the compiler, which would drop a bounds check that the verifier needs to see.
#[inline(always)]
pub fn opaque(value: u64) -> u64 {
    // SAFETY: a read of a local variable.
    unsafe { (&raw const value).read_volatile() }
}

/// Makes the verifier forget what it knows about a value, by passing it through a helper. Paths that
/// differ only in that value then count as one, and the loops after them are checked once.
#[inline(always)]
pub fn forget<T>(value: &mut T) {
    let value = core::ptr::from_mut(value);
    // SAFETY: the destination comes from a reference, and gets the bytes that it has.
    unsafe { copy_kernel(value, value as u64) };
}
