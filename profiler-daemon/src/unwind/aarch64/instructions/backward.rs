//! The backward search: derives a rule from how the function built its frame.
//!
//! In these searches, initial values are those at the function's entry, so the CFA is the initial stack pointer.

use super::forward::slot_below;
use super::machine::{Machine, Value};
use super::search::{Analysis, Path, PathEvent, Verdict};
use super::{instruction_at, run_from};
use crate::aarch64::{INSTRUCTION_BYTES, Instruction, Register};
use crate::unwind::arch::CALLEE_SAVED;
use crate::unwind::{Code, Offsets, Position, Saved};

/// How far back an entry is sought. An interpreter's loop is about this long.
const MAX_FUNCTION_BYTES: u64 = 128 << 10;
/// How many entries are tried. The nearest may be a part of the function that builds the frame late.
const MAX_ENTRIES: usize = 4;
/// How many of the nearest blocks may be the case of a `switch` that leads to the address.
const MAX_CASES: usize = 8;
/// A prologue has saved x30 within so many instructions.
const MAX_PROLOGUE: usize = 200;
/// How far to either side of the address the calls of a function without a symbol are sought.
const CALLER_RANGE: u64 = 512 << 10;

/// The frame at `address`, by the likeliest path that leads there.
pub(super) fn frame(analysis: &Analysis<'_>, address: u64, position: Position) -> Option<Offsets> {
    let goal =
        if position == Position::AfterCall { address.checked_sub(INSTRUCTION_BYTES)? } else { address };
    let search = Backward { analysis, goal, called: called_before(&analysis.code, goal) };
    let entries: Vec<u64> =
        search.blocks().filter(|&start| search.is_entry(start)).take(MAX_ENTRIES).collect();
    let from_entry = |&address: &u64| search.reach(Path { address, machine: Machine::default() });
    let mut machine =
        entries.iter().find_map(from_entry).or_else(|| search.reach_by_dispatch(*entries.first()?))?;
    if position == Position::AfterCall {
        machine.return_from_call();
    }
    rule_of(&machine)
}

/// The targets of nearby calls, as far as they may begin the function of `goal`. Sorted.
fn called_before(code: &Code<'_>, goal: u64) -> Vec<u64> {
    let start =
        goal - CALLER_RANGE.min(goal.saturating_sub(code.address) / INSTRUCTION_BYTES * INSTRUCTION_BYTES);
    let words = code.bytes_from(start).as_chunks::<4>().0.iter().take(CALLER_RANGE as usize / 2).enumerate();
    // Nearly all words are passed over by their opcode.
    let calls =
        words.filter(|(_, word)| word[3] & 0xfc == 0x94).filter_map(
            |(index, word)| match Instruction::decode(
                u32::from_le_bytes(*word),
                start.wrapping_add(index as u64 * INSTRUCTION_BYTES),
            ) {
                Instruction::Call(target) if goal.wrapping_sub(target) < MAX_FUNCTION_BYTES => Some(target),
                _ => None,
            },
        );
    let mut targets: Vec<u64> = calls.collect();
    targets.sort_unstable();
    targets
}

struct Backward<'a, 'code> {
    analysis: &'a Analysis<'code>,
    /// The instruction that is being executed.
    goal: u64,
    called: Vec<u64>,
}

impl Backward<'_, '_> {
    fn is_function(&self, address: u64) -> bool {
        self.analysis.code.starts_function(address) || self.called.binary_search(&address).is_ok()
    }

    /// The places at or before the goal that nothing need fall into, nearest first, back to the nearest known function.
    fn blocks(&self) -> impl Iterator<Item = u64> {
        let code = &self.analysis.code;
        let places = (0..MAX_FUNCTION_BYTES)
            .step_by(INSTRUCTION_BYTES as usize)
            .map_while(|it| self.goal.checked_sub(it));
        let within = places.take_while(|&at| {
            code.contains(at) && (at == self.goal || !self.is_function(at.wrapping_add(INSTRUCTION_BYTES)))
        });
        within.filter(|&at| {
            let before = instruction_at(code, at.wrapping_sub(INSTRUCTION_BYTES));
            self.is_function(at) || before.is_none_or(|it| it.is_terminator() || it.is_call())
        })
    }

