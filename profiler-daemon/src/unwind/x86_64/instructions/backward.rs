//! The backward search: derives a rule from how the function built its frame.
//!
//! In these walks, initial values are those at the function's entry, so the CFA is `rsp + 8`.

use std::cmp::Reverse;
use std::iter::once;

use iced_x86::{Instruction, Register as X86};

use super::Position;
use super::entries::{self, Reference};
use super::forward::{self, slot_below};
use super::machine::{Machine, RegisterOffset, Value};
use super::path::{Path, aligned};
use super::reader::{InstructionReader, is_call};
use super::walk::{Analysis, Limits, PathEvent, walk};
use crate::unwind::arch::{CALLEE_SAVED, Register};
use crate::unwind::{Offsets, Saved};

const CFA: RegisterOffset = RegisterOffset { base: Register::SP, offset: 8 };
const ENTRY_RULE: Offsets =
    Offsets { base: CFA.base, offset: CFA.offset, saved: [Saved::Unchanged; CALLEE_SAVED.len()] };

const TO_THE_ADDRESS: Limits = Limits { steps: 20_000, examine_callees: true };
const TO_FIRST_CALL: Limits = Limits { steps: 3000, examine_callees: false };
const WITHIN_FRAGMENT: Limits = Limits { steps: 300, examine_callees: true };
/// How many entries are tried. The nearest may be a part of the function that has no frame.
const MAX_ENTRIES: usize = 4;
/// How many of the nearest blocks may be the start of a fragment that is entered by a long jump or a call.
const MAX_FRAGMENTS: usize = 8;
const MAX_REFERENCES: usize = 32;
/// How far to either side references are sought: of a function's hot part, and failing that of the goal.
const HOT_PART_RANGE: u32 = 32 << 10;
const REFERENCE_RANGE: u32 = 1 << 20;

/// What a path to the address found there.
pub(super) struct BackwardRule {
    /// `None` if no rule can describe the frame.
    pub rule: Option<Offsets>,
    /// The path made no guess.
    pub certain: bool,
}

/// The place whose frame is sought.
#[derive(Clone, Copy)]
struct Goal {
    address: u64,
    position: Position,
}

impl Goal {
    /// An address inside the instruction that is being executed.
    fn inner_address(self) -> u64 {
        self.address.saturating_sub(u64::from(self.position == Position::AfterCall))
    }

    fn is_at(self, instruction: &Instruction) -> bool {
        match self.position {
            Position::Interrupted => instruction.ip() == self.address,
            Position::AfterCall => instruction.next_ip() == self.address && is_call(instruction),
        }
    }
}

/// The frame at `address`, by the likeliest path that leads there.
///
/// `hot_part` is an address in the rest of the function, if `address` is thought to lie in a `.cold` part.
pub(super) fn frame(
    analysis: &Analysis<'_>,
    address: u64,
    position: Position,
    hot_part: Option<u64>,
) -> Option<BackwardRule> {
    let goal = Goal { address, position };
    from_entry(analysis, goal)
        .or_else(|| from_reference(analysis, goal, hot_part))
        .or_else(|| from_dispatch(analysis, goal))
        .or_else(|| as_adapter(analysis, goal))
}

/// Serves a callback that is nothing but a jump to one of its arguments, as in musl's `qsort`.
fn as_adapter(analysis: &Analysis<'_>, goal: Goal) -> Option<BackwardRule> {
    const ARGUMENTS: [X86; 6] = [X86::RDI, X86::RSI, X86::RDX, X86::RCX, X86::R8, X86::R9];
    let code = &analysis.code;
    let jump = InstructionReader::new(code).at(goal.address).filter(|jump| goal.is_at(jump))?;
    let is_adapter = jump.is_jmp_near_indirect()
        && ARGUMENTS.contains(&jump.op0_register())
        && entries::block_starts(code, goal.address).next() == Some(goal.address)
        && entries::is_pointed_to(code, goal.address, HOT_PART_RANGE);
    is_adapter.then_some(BackwardRule { rule: Some(ENTRY_RULE), certain: false })
}

/// The entries before the goal, nearest first.
fn entries_before(analysis: &Analysis<'_>, goal: Goal) -> impl Iterator<Item = u64> {
    entries::block_starts(&analysis.code, goal.inner_address()).take_while(|_| analysis.spend(1)).filter(
        |&start| looks_like_entry(analysis, start).unwrap_or_else(|| is_plain_symbol(analysis, start)),
    )
}

/// The nearby blocks that lead to the goal, nearest first.
fn blocks_leading_to(analysis: &Analysis<'_>, goal: Goal) -> impl Iterator<Item = u64> {
    entries::block_starts(&analysis.code, goal.inner_address()).take(MAX_FRAGMENTS).filter(move |&start| {
        reach(analysis, Path::new(start, Machine::new()), WITHIN_FRAGMENT, goal).is_some()
    })
}

fn from_entry(analysis: &Analysis<'_>, goal: Goal) -> Option<BackwardRule> {
    entries_before(analysis, goal)
        .take(MAX_ENTRIES)
        .find_map(|entry| from_supposed_entry(analysis, entry, TO_THE_ADDRESS, goal))
}

