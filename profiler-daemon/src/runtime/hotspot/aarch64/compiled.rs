//! The unwind rules of a compiled method.

use super::look_ahead::{LookAhead, LookAheadEnd};
use crate::aarch64::{INSTRUCTION_BYTES, Instruction, Register};
use crate::runtime::hotspot::blob::{Blob, Nmethod};
use crate::runtime::hotspot::jvm::VmReader;
use crate::runtime::hotspot::site::{FrameRules, UnwindRule, by_frame_pointer, frameless, whole_frame};
use crate::unwind::Code;
use crate::unwind::arch::instructions::{Machine, Value, call_before, run_from};

/// A prologue is stack banging, a subtraction and a store. A large frame bangs several pages.
const MAX_PROLOGUE_BYTES: u64 = 256;
/// Enough to get through the restoring of all registers after a barrier's slow path.
const AHEAD_BYTES: u64 = 512;
/// The intrinsic of `indexOf` keeps a table of this size on the stack, across jumps.
const SEARCH_TABLE_BYTES: i64 = 256;

/// For a thread that was interrupted at `address`. None if the code cannot be read.
pub fn interrupted(blob: &Blob, nmethod: &Nmethod, address: u64, vm: &VmReader) -> Option<FrameRules> {
    let edge =
        |rule: Option<UnwindRule>| Some(FrameRules { rules: rule.into_iter().collect(), is_at_edge: true });
    let entry = nmethod.entries.into_iter().filter(|entry| (blob.code..=address).contains(entry)).max();
    // Before the entry is the check of the inline cache. A method handle's intrinsic only jumps on.
    let Some(entry) = entry.filter(|_| blob.frame_bytes != 0) else {
        return edge(Some(UnwindRule::Aligned(frameless())));
    };
    if address - entry < MAX_PROLOGUE_BYTES {
        let done = if address == entry { Vec::new() } else { vm.memory.record(entry, address - entry)?.0 };
        if let Some(rule) = unfinished_prologue(&Code::bare(&done, entry), blob.frame_bytes) {
            return edge(Some(rule));
        }
    }
    let bytes = Some(vm.memory.some_bytes(address, AHEAD_BYTES)).filter(|code| !code.is_empty())?;
    let ahead = LookAhead::new(&Code::bare(&bytes, address), address);
    let is_outside = |target: u64| !blob.extent.contains(&target);
    if address >= nmethod.stubs && nmethod.stubs > entry {
        // The stubs that calls go through end in `br x8`. The handlers after them are entered with the frame in place.
        let is_passage =
            ahead.link == Value::initial(Register::LR) && is_call_stub(&Code::bare(&bytes, address));
        return edge(is_passage.then(|| UnwindRule::Aligned(frameless())));
    }
    // The paths that rethrow, or that stop at a safepoint on their return, jump away with the frame gone.
    let leaves = matches!(ahead.end, LookAheadEnd::Jump(target) if is_outside(target))
        || ahead.end == LookAheadEnd::Return;
    match ahead.rule(Register::SP).filter(|_| leaves && !ahead.saw_call) {
        // All that is left of the frame's removal is a few instructions.
        Some(rule) if ahead.link == Value::initial(Register::LR) => edge(Some(rule)),
        _ => Some(FrameRules { rules: in_body(blob, nmethod, &ahead), is_at_edge: false }),
    }
}

/// Whether `code` only loads registers, and then jumps through x8.
fn is_call_stub(code: &Code<'_>) -> bool {
    let mut run = run_from(code, code.address).map(|(_, it)| it).take(12);
    let other = run.find(|it| {
        !matches!(it, Instruction::Set { .. } | Instruction::Insert { .. } | Instruction::Other(_))
    });
    other == Some(Instruction::JumpTo(Register(8)))
}

/// For the return address `address`, which has no entry of its own in the debug information: a call to a
/// stub or into the VM that cannot stop at a safepoint. Empty if no call ends there.
pub fn after_leaf_call(
    blob: &Blob,
    nmethod: &Nmethod,
    address: u64,
    vm: &VmReader,
) -> Option<Vec<UnwindRule>> {
    let start = address.checked_sub(INSTRUCTION_BYTES)?;
    let bytes = Some(vm.memory.some_bytes(start, AHEAD_BYTES)).filter(|code| !code.is_empty())?;
    let ahead = LookAhead::new(&Code::bare(&bytes, start), address);
    Some(call_before(&bytes, start, address).map_or_else(Vec::new, |_| in_body(blob, nmethod, &ahead)))
}

/// Slow paths push registers below the frame. What they will pop shows how far.
fn in_body(blob: &Blob, nmethod: &Nmethod, ahead: &LookAhead) -> Vec<UnwindRule> {
    if nmethod.is_native {
        // Its anchor has no frame pointer.
        return vec![UnwindRule::Aligned(by_frame_pointer()), whole_frame(blob, 0)];
    }
    let frame_bytes = blob.frame_bytes.cast_signed();
    let extra_bytes = match ahead.link {
        // An epilogue follows, unless the slot is one that a slow path has pushed.
        Value::Loaded(slot) if slot.base == Register::SP && ahead.end == LookAheadEnd::Return => {
            i64::from(slot.offset) + 8 - frame_bytes
        }
        Value::Loaded(_) => ahead
            .machine
            .get(Register::SP)
            .place()
            .map_or(0, |top| i64::from(top.offset).max(0) % frame_bytes.max(1)),
        _ => ahead.rise,
    };
    let mut rules = vec![whole_frame(blob, extra_bytes)];
    rules.extend((extra_bytes == 0).then(|| whole_frame(blob, SEARCH_TABLE_BYTES)));
    rules
}

/// The rule after the instructions `done`, unless they have built a whole frame of `frame_bytes`.
fn unfinished_prologue(done: &Code<'_>, frame_bytes: u64) -> Option<UnwindRule> {
    let (mut machine, mut depth) = (Machine::default(), 0);
    for (_, instruction) in run_from(done, done.address) {
        machine.step(&instruction, done);
        depth = -i64::from(machine.get(Register::SP).place()?.offset);
        if depth >= frame_bytes.cast_signed() && machine.copies(Value::initial(Register::LR)).next().is_some()
        {
            return None;
        }
    }
    // With a frame pointer, x29 changes as soon as it has been saved.
    let cfa = Value::initial(Register::SP).plus(depth);
    let fp = match machine.get(Register::FP) {
        unchanged if unchanged == Value::initial(Register::FP) => unchanged,
        _ => Value::Loaded(cfa.plus(-16).place()?),
    };
    Some(UnwindRule::by_formulas(Value::initial(Register::LR).formula(), cfa.formula(), fp.formula()))
}
