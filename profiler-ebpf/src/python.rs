//! Sends a thread's CPython frames after its sample.
//!
//! The verifier follows every turn of a loop. So one program sends one part, and then calls itself for the next.
//! A program can call only one of its own type, so the clocks have one and the switches another.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::helpers::{bpf_get_prandom_u32, generated};
use aya_ebpf::macros::{map, perf_event, raw_tracepoint};
use aya_ebpf::maps::{LruHashMap, PerCpuArray, ProgramArray};
use aya_ebpf::programs::{PerfEventContext, RawTracePointContext};
use profiler_common::{
    MAX_PYTHON_LINKS, PYTHON_PART_LINKS, Peek, PythonPart, PythonProcess, PythonWalker, SampleFacts,
    chain_end, flag, kind,
};

use crate::maps::RING;
use crate::task::Task;

/// A clock may walk one frame for each this many nanoseconds, which is a few percent of its thread's time.
const NANOS_PER_FRAME: u64 = 4000;
/// What a switch is charged for each frame, in nanoseconds.
const FRAME_COST: u64 = 256;
/// The places in [`PYTHON_WALK`].
const AT_CLOCK: u32 = 0;
const AT_SWITCH: u32 = 1;

/// The processes that run a known CPython, by pid.
#[map]
static PYTHONS: LruHashMap<u32, PythonProcess> = LruHashMap::with_max_entries(4096, 0);

/// Holds [`python_frames`].
#[map]
static PYTHON_PROGRAM: ProgramArray = ProgramArray::with_max_entries(1, 0);

/// Holds [`python_wait_frames`] while waits are timed.
#[map]
static PYTHON_WAIT_PROGRAM: ProgramArray = ProgramArray::with_max_entries(1, 0);

/// The kernel runs one clock's program at a time on a CPU, and one switch's.
#[map]
static PYTHON_WALK: PerCpuArray<Walk> = PerCpuArray::with_max_entries(2, 0);

/// What one part leaves to the next.
#[repr(C)]
struct Walk {
    walker: PythonWalker,
    pid: u32,
    tid: u32,
    time: u64,
    thread_pointer: u64,
    depth: u64,
    /// Whether a switch has promised frames, and not begun to send them.
    is_due: u64,
}

/// The memory of the current process.
struct Current;

impl Peek for Current {
    #[inline(always)]
    fn peek(&self, address: u64, bytes: u8, words: &mut [u64; 32]) -> bool {
        // SAFETY: the destination is longer than any `bytes`, and the helper checks the source.
        unsafe { generated::bpf_probe_read_user(words.as_mut_ptr().cast(), bytes.into(), address as _) == 0 }
    }
}

/// Flags the sample of a Python process. False if it is skipped, because its chain would take too long at this
/// rate: those that are kept carry its weight.
#[inline(never)]
pub fn prepare(facts: &mut SampleFacts) -> bool {
    // SAFETY: the map is preallocated, so the value's memory outlives a concurrent removal.
    let Some(process) = (unsafe { PYTHONS.get(facts.header.pid) }) else { return true };
    let Some(walk) = PYTHON_WALK.get_ptr_mut(AT_CLOCK) else { return true };
    // SAFETY: the pointer is into this CPU's own value.
    unsafe { (*walk).walker.layout = process.layout };
    facts.header.flags |= flag::PYTHON;
    let one_in = 1 + process.depth * NANOS_PER_FRAME / (facts.period | 1);
    facts.weight *= one_in;
    // SAFETY: the helper has no preconditions.
    u64::from(unsafe { bpf_get_prandom_u32() }).is_multiple_of(one_in)
}

/// Sends the frames that the sample of `facts` has promised, if any. Then it does not return.
#[inline(always)]
pub fn follow(context: &PerfEventContext, facts: &SampleFacts) {
    if facts.header.flags & (flag::PYTHON | flag::KERNEL_ONLY) == flag::PYTHON
        && let Some(walk) = PYTHON_WALK.get_ptr_mut(AT_CLOCK)
    {
        // SAFETY: the pointer is into this CPU's own value, and the program is of the caller's type.
        unsafe {
            ((*walk).pid, (*walk).tid, (*walk).time) =
                (facts.header.pid, facts.header.tid, facts.header.time);
            ((*walk).thread_pointer, (*walk).depth) = (facts.thread_pointer, 0);
            PYTHON_PROGRAM.tail_call(context, 0);
        }
    }
}

