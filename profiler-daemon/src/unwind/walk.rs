//! Steps from the leaf to the root.

use super::arch::{CALLEE_SAVED, CLONE_CALLS, Register, UCONTEXT_OFFSETS};
use super::instructions::Position;
use super::rule::{Offsets, Rule, Saved};
use super::{Registers, Stack};
use crate::capture::UserState;
use crate::model::Stop;
use crate::trace::FrameId;

/// Every other step raises the stack pointer, so this bounds a walk through a corrupt stack.
const MAX_SIGNAL_FRAMES: u32 = 64;
/// A frame that is larger is not checked for skipped callers, and so not left by its frame pointer.
const MAX_FRAME_POINTER_DISTANCE: u64 = 16 << 10;

/// A place in code.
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
}

/// How a walk ended.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Walk {
    /// Why it did.
    pub stop: Stop,
    /// The stack pointer in the thread's first frame, if the walk got there.
    pub root_sp: Option<u64>,
}

/// Appends the frames of `sample` to `frames`, leaf first.
pub fn walk(sample: &UserState, code: &mut impl CodeMap, frames: &mut Vec<FrameId>) -> Walk {
    match walk_to_root(sample, code, frames) {
        Ok(root_sp) => Walk { stop: Stop::Root, root_sp },
        Err(stop) => Walk { stop, root_sp: None },
    }
}

fn walk_to_root(
    sample: &UserState,
    code: &mut impl CodeMap,
    frames: &mut Vec<FrameId>,
) -> Result<Option<u64>, Stop> {
    let stack = &sample.stack;
    let mut registers = sample.registers;
    let mut site = code.site(registers.ip(), Position::Interrupted)?;
    if is_new_thread(sample, &site.rule) {
        frames.push(site.frame);
        return Ok(None);
    }
    let (mut signal_frames, mut is_interrupted) = (0, true);
    loop {
        frames.push(site.frame);
        let sp = registers.sp();
        match &site.rule {
            _ if sample.compat => return Err(Stop::Unsupported),
            Rule::Root => return Ok(Some(sp)),
            Rule::FiberRoot => return Ok(None),
            // Nothing has been called yet.
            _ if sp == sample.initial_sp => return Ok(Some(sp)),
            Rule::Stated(offsets) | Rule::Inferred(offsets) => {
                leave_by_offsets(offsets, &mut registers, stack)?
            }
            Rule::General(rule) => registers = rule.apply(&registers, stack)?,
            Rule::Unknown(stop) => leave_by_frame_pointer(&mut registers, stack, code).ok_or(*stop)?,
            Rule::Signal => {
                signal_frames += 1;
                if signal_frames > MAX_SIGNAL_FRAMES {
                    return Err(Stop::BadFrame);
                }
                registers = interrupted_registers(sp, stack)?;
                site = code.site(registers.ip(), Position::Interrupted)?;
                is_interrupted = true;
                continue;
            }
        }
        // `vfork` keeps its return address in a register, so its frame is empty.
        if registers.sp() < sp || (registers.sp() == sp && !is_interrupted) {
            return Err(Stop::BadFrame);
        }
        is_interrupted = false;
        let was_stated = matches!(site.rule, Rule::Stated(_) | Rule::General(_));
        site = code.site(registers.ip(), Position::AfterCall).map_err(|_| Stop::BadFrame)?;
        // After a guess, a function's first address is more likely a stray pointer.
        if matches!(site.rule, Rule::FiberRoot) && !was_stated {
            return Err(Stop::BadFrame);
        }
    }
}

/// Whether the thread is on its way out of the `clone` that made it, on a stack that is still empty.
/// The C libraries have no CFI there, because parent and child share the code.
fn is_new_thread(sample: &UserState, rule: &Rule) -> bool {
    matches!(rule, Rule::Inferred(_) | Rule::Unknown(_))
        && sample.system_call.is_some_and(|number| CLONE_CALLS.contains(&number))
        && sample.registers.get(Register::AX) == Some(0)
}

#[inline]
fn leave_by_offsets(rule: &Offsets, registers: &mut Registers, stack: &Stack) -> Result<(), Stop> {
    let cfa = registers.get(rule.base).ok_or(Stop::NoRule)?.wrapping_add_signed(rule.offset.into());
    let return_address = stack.read(cfa.wrapping_sub(8))?;
    for (register, saved) in CALLEE_SAVED.into_iter().zip(rule.saved) {
        match saved {
            Saved::Unchanged => {}
            Saved::At(offset) => {
                registers.set(register, stack.read(cfa.wrapping_add_signed(offset.into())).ok())
            }
            Saved::Lost => registers.set(register, None),
        }
    }
    registers.return_to(return_address, cfa);
    Ok(())
}

/// In a prologue, or in code that keeps no frame pointer, the register still points to some earlier
/// caller's frame, and following it would skip the callers in between. They would have left return
/// addresses below it, so it is followed only if there is none.
fn leave_by_frame_pointer(registers: &mut Registers, stack: &Stack, code: &mut impl CodeMap) -> Option<()> {
    let (sp, bp) = (registers.sp(), registers.get(Register::BP)?);
    if bp.checked_sub(sp)? > MAX_FRAME_POINTER_DISTANCE || bp % 8 != 0 {
        return None;
    }
    for slot in (sp.next_multiple_of(8)..bp).step_by(8) {
        if code.may_follow_call(stack.read(slot).ok()?) {
            return None;
        }
    }
    let (saved_bp, return_address) = (stack.read(bp).ok()?, stack.read(bp.checked_add(8)?).ok()?);
    if !code.may_follow_call(return_address) {
        return None;
    }
    *registers = Registers::default();
    registers.return_to(return_address, bp.checked_add(16)?);
    registers.set(Register::BP, Some(saved_bp));
    Some(())
}

fn interrupted_registers(ucontext: u64, stack: &Stack) -> Result<Registers, Stop> {
    let mut values = UCONTEXT_OFFSETS;
    for value in &mut values {
        *value = stack.read(ucontext.wrapping_add(*value))?;
    }
    Ok(Registers::new(values))
}
