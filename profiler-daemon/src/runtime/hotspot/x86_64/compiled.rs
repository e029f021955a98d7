//! The unwind rules of a compiled method.

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind, Register as X86};

use super::look_ahead::{LookAhead, LookAheadEnd, Symbolic};
use crate::runtime::hotspot::blob::{Blob, Nmethod};
use crate::runtime::hotspot::jvm::VmReader;
use crate::runtime::hotspot::site::{
    FrameRules, PUSHED, UnwindRule, by_frame_pointer, frame, frameless, whole_frame,
};
use crate::unwind::Saved;
use crate::unwind::arch::Register;
use crate::unwind::arch::instructions::{call_before, general};
use crate::unwind::{Formula, GeneralRule};

/// A prologue is stack banging, a push and a subtraction. A large frame bangs several pages.
const MAX_PROLOGUE_BYTES: u64 = 128;
/// Enough to get through the restoring of all registers after a barrier's slow path.
const AHEAD_BYTES: u64 = 512;
const LONGEST_CALL_BYTES: u64 = 8;

/// For a thread that was interrupted at `address`. None if the code cannot be read.
pub fn interrupted(blob: &Blob, nmethod: &Nmethod, address: u64, vm: &VmReader) -> Option<FrameRules> {
    let edge = |rule| Some(FrameRules { rules: vec![UnwindRule::Aligned(rule)], is_at_edge: true });
    let entry = nmethod.entries.into_iter().filter(|entry| (blob.code..=address).contains(entry)).max();
    // Before the entry is the check of the inline cache. After the code are the stubs that calls go through.
    let Some(entry) = entry else { return edge(frameless()) };
    if address >= nmethod.stubs && nmethod.stubs > entry {
        return Some(FrameRules {
            rules: vec![UnwindRule::Aligned(frameless()), whole_frame(blob, 0)],
            is_at_edge: true,
        });
    }
    if address - entry < MAX_PROLOGUE_BYTES || blob.frame_complete.is_some_and(|complete| address < complete)
    {
        let done = if address == entry { Vec::new() } else { vm.memory.record(entry, address - entry)?.0 };
        if let Some((bytes, frame_pointer)) = unfinished_prologue(&done, blob.frame_bytes) {
            return edge(frame(Register::SP, bytes, frame_pointer));
        }
    }
    let ahead = Some(vm.memory.some_bytes(address, AHEAD_BYTES)).filter(|code| !code.is_empty())?;
    if let Some(sp) = displaced_sp(&ahead) {
        return Some(FrameRules { rules: vec![frame_above(sp, blob.frame_bytes)], is_at_edge: false });
    }
    let ahead = LookAhead::new(&ahead);
    if let (LookAheadEnd::Return, None, Symbolic::Sum(Register::SP, offset)) =
        (ahead.end, ahead.frame_pointer_slot, ahead.get(Register::SP))
    {
        return edge(frame(Register::SP, offset.saturating_add(8), Saved::Unchanged));
    }
    // The paths that rethrow or poll for a safepoint jump away with the frame gone. Only one of the two rules
    // gives an aligned stack.
    let mut rules = in_body(blob, nmethod, &ahead);
    rules.extend((ahead.end == LookAheadEnd::Jump).then(|| UnwindRule::Aligned(frameless())));
    // The string intrinsics keep a word on the stack across jumps. It shows in the alignment too.
    rules.push(whole_frame(blob, 8));
    Some(FrameRules { rules, is_at_edge: ahead.frame_pointer_slot == Some(0) })
}

/// For the return address `address`, which has no entry of its own in the debug information: a call to a
/// stub or into the VM that cannot stop at a safepoint. Empty if no call ends there.
pub fn after_leaf_call(
    blob: &Blob,
    nmethod: &Nmethod,
    address: u64,
    vm: &VmReader,
) -> Option<Vec<UnwindRule>> {
    let start = address.checked_sub(LONGEST_CALL_BYTES)?;
    let code = vm.memory.some_bytes(start, AHEAD_BYTES);
    let ahead = LookAhead::new(code.get(LONGEST_CALL_BYTES as usize..)?);
    Some(call_before(&code, start, address).map_or_else(Vec::new, |_| in_body(blob, nmethod, &ahead)))
}

/// Slow paths push registers below the frame. What they will pop shows how far.
fn in_body(blob: &Blob, nmethod: &Nmethod, ahead: &LookAhead) -> Vec<UnwindRule> {
    let mut rules = vec![match ahead.frame_pointer_slot {
        Some(slot) => UnwindRule::Aligned(frame(Register::SP, slot.saturating_add(16), PUSHED)),
        None => whole_frame(blob, ahead.rise),
    }];
    rules.extend((ahead.rise != 0 && ahead.frame_pointer_slot.is_none()).then(|| whole_frame(blob, 0)));
    rules.extend(nmethod.is_native.then(|| UnwindRule::Aligned(by_frame_pointer())));
    rules
}

