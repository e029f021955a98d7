//! Sends the frames of a thread's interpreter after its sample.
//!
//! The verifier follows every turn of a loop. So one program sends one part, and then calls itself for the next.
//! A program can call only one of its own type, so each runtime has one for perf's events and one for switches.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::helpers::{bpf_get_prandom_u32, generated};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{LruHashMap, PerCpuArray, ProgramArray};
use aya_ebpf::programs::{PerfEventContext, RawTracePointContext};
use profiler_common::runtime::WALKERS;
use profiler_common::{
    FramePart, FrameWalker, InterpreterHint, LayoutWords, Link, MAX_LINKS, PART_LINKS, Peek, SampleFacts,
    chain_end, flag, kind,
};

use crate::maps::RING;
use crate::task::Task;

/// A clock or a counter may walk one frame for each this many nanoseconds, which is a few percent of its thread's time.
const NANOS_PER_FRAME: u64 = 4000;
/// What a switch is charged for each frame, in nanoseconds.
const FRAME_COST: u64 = 256;
/// The indexes in [`WALKS`].
pub const AT_EVENT: u32 = 0;
pub const AT_SWITCH: u32 = 1;

/// Room for any walker.
type WalkerWords = [u64; 56];

/// The processes that run a known interpreter, by pid.
#[map]
static INTERPRETERS: LruHashMap<u32, InterpreterHint> = LruHashMap::with_max_entries(4096, 0);

/// The programs for perf's events, by slot. The daemon loads each at its first use.
#[map]
pub static EVENT_WALKERS: ProgramArray = ProgramArray::with_max_entries(WALKERS.len() as u32, 0);

/// The programs for context switches, by slot, while off-CPU tracing is on.
#[map]
pub static SWITCH_WALKERS: ProgramArray = ProgramArray::with_max_entries(WALKERS.len() as u32, 0);

/// The kernel runs one perf event's program at a time on a CPU, and one switch's.
#[map]
static WALKS: PerCpuArray<Walk> = PerCpuArray::with_max_entries(2, 0);

/// What one part leaves to the next.
#[repr(C)]
struct Walk {
    walker: WalkerWords,
    layout: LayoutWords,
    slot: u32,
    depth: u32,
    pid: u32,
    tid: u32,
    time: u64,
    thread_pointer: u64,
    /// Whether a switch has promised frames, and not begun to send them.
    is_due: u64,
}

/// Declares the two programs that run a [`FrameWalker`]. Neither is ever attached.
macro_rules! walker_programs {
    ($walker:ty, $at_event:ident, $at_switch:ident) => {
        #[aya_ebpf::macros::perf_event]
        fn $at_event(context: aya_ebpf::programs::PerfEventContext) -> u32 {
            use $crate::interpreters::{AT_EVENT, EVENT_WALKERS, go_on};
            go_on::<$walker>(&context, AT_EVENT, &EVENT_WALKERS)
        }

        // The memory is still that of the thread that leaves.
        #[aya_ebpf::macros::raw_tracepoint(tracepoint = "sched_switch")]
        fn $at_switch(context: aya_ebpf::programs::RawTracePointContext) -> u32 {
            use $crate::interpreters::{AT_SWITCH, SWITCH_WALKERS, go_on};
            go_on::<$walker>(&context, AT_SWITCH, &SWITCH_WALKERS)
        }
    };
}
pub(crate) use walker_programs;

/// The memory of the current process.
struct Current;

impl Peek for Current {
    #[inline(always)]
    fn peek(&self, address: u64, bytes: u8, words: &mut [u64; 32]) -> bool {
        // SAFETY: the destination is longer than any `bytes`, and the helper checks the source.
        unsafe { generated::bpf_probe_read_user(words.as_mut_ptr().cast(), bytes.into(), address as _) == 0 }
    }
}

/// Flags the sample of a process with an interpreter. False if it is skipped, because its chain would take too long
/// at this rate: those that are kept carry its weight.
#[inline(never)]
pub fn prepare(facts: &mut SampleFacts) -> bool {
    // SAFETY: the map is preallocated, so the value's memory outlives a concurrent removal.
    let Some(process) = (unsafe { INTERPRETERS.get(facts.header.pid) }) else { return true };
    let Some(walk) = WALKS.get_ptr_mut(AT_EVENT) else { return true };
    // SAFETY: the pointer is into this CPU's own value.
    unsafe { ((*walk).layout, (*walk).slot) = (process.layout, process.slot) };
    facts.header.flags |= flag::INTERPRETED;
    let one_in = 1 + u64::from(process.depth) * NANOS_PER_FRAME / u64::from(facts.trigger.period | 1);
    facts.weight *= one_in;
    // SAFETY: the helper has no preconditions.
    u64::from(unsafe { bpf_get_prandom_u32() }).is_multiple_of(one_in)
}

