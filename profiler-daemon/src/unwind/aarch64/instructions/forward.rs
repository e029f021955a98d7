//! The forward search: derives a rule from how the function will take its frame down.

use super::machine::{Machine, Place, Value};
use super::search::{Analysis, Path, PathEvent, Verdict};
use crate::aarch64::Register;
use crate::unwind::arch::CALLEE_SAVED;
use crate::unwind::{GeneralRule, HeuristicRule, Offsets, Position, Saved};

/// The frame at `address`, by the likeliest path from there to a return.
pub(super) fn frame(analysis: &Analysis<'_>, address: u64, position: Position) -> Option<HeuristicRule> {
    let mut machine = Machine::default();
    if position == Position::AfterCall {
        machine.return_from_call();
    }
    analysis.search(Path { address, machine }, |path, event| match event {
        PathEvent::Exit(target) => {
            rule_at_exit(&path.machine, target).map_or(Verdict::Abandon, Verdict::Found)
        }
        _ => Verdict::Continue,
    })
}

/// The rule where `machine` began, given that its caller now goes on at `return_address`.
pub fn rule_at_exit(machine: &Machine, return_address: Value) -> Option<HeuristicRule> {
    let stack = machine.get(Register::SP);
    let (Value::At(cfa) | Value::Loaded(cfa)) = stack else { return None };
    let is_address = match return_address {
        Value::At(place) => place.offset == 0 && place.base != Register::SP,
        // A function returns from above its own frame.
        Value::Loaded(slot) => is_in_frame(slot) && (slot.base != cfa.base || slot.offset < cfa.offset),
        _ => false,
    };
    if !is_address || (cfa.base == Register::SP && cfa.offset < 0) {
        return None;
    }
    let values = CALLEE_SAVED
        .map(|register| if register == Register::LR { return_address } else { restored(machine, register) });
    let saved = std::array::from_fn(|index| match values[index] {
        value if value == Value::initial(CALLEE_SAVED[index]) => Saved::Unchanged,
        Value::Loaded(slot) if slot.base == cfa.base => slot_below(cfa.offset, slot.offset),
        _ => Saved::Lost,
    });
    let offsets = Offsets { base: cfa.base, offset: cfa.offset, saved };
    if stack.place().is_some() && offsets.return_address() != Saved::Lost {
        return Some(HeuristicRule::Frame(offsets));
    }
    // A stack pointer from outside the frame is that of another stack.
    (stack.place().is_some() || is_in_frame(cfa)).then(|| {
        let targets = CALLEE_SAVED.map(|it| if it == Register::LR { Register::IP } else { it });
        let registers = targets.into_iter().zip(values.map(Value::formula)).collect();
        HeuristicRule::Unusual(GeneralRule { cfa: stack.formula(), registers }.into())
    })
}

fn is_in_frame(place: Place) -> bool {
    [Register::SP, Register::FP].contains(&place.base)
}

/// What `register` holds at the return, if that is sure to have been the caller's value at the beginning.
fn restored(machine: &Machine, register: Register) -> Value {
    match machine.get(register) {
        // Saved through the stack pointer and reloaded through x29, the slot may have been empty at the beginning.
        Value::Loaded(slot) if machine.copies(Value::initial(register)).any(|it| it.base != slot.base) => {
            Value::Unknown
        }
        value => value,
    }
}

/// The slot at `offset`, for a CFA at `cfa` from the same base, if it lies in the frame.
pub(super) fn slot_below(cfa: i32, offset: i32) -> Saved {
    let distance = offset.checked_sub(cfa).and_then(|distance| i16::try_from(distance).ok());
    distance.filter(|&distance| distance < 0).map_or(Saved::Lost, Saved::At)
}