/// The frame's own stack pointer within the intrinsic of `indexOf`, which may copy strings to the stack. It moves
/// that pointer to a register, pushes it last of all, and ends with `pop rsp`.
fn displaced_sp(ahead: &[u8]) -> Option<Formula> {
    const POP_RSP: u8 = 0x5c;
    /// The same byte is in most methods, as the start of an operand in the frame.
    const IN_FRAME: [u8; 2] = [POP_RSP, 0x24];
    let last = ahead.windows(2).rposition(|pair| pair[0] == POP_RSP && pair != IN_FRAME)?;
    let (mut copies, mut pushed) = (Vec::new(), None);
    for instruction in Decoder::new(64, &ahead[..=last], DecoderOptions::NONE) {
        match (instruction.mnemonic(), instruction.op0_register()) {
            (Mnemonic::Pop, X86::RSP) => {
                return match pushed {
                    None => Some(Formula::Load(Box::new(Formula::Register(Register::SP, 0)))),
                    Some(register) if copies.contains(&register) => None,
                    Some(register) => Some(Formula::Register(general(register)?, 0)),
                };
            }
            (Mnemonic::Push, register) => pushed = Some(register),
            (Mnemonic::Mov, register) if instruction.op1_register() == X86::RSP => copies.push(register),
            (Mnemonic::Call | Mnemonic::Ret | Mnemonic::INVALID, _) => break,
            _ => {}
        }
    }
    None
}

/// The rule for a whole frame of `bytes` that begins at `sp`.
fn frame_above(sp: Formula, bytes: u64) -> UnwindRule {
    let below_end = |depth: i64| Formula::Sum(Box::new(sp.clone()), bytes.cast_signed().wrapping_sub(depth));
    let saved = [(Register::IP, 8), (Register::FP, 16)];
    let registers =
        saved.map(|(register, depth)| (register, Formula::Load(Box::new(below_end(depth))))).into();
    UnwindRule::Unusual(GeneralRule { cfa: below_end(0), registers }.into())
}

/// The size of the frame after the instructions `done`, and where the frame pointer is; or none if it is whole.
fn unfinished_prologue(done: &[u8], frame_bytes: u64) -> Option<(i64, Saved)> {
    let (mut bytes, mut frame_pointer) = (8i64, Saved::Unchanged);
    for instruction in Decoder::new(64, done, DecoderOptions::NONE) {
        match (instruction.mnemonic(), instruction.op0_register()) {
            (Mnemonic::Push, X86::RBP) => (bytes, frame_pointer) = (bytes.saturating_add(8), PUSHED),
            (Mnemonic::Sub, X86::RSP) => {
                bytes = bytes.saturating_add(instruction.try_immediate(1).ok()?.cast_signed())
            }
            (Mnemonic::Mov, _)
                if instruction.op0_kind() == OpKind::Memory && instruction.op1_register() == X86::RBP =>
            {
                frame_pointer = PUSHED;
            }
            _ => {}
        }
        if bytes >= frame_bytes.cast_signed() && frame_pointer == PUSHED {
            return None;
        }
    }
    Some((bytes, frame_pointer))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stack_pointer_of_a_string_search_is_followed_from_its_register_to_the_stack() {
        // mov rcx, rsp; sub rsp, 16; mov rdi, rsp; push rdi; push rcx; nop; pop rsp; ret
        let code = [0x48, 0x89, 0xe1, 0x48, 0x83, 0xec, 0x10, 0x48, 0x89, 0xe7, 0x57, 0x51, 0x90, 0x5c, 0xc3];
        let in_register = Some(Formula::Register(general(X86::RCX).unwrap(), 0));
        let on_stack = Some(Formula::Load(Box::new(Formula::Register(Register::SP, 0))));
        assert_eq!(
            [0, 3, 11, 12, 13, 14].map(|offset| displaced_sp(&code[offset..])),
            [None, in_register.clone(), in_register, on_stack.clone(), on_stack, None]
        );
    }

    #[test]
    fn both_shapes_of_prologue_are_followed_step_by_step() {
        // mov [rsp-0x14000], eax; push rbp; sub rsp, 0x20
        let banging = [0x89, 0x84, 0x24, 0, 0xc0, 0xfe, 0xff, 0x55, 0x48, 0x83, 0xec, 0x20];
        let states = [0, 7, 8, 12].map(|length| unfinished_prologue(&banging[..length], 0x30));
        assert_eq!(
            states,
            [Some((8, Saved::Unchanged)), Some((8, Saved::Unchanged)), Some((16, PUSHED)), None]
        );
        // sub rsp, 0x18; mov [rsp+0x10], rbp
        let small = [0x48, 0x83, 0xec, 0x18, 0x48, 0x89, 0x6c, 0x24, 0x10];
        assert_eq!(
            [4, 9].map(|length| unfinished_prologue(&small[..length], 0x20)),
            [Some((0x20, Saved::Unchanged)), None]
        );
    }
}
