//! Leaves a frame that has no rule by its frame pointer, where that is sure to be right.

use super::arch::{Register, strip};
use super::rule::Rule;
use super::{CodeMap, Registers, Saved, Stack};
use crate::model::Stop;

/// A frame that is larger is not checked for skipped callers, and so not left by its frame pointer.
const MAX_DISTANCE: u64 = 16 << 10;

/// In a prologue, or in code that keeps no frame pointer, the register still points to some earlier
/// caller's frame, and following it would skip the callers in between. They would have left return
/// addresses below it or in the link register, so it is followed only if there is none.
#[inline(never)]
pub fn leave(registers: &mut Registers, stack: &Stack, code: &mut impl CodeMap) -> Option<()> {
    let (sp, bp) = (registers.sp(), registers.get(Register::FP)?);
    if bp.checked_sub(sp)? > MAX_DISTANCE || bp % 8 != 0 {
        return None;
    }
    for slot in (sp.next_multiple_of(8)..bp).step_by(8) {
        if code.may_follow_call(strip(stack.read(slot).ok()?)) {
            return None;
        }
    }
    let record = [stack.read(bp).ok()?, strip(stack.read(bp.checked_add(8)?).ok()?)];
    if !code.may_follow_call(record[1]) || registers.link().is_some_and(|link| link != record[1]) {
        return None;
    }
    registers.return_by_record(bp, record);
    Some(())
}

/// Finds the stack pointer of a frame that has `rule`, and that was reached by its callee's frame record.
///
/// The rule tells where in the frame its own record is, and the frame pointer points there.
#[cold]
pub fn settle_sp(registers: &mut Registers, rule: &Rule) -> Result<(), Stop> {
    let offsets = match rule {
        Rule::Cfi(offsets) | Rule::Heuristic(offsets) if offsets.base == Register::SP => offsets,
        Rule::General(_) | Rule::Unusual(_) | Rule::Switch { .. } | Rule::Signal => return Err(Stop::NoRule),
        // These have no use for it.
        _ => return Ok(()),
    };
    let (Saved::At(record), Saved::At(return_address)) = (offsets.frame_pointer(), offsets.return_address())
    else {
        return Err(Stop::NoRule);
    };
    let depth = i64::from(offsets.offset) + i64::from(record);
    let sp = registers.get(Register::FP).ok_or(Stop::NoRule)?.wrapping_add_signed(-depth);
    if return_address.checked_sub(record) != Some(8) || sp.wrapping_sub(registers.sp()) > MAX_DISTANCE {
        return Err(Stop::NoRule);
    }
    registers.return_to(registers.ip(), sp);
    Ok(())
}
