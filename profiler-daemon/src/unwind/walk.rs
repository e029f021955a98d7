//! Steps from the leaf to the root.

use std::ops::ControlFlow;

use profiler_common::MAX_STACK_SIZE;

use super::arch::{Register, UCONTEXT_OFFSETS, is_new_thread};
use super::fast_path::fast_path;
use super::rule::Rule;
use super::switch::SavedStacks;
use super::{Offsets, Position, Registers, Stack, UserState, frame_pointer};
use crate::model::Stop;
use crate::trace::FrameId;

/// Steps beyond one for each word of the copy: the leaf, and frames that take no room.
const SPARE_STEPS: usize = 16;
/// One step can add many inlined frames.
pub const MAX_FRAMES: usize = 1 << 18;
/// A corrupt stack can chain signal frames in a circle.
const MAX_SIGNAL_FRAMES: u32 = 64;
/// This much above a fiber's first frame is checked for callers.
const ABOVE_FIBER_BYTES: u64 = 512;

/// One address in code, with its frame and its unwind rule.
#[derive(Clone, Debug)]
pub struct Site {
    /// The frame that stands for it.
    pub frame: FrameId,
    /// How to get to its caller.
    pub rule: Rule,
}

/// The code of the sampled process, as it was mapped at the time.
pub trait CodeMap {
    /// The site at `address`, or why no frame can be there.
    fn site(&mut self, address: u64, position: Position) -> Result<Site, Stop>;

    /// Whether `address` might be a return address.
    fn may_follow_call(&mut self, address: u64) -> bool;

    /// The site at `return_address`, if it is known already and has a [`Rule::Cfi`]. This only saves time.
    fn cfi_site(&mut self, _return_address: u64) -> Option<(FrameId, Offsets)> {
        None
    }

    /// Called for each native frame, with its index among the sample's frames, and its instruction and stack
    /// pointers.
    fn note_frame(&mut self, _index: usize, _ip: u64, _sp: u64) {}
}

/// The frame that a walk is about to unwind.
#[derive(Clone, Copy, Debug)]
pub struct Cursor {
    /// Its registers.
    pub registers: Registers,
    /// Whether it was interrupted, or is in a call.
    pub position: Position,
}

/// A language runtime that generates code of its own, and knows that code's frames.
pub trait RuntimeUnwinder {
    /// Whether the code at `address` is the runtime's.
    fn owns(&self, address: u64) -> bool;

    /// Whether it can leave the frame at `cursor`. A runtime that cannot tell its code from others' looks at the frame.
    fn owns_frame(&self, cursor: &Cursor) -> bool {
        self.owns(cursor.registers.ip())
    }

    /// Appends the frames at `cursor`, whose code it owns, and moves `cursor` to their caller. Unless
    /// the frame was interrupted, that must raise the stack pointer.
    fn step(&mut self, cursor: &mut Cursor, frames: &mut Vec<FrameId>) -> Result<(), Stop>;

    /// A frame above `stuck` from which a failed walk can go on. It appends a marker for the gap.
    fn resume(&mut self, stuck: &Cursor, frames: &mut Vec<FrameId>) -> Option<Cursor>;
}

/// How a walk ended.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Walk {
    /// Why it ended.
    pub stop: Stop,
    /// The stack pointer in the thread's first frame, if the walk got there.
    pub root_sp: Option<u64>,
}

/// Appends the frames of `sample` to `frames`, leaf first.
pub fn walk(
    sample: &UserState,
    code: &mut impl CodeMap,
    mut runtime: Option<&mut dyn RuntimeUnwinder>,
    frames: &mut Vec<FrameId>,
) -> Walk {
    let cursor = Cursor { registers: sample.registers, position: Position::Interrupted };
    let mut has_resumed = false;
    let saved_stacks = SavedStacks::new(sample);
    let mut native =
        Native { sample, cursor, saved_stacks, signal_frames: 0, signalled: None, was_cfi: false };
    // A rule can keep its return address in a register, and so go on for ever without reading the stack.
    let steps = sample.stack.bytes() / 8 + SPARE_STEPS;
    for _ in 0..steps {
        if frames.len() > MAX_FRAMES {
            break;
        }
        let outcome = match &mut runtime {
            Some(runtime) if runtime.owns_frame(&native.cursor) => {
                native.was_cfi = false;
                runtime.step(&mut native.cursor, frames).map(ControlFlow::Continue)
            }
            _ => native.step(code, frames),
        };
        if outcome == Ok(ControlFlow::Continue(())) && native.was_cfi {
            let is_native = |address| runtime.as_ref().is_none_or(|runtime| !runtime.owns(address));
            fast_path(sample, &mut native.cursor.registers, code, is_native, frames);
        }
        match outcome {
            Ok(ControlFlow::Continue(())) => {}
            Ok(ControlFlow::Break(root_sp)) => return Walk { stop: Stop::Root, root_sp },
            Err(stop) => match runtime
                .as_mut()
                .filter(|_| !has_resumed)
                .and_then(|runtime| runtime.resume(&native.cursor, frames))
            {
                Some(cursor) => (native.cursor, has_resumed) = (cursor, true),
                None => return Walk { stop, root_sp: None },
            },
        }
    }
    Walk { stop: Stop::BadFrame, root_sp: None }
}

/// The state of a walk through native frames.
struct Native<'a> {
    sample: &'a UserState,
    cursor: Cursor,
    saved_stacks: SavedStacks,
    signal_frames: u32,
    /// The registers of the frame that the latest signal interrupted.
    signalled: Option<Box<Registers>>,
    /// Whether CFI led to the present frame.
    was_cfi: bool,
}

