//! The forward search again, for frames that [`Offsets`](super::Offsets) cannot describe.
//!
//! - The CFA is kept in the frame, by assembly that has realigned its stack.
//! - The return address has been moved to a register or into the frame, as by `vfork` and PCRE2's subroutines.
//! - Generated code does not restore its caller's registers, as with the `preserve_none` of CPython's JIT.

use super::forward::{find_exit, restores_registers};
use super::machine::{LOADED_SP, Machine, RegisterOffset, Value};
use super::path::Path;
use super::walk::Analysis;
use super::{Convention, Position};
use crate::unwind::arch::{CALLEE_SAVED, Register};
use crate::unwind::expression::{Formula, GeneralRule};

/// A rule, and how far the path that gave it can be trusted.
pub(super) struct UnusualRule {
    pub rule: GeneralRule,
    /// The path made no guess, and ends in an ordinary return. Otherwise its `ret` may be a jump in disguise.
    pub certain: bool,
}

/// The frame at `address`, by the likeliest path from there to a return.
pub(super) fn frame(
    analysis: &Analysis<'_>,
    address: u64,
    position: Position,
    convention: Convention,
) -> Option<UnusualRule> {
    find_exit(analysis, address, position, |path| {
        let is_plausible = path.guesses == 0 || convention == Convention::Any || restores_registers(path);
        is_plausible.then(|| rule_at_exit(path))?
    })
}

fn rule_at_exit(path: &Path) -> Option<UnusualRule> {
    let machine = &path.machine;
    let stack = machine.get(Register::SP);
    let (top, cfa, target) = (stack.place()?, stack.plus(8).place()?, machine.load(stack));
    let is_ordinary = target == Value::Loaded(top) && (top.base != Register::SP || top.offset >= 0);
    // It has been popped, and is pushed again for the return.
    let is_pushed = (cfa.base, cfa.offset) == (Register::SP, 0)
        && match target {
            Value::At(RegisterOffset { offset: 0, .. }) => true,
            Value::Loaded(slot) => slot != top && machine.is_untouched(slot),
            _ => false,
        };
    if !(is_pushed || (is_ordinary && path.fits_alignment(cfa))) {
        return None;
    }
    let saved = CALLEE_SAVED.map(|register| {
        let value = machine.get(register);
        // Pushed through `rsp` and reloaded through another base, the slot may have been empty at the beginning.
        let is_doubtful =
            matches!(value, Value::Loaded(_)) && machine.copies(Value::initial(register)).next().is_some();
        (register, if is_doubtful { Formula::Undefined } else { formula(machine, value) })
    });
    let registers = saved.into_iter().chain([(Register::IP, formula(machine, target))]).collect();
    let rule = GeneralRule { cfa: formula(machine, Value::At(cfa)), registers };
    Some(UnusualRule { rule, certain: is_ordinary && path.guesses == 0 })
}

/// `value`, in terms of the registers at the walk's beginning.
fn formula(machine: &Machine, value: Value) -> Formula {
    match (value, machine.stack_source) {
        (Value::At(RegisterOffset { base: LOADED_SP, offset }), Some(source)) => {
            Formula::Sum(Box::new(formula(machine, Value::Loaded(source))), offset.into())
        }
        (Value::At(RegisterOffset { base, offset }), _) => Formula::Register(base, offset.into()),
        (Value::Loaded(place), _) => Formula::Load(Box::new(formula(machine, Value::At(place)))),
        _ => Formula::Undefined,
    }
}
