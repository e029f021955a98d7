//! Finds out whether a function ever returns.

use super::machine::{Machine, Value};
use super::path::Path;
use super::walk::{Analysis, End, Event, Scope, walk};
use crate::unwind::arch::Register;

/// Functions that never return are mostly short, and others show a return early.
const SCOPE: Scope = Scope { steps: 400, examine_callees: false };

/// What comes of calling a function.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Outcome {
    /// It can return without calling anything.
    ReturnsAtOnce,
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
    let mut may_return = false;
    let end = walk(analysis, Path::new(entry, Machine::new()), SCOPE, |path, event| {
        // A return at another depth belongs to the next function, which the path has fallen into.
        let stack = path.machine.get(Register::SP);
        let at_entry_depth = stack == Value::initial(Register::SP);
        match event {
            Event::Return if at_entry_depth => return Some(path.cost() == 0),
            Event::Return | Event::TailCall => may_return |= at_entry_depth || stack.place().is_none(),
            Event::Lost => may_return = true,
            Event::Instruction(_) => {}
        }
        None
    });
    let outcome = match end {
        End::Found(true) => Outcome::ReturnsAtOnce,
        End::Found(false) => Outcome::Returns,
        End::Exhausted if !may_return => Outcome::Never,
        End::Exhausted | End::OverBudget => Outcome::Unknown,
    };
    analysis.callees.borrow_mut().insert(entry, outcome);
    outcome
}