impl Native<'_> {
    /// Appends the frame at the cursor and moves on, or ends with the stack pointer of the thread's first frame.
    #[inline]
    fn step(
        &mut self,
        code: &mut impl CodeMap,
        frames: &mut Vec<FrameId>,
    ) -> Result<ControlFlow<Option<u64>>, Stop> {
        let (sample, stack, Cursor { registers, position }) =
            (self.sample, &self.sample.stack, &mut self.cursor);
        let is_interrupted = *position == Position::Interrupted;
        let site = match code.site(registers.ip(), *position) {
            Ok(site) => site,
            Err(stop) if is_interrupted => return Err(stop),
            // The first function was jumped to, with the link register cleared.
            Err(_)
                if Register::LINK.is_some() && (registers.ip(), registers.sp()) == (0, sample.initial_sp) =>
            {
                return Ok(ControlFlow::Break(Some(sample.initial_sp)));
            }
            Err(_) if self.was_cfi && ends_fiber(registers, sample, code) => {
                return Ok(ControlFlow::Break(None));
            }
            Err(_) => return Err(Stop::BadFrame),
        };
        // After a guess, a function's first address is more likely a stray pointer.
        if matches!(site.rule, Rule::FiberRoot) && !self.was_cfi {
            return Err(Stop::BadFrame);
        }
        let settled =
            if registers.is_sp_a_bound() { frame_pointer::settle_sp(registers, &site.rule) } else { Ok(()) };
        let sp = registers.sp();
        code.note_frame(frames.len(), registers.ip(), sp);
        frames.push(site.frame);
        settled?;
        self.was_cfi = matches!(site.rule, Rule::Cfi(_) | Rule::General(_));
        // `vfork` keeps its return address in a register, so its frame is empty.
        let may_be_empty = is_interrupted || registers.link().is_some();
        let check = |caller_sp: u64| {
            if caller_sp > sp || (caller_sp == sp && may_be_empty) { Ok(()) } else { Err(Stop::BadFrame) }
        };
        // Assembly may keep its frame's address in a scratch register across a call that it knows to leave that alone.
        let may_need_scratch = match &site.rule {
            Rule::Cfi(offsets) | Rule::Heuristic(offsets) => offsets.base.is_scratch(),
            rule => matches!(rule, Rule::General(_) | Rule::Unusual(_)),
        };
        if may_need_scratch && !is_interrupted {
            registers.presume_scratch(self.signalled.as_deref().unwrap_or(&sample.registers));
        }
        // The cursor stays where it is if a step fails.
        match &site.rule {
            _ if sample.compat => return Err(Stop::Unsupported),
            Rule::Root => return Ok(ControlFlow::Break(Some(sp))),
            Rule::FiberRoot => return Ok(ControlFlow::Break(None)),
            // Nothing has been called yet, unless a call takes no room.
            _ if sp == sample.initial_sp && registers.link().is_none() => {
                return Ok(ControlFlow::Break(Some(sp)));
            }
            rule if is_interrupted && self.signal_frames == 0 && is_new_thread(sample, rule) => {
                return Ok(ControlFlow::Break(None));
            }
            Rule::Cfi(offsets) | Rule::Heuristic(offsets) => {
                let caller = offsets.caller(registers, stack)?;
                check(caller.sp)?;
                offsets.leave(caller, registers, stack);
            }
            Rule::General(rule) | Rule::Unusual(rule) => {
                let caller = rule.apply(registers, stack)?;
                check(caller.sp())?;
                *registers = caller;
            }
            &Rule::Unknown(stop @ (Stop::Unsupported | Stop::Foreign)) => return Err(stop),
            Rule::Unknown(stop) => frame_pointer::leave(registers, stack, code).ok_or(*stop)?,
            &Rule::Switch { switch, frame_bytes } => {
                return Ok(self
                    .saved_stacks
                    .leave(switch, frame_bytes, &mut self.cursor, sample)?
                    .map_break(|()| None));
            }
            Rule::Signal => {
                self.signal_frames += 1;
                if self.signal_frames > MAX_SIGNAL_FRAMES {
                    return Err(Stop::BadFrame);
                }
                let registers = interrupted_registers(sp, stack)?;
                self.cursor = Cursor { registers, position: Position::Interrupted };
                self.signalled = Some(registers.into());
                return Ok(ControlFlow::Continue(()));
            }
        }
        *position = Position::AfterCall;
        Ok(ControlFlow::Continue(()))
    }
}

/// Whether the return address in `registers` is one that a fiber is given in place of a caller: zero, or a pattern
/// such as `0xdeaddeaddeaddead`. Wrong CFI finds zeros too, but then there are callers above.
#[cold]
fn ends_fiber(registers: &Registers, sample: &UserState, code: &mut impl CodeMap) -> bool {
    let (ip, sp) = (registers.ip(), registers.sp());
    let is_on_main_stack = sample.initial_sp.wrapping_sub(sp) < MAX_STACK_SIZE;
    let mut above =
        (sp..sp.saturating_add(ABOVE_FIBER_BYTES)).step_by(8).filter_map(|it| sample.stack.read(it).ok());
    let is_poison = ip.rotate_left(32) == ip && ip.count_ones() >= 32 && ip != u64::MAX;
    sp % 16 == 0 && !is_on_main_stack && (is_poison || (ip == 0 && !above.any(|it| code.may_follow_call(it))))
}

fn interrupted_registers(ucontext: u64, stack: &Stack) -> Result<Registers, Stop> {
    let mut values = UCONTEXT_OFFSETS;
    for value in &mut values {
        *value = stack.read(ucontext.wrapping_add(*value))?;
    }
    Ok(Registers::new(values))
}
