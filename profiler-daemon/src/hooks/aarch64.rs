//! Finds instructions that the kernel simulates under a uprobe.
//!
//! The kernel runs any other instruction out of line, in a page that it maps into the process for life, and
//! that CRIU refuses.

use profiler_common::MAX_PROLOGUE_BYTES;

use super::Hook;
use crate::aarch64::{Instruction, Register, decode_all};
use crate::address::ElfAddress;
use crate::elf::Image;

/// `brk #5`, which the kernel writes over a probed instruction.
pub const BREAKPOINT: [u8; 4] = 0xd420_00a0_u32.to_le_bytes();
/// Where [`branches_to`] puts the probes.
pub const IN_LIBRARY: &str = "its PLT stub";

/// `adr`, `adrp` and the branches that name their target.
fn is_simulated(instruction: &Instruction) -> bool {
    use Instruction::{Address, Branch, Call, Jump};
    matches!(instruction, Address { .. } | Branch { .. } | Call(_) | Jump(_))
}

/// The first simulated instruction of the function at `entry`, if x30 and the arguments of `hook` are still as the
/// caller left them there.
pub fn in_prologue(code: &[u8], entry: u64, hook: Hook) -> Option<u64> {
    /// `mov w0, w0`, with which musl clears the upper half of the key. The hook ignores that.
    const WIDENS_KEY: [u8; 4] = 0x2a00_03e0_u32.to_le_bytes();
    let arguments = match hook {
        Hook::Create => [2, 3],
        Hook::SetSpecific => [0, 1],
    };
    let kept = arguments.into_iter().fold(Register::LR.bit(), |all, number| all | Register(number).bit());
    let prologue = &code[..code.len().min(MAX_PROLOGUE_BYTES as usize)];
    for ((address, instruction), word) in decode_all(prologue, entry).zip(prologue.as_chunks().0) {
        if is_simulated(&instruction) {
            return Some(address);
        }
        if instruction.is_terminator() || (instruction.written() & kept != 0 && *word != WIDENS_KEY) {
            return None;
        }
    }
    None
}

/// The places at which probes see all calls of `stub`: here its own `adrp`.
pub fn branches_to(image: &Image, stub: ElfAddress) -> Option<Vec<ElfAddress>> {
    let (address, _) =
        decode_all(image.bytes_from(stub)?, stub.0).take(2).find(|(_, it)| is_simulated(it))?;
    Some(vec![ElfAddress(address)])
}
