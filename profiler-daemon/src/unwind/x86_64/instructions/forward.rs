//! The forward search: derives a rule from how the function will take its frame down.

use super::machine::{LOADED_SP, Machine, RegisterOffset, Value};
use super::path::Path;
use super::walk::{Analysis, Limits, PathEvent, walk};
use super::{Position, call_before};
use crate::unwind::arch::{CALLEE_SAVED, Register};
use crate::unwind::{Offsets, Saved};

const LIMITS: Limits = Limits { steps: 10_000, examine_callees: true };

/// A rule, and how far the path that gave it can be trusted.
#[derive(Clone, Copy)]
pub(super) struct ForwardRule {
    pub rule: Offsets,
    /// The path made no guess.
    pub certain: bool,
    /// Where the path went, if it may have strayed there through another function's `.cold` part.
    pub far_jump: Option<u64>,
}

/// The frame at `address`, by the likeliest path from there to a return.
pub(super) fn frame(analysis: &Analysis<'_>, address: u64, position: Position) -> Option<ForwardRule> {
    find_exit(analysis, address, position, |path| {
        let (certain, far_jump) = (path.guesses == 0, path.far_jump);
        let rule = rule_at_exit(path).map(|rule| ForwardRule { rule, certain, far_jump });
        // No other path would give a rule of this form either.
        (rule.is_some() || (certain && path.machine.stack_source.is_some())).then_some(rule)
    })?
}

/// The first result of `judge`, which is shown the paths from `address` as each leaves the function.
pub(super) fn find_exit<T>(
    analysis: &Analysis<'_>,
    address: u64,
    position: Position,
    judge: impl Fn(&Path) -> Option<T>,
) -> Option<T> {
    let mut start = Path::new(address, Machine::new());
    if position == Position::AfterCall {
        start = start.awaiting(call_before(analysis.code.bytes, analysis.code.address, address)?);
    }
    let end = walk(analysis, start, LIMITS, |path, event| {
        matches!(event, PathEvent::Return | PathEvent::TailCall).then(|| judge(path))?
    });
    end.found()
}

/// Whether `path` leaves its caller's registers with values that they may have had, as a real one does under the ABI.
pub(super) fn restores_registers(path: &Path) -> bool {
    CALLEE_SAVED.iter().all(|&register| matches!(path.machine.get(register), Value::At(_) | Value::Loaded(_)))
}

fn rule_at_exit(path: &Path) -> Option<Offsets> {
    let stack = path.machine.get(Register::SP);
    let top = stack.place().filter(|top| top.base != LOADED_SP)?;
    let cfa = stack.plus(8).place()?;
    let is_old_word = path.machine.load(stack) == Value::Loaded(top);
    let is_on_stack = top.base != Register::SP || top.offset >= 0;
    let is_plausible = path.guesses == 0 || restores_registers(path);
    (is_old_word && is_on_stack && is_plausible && path.fits_alignment(cfa)).then(|| Offsets {
        base: cfa.base,
        offset: cfa.offset,
        saved: CALLEE_SAVED.map(|register| saved(&path.machine, register, cfa)),
    })
}

/// Where the value that `register` has at the return was at the walk's beginning.
fn saved(machine: &Machine, register: Register, cfa: RegisterOffset) -> Saved {
    let initial = Value::initial(register);
    let pushed_apart = |at: RegisterOffset| at.base == Register::SP && cfa.base != Register::SP;
    match machine.get(register) {
        value if value == initial => Saved::Unchanged,
        // Pushed through `rsp` and reloaded through `rbp`, the slot may have been empty at the beginning.
        Value::Loaded(_) if register != cfa.base && machine.copies(initial).any(pushed_apart) => Saved::Lost,
        Value::Loaded(slot) if slot.base == cfa.base => slot_below(cfa.offset, slot.offset),
        _ => Saved::Lost,
    }
}

/// The slot at `offset`, for a CFA at `cfa` from the same base, if it lies below the return address.
pub(super) fn slot_below(cfa: i32, offset: i32) -> Saved {
    let distance = offset.checked_sub(cfa).and_then(|distance| i16::try_from(distance).ok());
    distance.filter(|&distance| distance < -8).map_or(Saved::Lost, Saved::At)
}