/// Sends the frames that the sample of `facts` has promised, if any. Then it does not return.
#[inline(always)]
pub fn follow(context: &PerfEventContext, facts: &SampleFacts) {
    if facts.header.flags & (flag::INTERPRETED | flag::KERNEL_ONLY) == flag::INTERPRETED
        && let Some(walk) = WALKS.get_ptr_mut(AT_EVENT)
    {
        // SAFETY: the pointer is into this CPU's own value, and the program is of the caller's type.
        unsafe {
            ((*walk).pid, (*walk).tid, (*walk).time) =
                (facts.header.pid, facts.header.tid, facts.header.time);
            ((*walk).thread_pointer, (*walk).depth) = (facts.thread_pointer, 0);
            EVENT_WALKERS.tail_call(context, (*walk).slot);
        }
        crate::failures::walker_did_not_run();
    }
}

/// Like [`prepare`], for a thread that leaves its CPU. Returns the nanoseconds that its chain is likely to
/// take.
#[inline(never)]
pub fn prepare_wait(facts: &mut SampleFacts) -> u64 {
    // SAFETY: as in `prepare`.
    let Some(process) = (unsafe { INTERPRETERS.get(facts.header.pid) }) else { return 0 };
    let Some(walk) = WALKS.get_ptr_mut(AT_SWITCH) else { return 0 };
    // SAFETY: the pointer is into this CPU's own value.
    let walk = unsafe { &mut *walk };
    (walk.layout, walk.slot) = (process.layout, process.slot);
    (walk.pid, walk.tid, walk.time) = (facts.header.pid, facts.header.tid, facts.header.time);
    (walk.depth, walk.is_due) = (0, 1);
    walk.thread_pointer = Task::typed().thread_pointer();
    facts.header.flags |= flag::INTERPRETED;
    u64::from(process.depth) * FRAME_COST
}

/// Sends the frames that [`prepare_wait`] has promised, if any. Then it does not return. The daemon drops
/// those whose sample found no room.
#[inline(always)]
pub fn follow_wait(context: &RawTracePointContext) {
    let Some(walk) = WALKS.get_ptr_mut(AT_SWITCH) else { return };
    // SAFETY: the pointer is into this CPU's own value, and the program is of the caller's type.
    unsafe {
        if (*walk).is_due != 0 {
            (*walk).is_due = 0;
            SWITCH_WALKERS.tail_call(context, (*walk).slot);
        }
    }
}

/// Sends the next part of the walk at `place`. `itself` holds the program that is running.
#[inline(always)]
pub fn go_on<W: FrameWalker>(context: &impl EbpfContext, place: u32, itself: &ProgramArray) -> u32 {
    let Some(walk) = WALKS.get_ptr_mut(place) else { return 0 };
    // SAFETY: the pointer is into this CPU's own value.
    let walk = unsafe { &mut *walk };
    if walk.depth == 0 {
        const { assert!(size_of::<W::Layout>() <= size_of::<LayoutWords>()) };
        // SAFETY: it fits, and is made of integers.
        let layout = unsafe { &*walk.layout.as_ptr().cast() };
        as_walker::<W>(&mut walk.walker).start(layout, &Current, walk.thread_pointer);
    }
    if send_part::<W>(walk) {
        // SAFETY: the program is this one.
        unsafe { itself.tail_call(context, W::SLOT) };
    } else if let Some(process) = INTERPRETERS.get_ptr_mut(walk.pid) {
        // SAFETY: as in `prepare`. If two threads race, either value will do.
        unsafe { (*process).depth = walk.depth };
    }
    0
}

#[inline(always)]
fn as_walker<W: FrameWalker>(words: &mut WalkerWords) -> &mut W {
    const { assert!(size_of::<W>() <= size_of::<WalkerWords>() && size_of::<W::Link>() == size_of::<Link>()) };
    // SAFETY: it fits, and is made of integers.
    unsafe { &mut *words.as_mut_ptr().cast() }
}

/// True if another part has to follow.
#[inline(never)]
fn send_part<W: FrameWalker>(walk: &mut Walk) -> bool {
    let Some(mut entry) = RING.reserve::<FramePart>(0) else { return false };
    // SAFETY: the ring's memory is initialised, and the record is made of integers.
    let (part, walker) = (unsafe { &mut *entry.as_mut_ptr() }, as_walker::<W>(&mut walk.walker));
    (part.kind, part.tid, part.time) = (kind::FRAME_PART, walk.tid, walk.time);
    (part.anchor, part.slot, part.count) = (walker.anchor(), W::SLOT.into(), 0);
    // The verifier cannot tell that a loop ends if it compares pointers.
    for index in 0..PART_LINKS {
        // SAFETY: the two kinds of link have one size, and are made of integers.
        if !walker.step(&Current, unsafe { &mut *part.links[index].as_mut_ptr().cast() }) {
            break;
        }
        part.count += 1;
    }
    walk.depth += part.count;
    let mut end = walker.end();
    if end == chain_end::MORE && walk.depth >= MAX_LINKS as u32 {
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
    match unsafe { INTERPRETERS.get(parent) } {
        Some(process) => _ = INTERPRETERS.insert(child, process, 0),
        None => forget(child),
    }
}

/// Drops the interpreter of a process that has ended, or runs a new program.
pub fn forget(pid: u32) {
    let _ = INTERPRETERS.remove(pid);
}