/// Flags the sample of a Python thread that leaves its CPU. Gives the nanoseconds that its chain is likely to take.
#[inline(never)]
pub fn prepare_wait(facts: &mut SampleFacts) -> u64 {
    // SAFETY: as in `prepare`.
    let Some(process) = (unsafe { PYTHONS.get(facts.header.pid) }) else { return 0 };
    let Some(walk) = PYTHON_WALK.get_ptr_mut(AT_SWITCH) else { return 0 };
    // SAFETY: the pointer is into this CPU's own value.
    let walk = unsafe { &mut *walk };
    walk.walker.layout = process.layout;
    (walk.pid, walk.tid, walk.time) = (facts.header.pid, facts.header.tid, facts.header.time);
    (walk.depth, walk.is_due) = (0, 1);
    walk.thread_pointer = Task::typed().thread_pointer();
    facts.header.flags |= flag::PYTHON;
    process.depth * FRAME_COST
}

/// Sends the frames that [`prepare_wait`] has promised, if any. Then it does not return. The daemon drops
/// those whose sample found no room.
#[inline(always)]
pub fn follow_wait(context: &RawTracePointContext) {
    let Some(walk) = PYTHON_WALK.get_ptr_mut(AT_SWITCH) else { return };
    // SAFETY: the pointer is into this CPU's own value, and the program is of the caller's type.
    unsafe {
        if (*walk).is_due != 0 {
            (*walk).is_due = 0;
            PYTHON_WAIT_PROGRAM.tail_call(context, 0);
        }
    }
}

#[perf_event]
fn python_frames(context: PerfEventContext) -> u32 {
    go_on(&context, AT_CLOCK, &PYTHON_PROGRAM)
}

/// It is never attached. The memory is still that of the thread that leaves.
#[raw_tracepoint(tracepoint = "sched_switch")]
fn python_wait_frames(context: RawTracePointContext) -> u32 {
    go_on(&context, AT_SWITCH, &PYTHON_WAIT_PROGRAM)
}

/// Sends the next part of the walk at `place`. `itself` holds the program that is running.
#[inline(always)]
fn go_on(context: &impl EbpfContext, place: u32, itself: &ProgramArray) -> u32 {
    let Some(walk) = PYTHON_WALK.get_ptr_mut(place) else { return 0 };
    // SAFETY: the pointer is into this CPU's own value.
    let walk = unsafe { &mut *walk };
    if walk.depth == 0 {
        walk.walker.start(&Current, walk.thread_pointer);
    }
    if send_part(walk) {
        // SAFETY: the program is this one.
        unsafe { itself.tail_call(context, 0) };
    } else if let Some(process) = PYTHONS.get_ptr_mut(walk.pid) {
        // SAFETY: as in `prepare`. If two threads race, either value will do.
        unsafe { (*process).depth = walk.depth };
    }
    0
}

/// True if another part has to follow.
#[inline(never)]
fn send_part(walk: &mut Walk) -> bool {
    let Some(mut entry) = RING.reserve::<PythonPart>(0) else { return false };
    // SAFETY: the ring's memory is initialised, and the record is made of integers.
    let part = unsafe { &mut *entry.as_mut_ptr() };
    (part.kind, part.tid, part.time) = (kind::PYTHON_PART, walk.tid, walk.time);
    (part.cframe, part.count) = (walk.walker.cframe, 0);
    // The verifier cannot tell that a loop ends if it compares pointers.
    for index in 0..PYTHON_PART_LINKS {
        if !walk.walker.step(&Current, &mut part.links[index]) {
            break;
        }
        part.count += 1;
    }
    walk.depth += u64::from(part.count);
    let mut end = walk.walker.end();
    if end == chain_end::MORE && walk.depth >= MAX_PYTHON_LINKS as u64 {
        end = chain_end::CUT;
    }
    part.end = end;
    entry.submit(BPF_RB_NO_WAKEUP.into());
    end == chain_end::MORE
}

/// A child that is forked has its parent's interpreter.
#[inline(never)]
pub fn inherit(parent: u32, child: u32) {
    // SAFETY: the map is preallocated, so the value's memory outlives a concurrent removal.
    match unsafe { PYTHONS.get(parent) } {
        Some(process) => _ = PYTHONS.insert(child, process, 0),
        None => forget(child),
    }
}

/// Drops the interpreter of a process that has ended, or runs a new program.
pub fn forget(pid: u32) {
    let _ = PYTHONS.remove(pid);
}
