//! Tells from the instructions ahead whether a function of V8's has built its frame, and where its caller is if not.

use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register};

use super::v8::{FrameShape, V8Unwinder};
use crate::model::Stop;
use crate::unwind::{Cursor, Position, Registers};

const MAX_INSTRUCTIONS: usize = 400;
/// How much is searched for a return address below the frame pointer.
const MAX_SEARCH_WORDS: usize = 512;
/// Code of the baseline compiler has its frame built by a call, which ends within so many bytes.
const BASELINE_PROLOGUE_BYTES: u64 = 24;

/// The shape at `offset` in `code`.
pub fn shape_at(code: &[u8], offset: u64) -> FrameShape {
    let mut decoder = Decoder::new(64, code, DecoderOptions::NONE);
    let (mut pending, mut targets) = (vec![offset], Vec::new());
    let (mut calls, mut leaves) = (false, false);
    for _ in 0..MAX_INSTRUCTIONS {
        let Some(ip) = pending.pop() else { break };
        if decoder.set_position(ip as usize).is_err() {
            leaves = true;
            continue;
        }
        decoder.set_ip(ip);
        let instruction = decoder.decode();
        match (instruction.mnemonic(), instruction.op0_register(), instruction.op1_register()) {
            (Mnemonic::Mov, Register::RSP, Register::RBP) | (Mnemonic::Pop, Register::RBP, _) => {
                return FrameShape::Framed;
            }
            (Mnemonic::Leave, ..) => return FrameShape::Framed,
            (Mnemonic::Mov, Register::RBP, Register::RSP) | (Mnemonic::Ret, ..) => {
                return FrameShape::Frameless;
            }
            _ => {}
        }
        let flow = instruction.flow_control();
        match flow {
            FlowControl::Next => pending.push(instruction.next_ip()),
            FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch => {
                let target = instruction.near_branch_target();
                // A conditional jump to other code is an exit for errors, and says nothing.
                let is_always = flow == FlowControl::UnconditionalBranch;
                if !targets.contains(&target) && (is_always || target < code.len() as u64) {
                    targets.push(target);
                    pending.push(target);
                }
                pending.extend((!is_always).then(|| instruction.next_ip()));
            }
            // What follows a call that does not return is unrelated.
            FlowControl::Call | FlowControl::IndirectCall => calls = true,
            FlowControl::IndirectBranch => {
                leaves |= instruction.code() == Code::Jmp_rm64 && instruction.op0_kind() == OpKind::Register;
            }
            _ => {}
        }
    }
    if calls && !leaves { FrameShape::Framed } else { FrameShape::Unknown }
}

/// The registers of the caller, if the function at `cursor` has no frame. `bp` is its frame pointer.
pub fn leave_frameless(v8: &V8Unwinder<'_>, cursor: &Cursor, bp: u64) -> Result<Option<Registers>, Stop> {
    let Some(slot) = slot_without_frame(v8, cursor, bp)? else { return Ok(None) };
    let mut caller = Registers::default();
    caller.return_with_frame_pointer(
        v8.cx.user.stack.read(slot)?,
        slot.checked_add(8).ok_or(Stop::BadFrame)?,
        bp,
    );
    Ok(Some(caller))
}

/// Where the return address is, if the function at `cursor` has no frame.
fn slot_without_frame(v8: &V8Unwinder<'_>, cursor: &Cursor, bp: u64) -> Result<Option<u64>, Stop> {
    let (ip, sp) = (cursor.registers.ip(), cursor.registers.sp());
    let is_leaf = cursor.position == Position::Interrupted;
    let function = v8.function(ip.wrapping_sub((!is_leaf).into()));
    let holds_one = |slot: &u64| v8.cx.user.stack.read(*slot).is_ok_and(|word| v8.is_return_address(word));
    if function.as_ref().is_some_and(|it| it.is_baseline && ip - it.start <= BASELINE_PROLOGUE_BYTES) {
        return Ok(Some(sp).filter(holds_one));
    }
    if !is_leaf {
        // A stub that calls without a frame has saved registers, among which its return address is a guess.
        let stub = function.as_ref().filter(|it| it.is_builtin);
        let is_frameless = stub.is_some() && v8.shape(ip, stub) == FrameShape::Frameless;
        return if is_frameless { Err(Stop::NoRule) } else { Ok(None) };
    }
    let shape = v8.shape(ip, function.as_ref());
    if shape == FrameShape::Framed {
        return Ok(None);
    }
    // Without a frame there are no unused slots, in which an old return address could linger.
    let is_code = |word| v8.range_at(word).is_some() && v8.function(word).is_none();
    match (shape, (sp..bp).step_by(8).take(MAX_SEARCH_WORDS).find(holds_one)) {
        // The caller is native, or is not in the map.
        (FrameShape::Frameless, _) if is_code(v8.cx.user.stack.read(sp)?) => Ok(Some(sp)),
        (_, Some(slot)) if slot == sp || shape == FrameShape::Frameless => Ok(Some(slot)),
        // It may hold its return address in a register while it moves arguments.
        (FrameShape::Unknown, None) if function.is_some_and(|it| it.is_stub) => Err(Stop::NoRule),
        (FrameShape::Unknown, None) if !is_code(v8.cx.user.stack.read(sp)?) => Ok(None),
        _ => Err(Stop::NoRule),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frame_is_there_from_the_prologue_to_the_epilogue() {
        // push rbp; mov rbp, rsp; again: dec eax; jz out; jmp again; out: mov rsp, rbp; pop rbp; ret 8
        let code = b"\x55\x48\x89\xe5\xff\xc8\x74\x02\xeb\xfa\x48\x8b\xe5\x5d\xc2\x08\x00";
        let is_framed =
            [0, 1, 4, 6, 8, 10, 13, 14].map(|offset| shape_at(code, offset) == FrameShape::Framed);
        assert_eq!(is_framed, [false, false, true, true, true, true, true, false]);
        assert_eq!(shape_at(b"\xff\xe1", 0), FrameShape::Unknown);
    }
}
