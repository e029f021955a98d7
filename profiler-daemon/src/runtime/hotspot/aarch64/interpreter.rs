//! Tells how far an interpreted frame is built at an address in the interpreter.

use super::look_ahead::{LookAhead, LookAheadEnd};
use super::sender_sp;
use crate::aarch64::{Access, Addressing, INSTRUCTION_BYTES, Instruction, Register, decode_all};
use crate::runtime::hotspot::interpreter::{Codelet, Stage};
use crate::runtime::hotspot::jvm::VmReader;
use crate::runtime::hotspot::site::UnwindRule;
use crate::unwind::arch::instructions::run_before;
use crate::unwind::{Code, Formula};

const AHEAD_BYTES: u64 = 512;
/// The code that hands an exception on goes on for this long after the frame is gone.
const BEHIND_INSTRUCTIONS: u64 = 32;

/// The state at `address`, which is in `codelet` if that is a special one. None if the code cannot be read.
pub fn stage(codelet: Option<&Codelet>, address: u64, vm: &VmReader) -> Option<Stage> {
    let start = address.checked_sub(BEHIND_INSTRUCTIONS * INSTRUCTION_BYTES)?;
    let bytes =
        Some(vm.memory.some_bytes(start, address - start + AHEAD_BYTES)).filter(|code| !code.is_empty())?;
    let (code, sender) = (Code::bare(&bytes, start), sender_sp(vm.layout.release));
    let plain = |register| Formula::Register(register, 0);
    Some(match codelet {
        // The caller leaves its stack pointer in a register, since the callee's locals extend its frame.
        Some(&Codelet::Entry(Some(linking))) if address <= linking => {
            Stage::Entering(UnwindRule::by_formulas(plain(Register::LR), plain(sender), plain(Register::FP)))
        }
        // x29 points to the frame, which gets that stack pointer next.
        Some(&Codelet::Entry(Some(linking))) if address == linking + INSTRUCTION_BYTES => {
            let saved_fp = Formula::Load(Box::new(plain(Register::FP)));
            Stage::Entering(UnwindRule::by_formulas(plain(Register::LR), plain(sender), saved_fp))
        }
        Some(Codelet::Entry(None)) => {
            let ahead = LookAhead::new(&code, address);
            let rule = match ahead.end {
                LookAheadEnd::Return => ahead.rule(Register::SP),
                // Its slow path is the ordinary entry.
                LookAheadEnd::Jump(_) => ahead.rule(sender),
                LookAheadEnd::Dispatch | LookAheadEnd::Other => None,
            };
            Stage::Frameless(rule)
        }
        _ if is_leaving(&code, address) => {
            Stage::Frameless(LookAhead::new(&code, address).rule(Register::SP))
        }
        _ => Stage::Framed,
    })
}

/// Whether `mov sp, x29` has released the frame. Before it, the caller's stack pointer is read from the frame, which
/// sets it apart from the `leave` of a barrier's slow path.
fn is_leaving(code: &Code<'_>, address: u64) -> bool {
    let releases =
        |it: &Instruction| *it == Instruction::Add { to: Register::SP, from: Register::FP, amount: 0 };
    let Some((release, _)) = run_before(code, address, BEHIND_INSTRUCTIONS).find(|(_, it)| releases(it))
    else {
        return false;
    };
    let mut following = decode_all(code.bytes_from(release), release).skip(1).take(8);
    following.any(|(_, it)| matches!(it, Instruction::Mask { to: Register::SP, .. }))
}

/// The offset of the instruction that points x29 to the new frame: `add x29, sp, n; stp xzr, sender, [sp, n - 16]`.
pub fn frame_setup(codelet: &[u8]) -> Option<u64> {
    let run = decode_all(codelet, 0);
    run.clone().zip(run.skip(1)).find_map(|((offset, first), (_, second))| match (first, second) {
        (
            Instruction::Add { to: Register::FP, from: Register::SP, amount },
            Instruction::Store(Access { registers: [Some(Register::ZERO), Some(_)], addressing, .. }),
        ) if addressing == Addressing::Offset(amount - 16) => Some(offset),
        _ => None,
    })
}
