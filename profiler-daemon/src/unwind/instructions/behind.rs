//! Reads a frame from the way that the function built it.
//!
//! In these walks, initial values are those at the function's entry, so the CFA is `rsp + 8`.

use super::ahead::{self, slot_below};
use super::entries::{self, Reference};
use super::machine::{Machine, Place, Value};
use super::reader::is_call;
use super::walk::{Analysis, Event, Path, Scope, aligned, walk};
use super::{Code, Position};
use crate::unwind::arch::{CALLEE_SAVED, Register};
use crate::unwind::rule::{Offsets, Saved};

const CFA: Place = Place { base: Register::SP, offset: 8 };
const ENTRY_RULE: Offsets =
    Offsets { base: CFA.base, offset: CFA.offset, saved: [Saved::Unchanged; CALLEE_SAVED.len()] };

const TO_THE_ADDRESS: Scope = Scope { steps: 20_000, examine_callees: true };
const TO_FIRST_CALL: Scope = Scope { steps: 300, examine_callees: false };
const WITHIN_FRAGMENT: Scope = Scope { steps: 300, examine_callees: true };
/// How many entries are tried. The nearest may be a part of the function that has no frame.
const MOST_ENTRIES: usize = 4;
/// How many of the nearest blocks may be the start of a piece that is entered from afar.
const MOST_FRAGMENTS: usize = 8;

/// What a path to the address found there.
pub(super) struct Behind {
    /// `None` if no rule can describe the frame.
    pub rule: Option<Offsets>,
    /// The path took less on trust than a conflicting one could.
    pub certain: bool,
}

/// The frame at `address`, by the likeliest path that leads there.
pub(super) fn frame(analysis: &Analysis<'_>, address: u64, position: Position) -> Option<Behind> {
    from_entry(analysis, address, position).or_else(|| from_afar(analysis, address, position))
}

fn from_entry(analysis: &Analysis<'_>, address: u64, position: Position) -> Option<Behind> {
    entries::block_starts(&analysis.code, last_byte(address, position))
        .take_while(|_| analysis.spend(1))
        .filter(|&start| is_entry(analysis, start))
        .take(MOST_ENTRIES)
        .find_map(|entry| {
            reach(analysis, Path::new(entry, Machine::new()), TO_THE_ADDRESS, address, position)
        })
}

/// Serves `.cold` parts, and functions that neither call nor return, by what refers to them.
fn from_afar(analysis: &Analysis<'_>, address: u64, position: Position) -> Option<Behind> {
    let code = &analysis.code;
    let arrive =
        |start, machine| reach(analysis, Path::new(start, machine), WITHIN_FRAGMENT, address, position);
    let fragments = entries::block_starts(code, last_byte(address, position))
        .take(MOST_FRAGMENTS)
        .filter(|&start| arrive(start, Machine::new()).is_some());
    let first = fragments.min()?;
    entries::references(code, first..=last_byte(address, position)).take(MOST_FRAGMENTS).find_map(|found| {
        match found {
            Reference::Call { target } => arrive(target, Machine::new()),
            Reference::Jump { source, target } => {
                arrive(target, Machine::new())?;
                let rule = match ahead::frame(analysis, source, Position::Interrupted) {
                    // If the jump is taken on the way, the path has told us nothing new.
                    Some(ahead) if ahead.certain => ahead.rule,
                    _ => from_entry(analysis, source, Position::Interrupted)?.rule?,
                };
                arrive(target, machine_for(rule))
            }
        }
    })
}

/// An address inside the instruction that is being executed.
fn last_byte(address: u64, position: Position) -> u64 {
    address.saturating_sub(u64::from(position == Position::AfterCall))
}