    /// Whether the stack at `start` is as at a function's entry. It is if a path from there saves x30 in a new frame,
    /// since no code within a frame does that.
    fn is_entry(&self, start: u64) -> bool {
        let mut steps = 0;
        let saves_link =
            self.analysis.search(Path { address: start, machine: Machine::default() }, |path, event| {
                steps += 1;
                let mut slots = path.machine.copies(Value::initial(Register::LR));
                // Another function's prologue shows nothing of this one's frame, unless that is gone.
                let is_unwinding = path
                    .machine
                    .get(Register::SP)
                    .place()
                    .is_none_or(|it| it.base != Register::SP || it.offset > 0);
                match event {
                    _ if slots.any(|it| it.base == Register::SP && it.offset < 0) => Verdict::Found(true),
                    _ if steps > MAX_PROLOGUE || is_unwinding => Verdict::Found(false),
                    PathEvent::Instruction(instruction) if instruction.is_call() => Verdict::Found(false),
                    _ => Verdict::Continue,
                }
            });
        // A `.cold` part has a symbol too, but makes its calls from a frame that it has not built.
        saves_link == Some(true) || (self.is_function(start) && !self.calls_at_once(start))
    }

    /// Whether the straight run from `start` makes a call with x30 unsaved.
    fn calls_at_once(&self, start: u64) -> bool {
        let run = run_from(&self.analysis.code, start).map(|(_, it)| it).take(MAX_PROLOGUE);
        let mut run = run.take_while(|it| !it.is_terminator() && it.written() & Register::SP.bit() == 0);
        run.any(|it| it.is_call())
    }

    /// The machine at the goal, if a path leads there from `start` within one function.
    fn reach(&self, start: Path) -> Option<Machine> {
        self.analysis.search(start, |path, event| match event {
            PathEvent::Instruction(_) if path.address == self.goal => Verdict::Found(path.machine.clone()),
            PathEvent::Instruction(instruction)
                if instruction.is_call() && self.ends_function(path.address) =>
            {
                Verdict::Abandon
            }
            _ => Verdict::Continue,
        })
    }

    /// Whether another function follows the call at `address`, which then never returns.
    fn ends_function(&self, address: u64) -> bool {
        let next = address.wrapping_add(INSTRUCTION_BYTES);
        let mut following = run_from(&self.analysis.code, next).take(16);
        let first = following.find(|(_, it)| *it != Instruction::Nop).map_or(next, |(at, _)| at);
        self.is_function(first)
    }

    /// Serves the cases of a `switch` and the handlers of an interpreter, which have the frame of the jump to them.
    fn reach_by_dispatch(&self, entry: u64) -> Option<Machine> {
        let mut dispatches = Vec::new();
        self.analysis.search::<()>(Path { address: entry, machine: Machine::default() }, |path, event| {
            match event {
                PathEvent::Instruction(instruction)
                    if instruction.is_call() && self.ends_function(path.address) =>
                {
                    Verdict::Abandon
                }
                PathEvent::Dispatch => {
                    dispatches.push(path.machine.clone());
                    if dispatches.len() < MAX_CASES { Verdict::Continue } else { Verdict::Found(()) }
                }
                _ => Verdict::Continue,
            }
        });
        // With jumps from different frames, nothing tells which one leads here.
        let first =
            dispatches.first().filter(|first| dispatches.iter().all(|it| rule_of(it) == rule_of(first)))?;
        let mut cases = self.blocks().take(MAX_CASES).take_while(|&start| start > entry);
        let mut machine = cases.find_map(|address| self.reach(Path { address, machine: first.clone() }))?;
        // The search may have begun after a call, and so missed what was overwritten.
        for register in CALLEE_SAVED {
            if register != Register::FP && first.copies(Value::initial(register)).next().is_some() {
                machine.set(register, Value::Unknown);
            }
        }
        // It may have begun in an epilogue, too. But that has a return, which the forward search would have found.
        Some(machine)
    }
}

fn rule_of(machine: &Machine) -> Option<Offsets> {
    let record = machine.get(Register::FP);
    // Another path may have moved the stack pointer by `alloca`, so the frame pointer is the safer base.
    let has_frame_pointer = record.place().is_some_and(|it| it.base == Register::SP)
        && machine.load(record) == Value::initial(Register::FP);
    let base = if has_frame_pointer { Register::FP } else { Register::SP };
    let place = machine.get(base).place().filter(|it| it.base == Register::SP && it.offset <= 0)?;
    let offsets = Offsets {
        base,
        offset: place.offset.checked_neg()?,
        saved: CALLEE_SAVED.map(|it| saved(machine, it)),
    };
    (offsets.return_address() != Saved::Lost).then_some(offsets)
}

fn saved(machine: &Machine, register: Register) -> Saved {
    let initial = Value::initial(register);
    let is_unchanged = machine.get(register) == initial;
    let top = machine.get(Register::SP).place().map_or(i32::MIN, |top| top.offset);
    // A live slot comes first, since another path may have changed the register.
    match machine.copies(initial).find(|slot| slot.base == Register::SP) {
        Some(slot) if slot.offset >= top => slot_below(0, slot.offset),
        _ if is_unchanged => Saved::Unchanged,
        _ => Saved::Lost,
    }
}
