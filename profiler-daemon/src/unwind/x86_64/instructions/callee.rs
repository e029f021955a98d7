//! Finds out whether a function ever returns.

use super::machine::{Machine, Value};
use super::path::{Path, aligned};
use super::reader::is_call;
use super::walk::{Analysis, Limits, PathEvent, SearchEnd, walk};
use crate::unwind::arch::Register;

/// Functions that never return are mostly short, and others show a return early.
const LIMITS: Limits = Limits { steps: 400, examine_callees: false };

/// What comes of calling a function.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Outcome {
    /// It returns, and shows no need of an aligned stack, so it may be called from a function with no frame.
    ReturnsUnaligned,
    /// It has a return, though some arguments may keep it from getting there.
    Returns,
    Never,
    /// It lies out of sight (behind a PLT entry, say), or is too long to tell.
    Unknown,
}

/// What comes of calling the function at `entry`.
pub(super) fn outcome(analysis: &Analysis<'_>, entry: u64) -> Outcome {
    if let Some(known) = analysis.callees.borrow().get(&entry) {
        return *known;
    }
    let (mut returns, mut may_return, mut needs_alignment) = (false, false, false);
    let end = walk(analysis, Path::new(entry, Machine::new()), LIMITS, |path, event| {
        // A return at another depth belongs to the next function, which the path has fallen into.
        let stack = path.machine.get(Register::SP);
        let at_entry_depth = stack == Value::initial(Register::SP);
        match event {
            PathEvent::Return if at_entry_depth => returns = true,
            PathEvent::Return | PathEvent::TailCall => {
                may_return |= at_entry_depth || stack.place().is_none()
            }
            PathEvent::Lost => may_return = true,
            PathEvent::Instruction(instruction) if is_call(instruction) => {
                needs_alignment |= stack.place().is_none_or(|top| aligned(top.offset, 8));
            }
            PathEvent::Instruction(_) => {}
        }
        (returns && needs_alignment).then_some(())
    });
    let outcome = match end {
        SearchEnd::Found(()) => Outcome::Returns,
        _ if returns => Outcome::ReturnsUnaligned,
        SearchEnd::Exhausted if !may_return => Outcome::Never,
        SearchEnd::Exhausted | SearchEnd::OverBudget => Outcome::Unknown,
    };
    analysis.callees.borrow_mut().insert(entry, outcome);
    outcome
}