/// Whether the stack at `start` is as at a function's entry.
///
/// A symbol does not settle it, since `.cold` parts have symbols. Alignment does: an entry is 8 bytes off
/// the alignment that calls need, whereas a block inside a function that makes calls is not.
fn is_entry(analysis: &Analysis<'_>, start: u64) -> bool {
    let stack_at_call = walk(analysis, Path::new(start, Machine::new()), TO_FIRST_CALL, |path, event| {
        let stack = path.machine.get(Register::SP);
        match event {
            Event::Instruction(instruction) if is_call(instruction) => {
                let frame_pointer = has_frame_pointer(&path.machine);
                Some(stack.place().map_or(frame_pointer, |stack| {
                    stack.base == CFA.base && stack.offset < 0 && aligned(stack.offset, CFA.offset)
                }))
            }
            Event::Return => Some(stack == Value::initial(Register::SP)),
            _ => None,
        }
    });
    stack_at_call.found().unwrap_or_else(|| is_plain_symbol(analysis, start))
}

/// Whether `start` has a symbol and shows nothing of a frame that someone else built.
fn is_plain_symbol(analysis: &Analysis<'_>, start: u64) -> bool {
    let code: &Code<'_> = &analysis.code;
    code.starts_function(start)
        && !entries::is_trap_at(code, start)
        && ahead::frame(analysis, start, Position::Interrupted).is_none_or(|ahead| ahead.rule == ENTRY_RULE)
}

fn reach(
    analysis: &Analysis<'_>,
    start: Path,
    scope: Scope,
    address: u64,
    position: Position,
) -> Option<Behind> {
    let end = walk(analysis, start, scope, |path, event| {
        let Event::Instruction(instruction) = event else { return None };
        let arrived = match position {
            Position::Interrupted => instruction.ip() == address,
            Position::AfterCall => instruction.next_ip() == address && is_call(instruction),
        };
        arrived.then(|| Behind { rule: rule_of(&path.machine), certain: path.guesses == 0 })
    });
    end.found()
}

/// Whether `push rbp; mov rbp, rsp` is in force.
fn has_frame_pointer(machine: &Machine) -> bool {
    let frame = machine.get(Register::BP);
    frame == Value::At(CFA).plus(-16) && machine.load(frame) == Value::initial(Register::BP)
}

fn rule_of(machine: &Machine) -> Option<Offsets> {
    let on_stack =
        |register| Some((register, machine.get(register).place().filter(|at| at.base == CFA.base)?));
    // Another path may have moved `rsp` by `alloca`, so the frame pointer is the safer base.
    let (base, place) = on_stack(if has_frame_pointer(machine) { Register::BP } else { Register::SP })?;
    let offset = CFA.offset.checked_sub(place.offset).filter(|&offset| offset >= 8)?;
    Some(Offsets { base, offset, saved: CALLEE_SAVED.map(|register| saved(machine, register)) })
}

fn saved(machine: &Machine, register: Register) -> Saved {
    let initial = Value::initial(register);
    let unchanged = machine.get(register) == initial;
    let top = machine.get(Register::SP).place().map_or(i32::MIN, |top| top.offset);
    // A live slot comes first, since another path may have changed the register.
    match machine.copies(initial).find(|slot| slot.base == CFA.base) {
        Some(slot) if slot.offset >= top || !unchanged => slot_below(CFA.offset, slot.offset),
        _ if unchanged => Saved::Unchanged,
        _ => Saved::Lost,
    }
}

/// A machine of which `rule` is true.
fn machine_for(rule: Offsets) -> Machine {
    let mut machine = Machine::new();
    machine.set(Register::SP, Value::Unknown);
    for (register, saved) in CALLEE_SAVED.into_iter().zip(rule.saved) {
        if let Saved::At(offset) = saved {
            machine.store(Value::At(CFA).plus(offset.into()), Value::initial(register));
        }
        if saved != Saved::Unchanged {
            machine.set(register, Value::Unknown);
        }
    }
    machine.set(rule.base, Value::At(CFA).plus(-i64::from(rule.offset)));
    machine
}