/// Code that overwrites its caller's registers without saving them shows that `entry` is none, unless a
/// symbol confirms it: Clang saves nothing in a function that never returns.
fn from_supposed_entry(
    analysis: &Analysis<'_>,
    entry: u64,
    limits: Limits,
    goal: Goal,
) -> Option<BackwardRule> {
    let found = reach(analysis, Path::new(entry, Machine::new()), limits, goal)?;
    let is_believable = |rule: Offsets| {
        !rule.saved.contains(&Saved::Lost)
            || (rule.offset > CFA.offset && analysis.code.starts_function(entry))
    };
    found.rule.is_none_or(is_believable).then_some(found)
}

/// Serves `.cold` parts, and functions that neither call nor return, by what refers to them.
fn from_reference(analysis: &Analysis<'_>, goal: Goal, hot_part: Option<u64>) -> Option<BackwardRule> {
    let arrive = |start, machine| reach(analysis, Path::new(start, machine), WITHIN_FRAGMENT, goal);
    let piece = blocks_leading_to(analysis, goal).last()?..=goal.inner_address();
    let search = |centre, range| {
        let mut found: Vec<_> =
            entries::references(&analysis.code, piece.clone(), centre, range).take(MAX_REFERENCES).collect();
        // One that lands further back may belong to another function's part.
        found.sort_by_key(|(Reference::Call { target } | Reference::Jump { target, .. })| Reverse(*target));
        found
    };
    let near_hot_part = hot_part.into_iter().flat_map(|centre| search(centre, HOT_PART_RANGE));
    near_hot_part.chain(once(goal.address).flat_map(|centre| search(centre, REFERENCE_RANGE))).find_map(
        |reference| match reference {
            Reference::Call { target } => from_supposed_entry(analysis, target, WITHIN_FRAGMENT, goal),
            Reference::Jump { source, target } => {
                arrive(target, Machine::new())?;
                let rule = match forward::frame(analysis, source, Position::Interrupted) {
                    Some(forward) if forward.certain => forward.rule,
                    _ => {
                        from_entry(analysis, Goal { address: source, position: Position::Interrupted })?
                            .rule?
                    }
                };
                arrive(target, machine_for(rule))
            }
        },
    )
}

/// Serves the handlers of an interpreter, which are entered by a jump whose table is out of sight.
fn from_dispatch(analysis: &Analysis<'_>, goal: Goal) -> Option<BackwardRule> {
    let handler =
        blocks_leading_to(analysis, goal).find(|&start| looks_like_entry(analysis, start) == Some(false))?;
    let entry = Path::new(entries_before(analysis, goal).next()?, Machine::new());
    let dispatch = walk(analysis, entry, TO_THE_ADDRESS, |path, event| match event {
        PathEvent::Lost => rule_of(&path.machine).filter(|rule| rule.offset > CFA.offset),
        _ => None,
    });
    let found = reach(analysis, Path::new(handler, machine_for(dispatch.found()?)), WITHIN_FRAGMENT, goal)?;
    Some(BackwardRule { certain: false, ..found })
}

/// Whether the stack at `start` is as at a function's entry, if the code from there shows it.
///
/// A symbol does not settle it, since `.cold` parts have symbols. Alignment does: an entry is 8 bytes off
/// the alignment that calls need, whereas a block inside a function that makes calls is not.
fn looks_like_entry(analysis: &Analysis<'_>, start: u64) -> Option<bool> {
    let end = walk(analysis, Path::new(start, Machine::new()), TO_FIRST_CALL, |path, event| {
        let machine = &path.machine;
        let stack = machine.get(Register::SP);
        let clobbers = || CALLEE_SAVED.into_iter().any(|register| saved(machine, register) == Saved::Lost);
        match event {
            PathEvent::Instruction(instruction) if is_call(instruction) => Some(match stack.place() {
                Some(top) => top.base == CFA.base && top.offset < 0 && aligned(top.offset, CFA.offset),
                None => has_frame_pointer(machine),
            }),
            PathEvent::Return => Some(stack == Value::initial(Register::SP)),
            PathEvent::Lost | PathEvent::TailCall if clobbers() => Some(false),
            PathEvent::TailCall if path.guesses == 0 => Some(stack == Value::initial(Register::SP)),
            _ => None,
        }
    });
    end.found()
}

/// Whether `start` has a symbol and shows nothing of a frame that someone else built.
fn is_plain_symbol(analysis: &Analysis<'_>, start: u64) -> bool {
    analysis.code.starts_function(start)
        && !entries::is_trap_at(&analysis.code, start)
        && forward::frame(analysis, start, Position::Interrupted)
            .is_none_or(|forward| forward.rule == ENTRY_RULE)
}

fn reach(analysis: &Analysis<'_>, start: Path, limits: Limits, goal: Goal) -> Option<BackwardRule> {
    let end = walk(analysis, start, limits, |path, event| {
        let arrived = matches!(event, PathEvent::Instruction(instruction) if goal.is_at(instruction));
        arrived.then(|| BackwardRule { rule: rule_of(&path.machine), certain: path.guesses == 0 })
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
