//! Tells from the instructions ahead whether a function of V8's has built its frame, and where its caller is if not.

use super::v8::{FrameShape, V8Unwinder};
use crate::aarch64::{INSTRUCTION_BYTES, Instruction, Register};
use crate::model::Stop;
use crate::unwind::arch::instructions::instruction_at;
use crate::unwind::arch::strip;
use crate::unwind::{Code, Cursor, Position, Registers};

const MAX_INSTRUCTIONS: usize = 400;

/// The shape at `offset` in `code`.
pub fn shape_at(code: &[u8], offset: u64) -> FrameShape {
    let (code, mut pending, mut targets) = (Code::bare(code, 0), vec![offset], Vec::new());
    let (mut calls, mut leaves) = (false, false);
    for _ in 0..MAX_INSTRUCTIONS {
        let Some(address) = pending.pop() else { break };
        let (Some(instruction), next) =
            (instruction_at(&code, address), address.wrapping_add(INSTRUCTION_BYTES))
        else {
            leaves = true;
            continue;
        };
        match instruction {
            Instruction::Add { to: Register::FP, from: Register::SP, .. } | Instruction::Return(_) => {
                return FrameShape::Frameless;
            }
            Instruction::Add { to: Register::SP, from: Register::FP, .. } => return FrameShape::Framed,
            Instruction::Load(access) if access.registers.contains(&Some(Register::FP)) => {
                return FrameShape::Framed;
            }
            Instruction::Jump(target) | Instruction::Branch { target, .. } => {
                // A conditional jump to other code is an exit for errors, and says nothing.
                let is_always = instruction.is_terminator();
                if !targets.contains(&target) && (is_always || code.contains(target)) {
                    targets.push(target);
                    pending.push(target);
                }
                pending.extend((!is_always).then_some(next));
            }
            // What follows a call that does not return is unrelated.
            Instruction::Call(_) | Instruction::CallTo(_) => calls = true,
            Instruction::JumpTo(_) => leaves = true,
            Instruction::Trap => {}
            _ => pending.push(next),
        }
    }
    if calls && !leaves { FrameShape::Framed } else { FrameShape::Unknown }
}

/// The registers of the caller, if the function at `cursor` has no frame. `fp` is its frame pointer.
pub fn leave_frameless(v8: &V8Unwinder<'_>, cursor: &Cursor, fp: u64) -> Result<Option<Registers>, Stop> {
    let (ip, is_leaf) = (cursor.registers.ip(), cursor.position == Position::Interrupted);
    let function = v8.function(ip.wrapping_sub((!is_leaf).into()));
    let Some(link) = cursor.registers.link() else {
        // A stub that calls without a frame has saved registers, among which its return address is a guess.
        let stub = function.as_ref().filter(|it| it.is_builtin);
        let is_frameless = stub.is_some() && v8.shape(ip, stub) == FrameShape::Frameless;
        return if is_frameless { Err(Stop::NoRule) } else { Ok(None) };
    };
    // In a frame, x30 leads to the function itself, or else is the same as in the record.
    let is_own = function.as_ref().is_some_and(|it| (it.start..it.end).contains(&link));
    let is_recorded = || v8.cx.user.stack.read(fp.wrapping_add(8)).map(strip) == Ok(link);
    match v8.shape(ip, function.as_ref()) {
        FrameShape::Framed => return Ok(None),
        FrameShape::Frameless => {}
        FrameShape::Unknown if function.as_ref().is_some_and(|it| !it.is_builtin) && is_own => {
            return Ok(None);
        }
        // The interpreter's handlers have no frame but for a call, and those of a recursion share their x30.
        FrameShape::Unknown if function.is_some_and(|it| it.is_builtin && !it.is_stub) && !is_own => {}
        FrameShape::Unknown if is_own || is_recorded() || !v8.is_return_address(link) => {
            return Err(Stop::NoRule);
        }
        FrameShape::Unknown => {}
    }
    let mut caller = Registers::default();
    // It may have pushed or dropped arguments, so the stack pointer is not its caller's.
    caller.return_by_record(cursor.registers.sp().saturating_sub(16), [fp, link]);
    Ok(Some(caller))
}
