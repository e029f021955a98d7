//! Finds instructions that the kernel emulates under a uprobe.
//!
//! The kernel runs any other instruction out of line, in a page that it maps into the process for life, and
//! that CRIU refuses.

use goblin::elf::program_header::PF_X;
use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, OpAccess, Register,
};
use profiler_common::MAX_PROLOGUE_BYTES;

use super::Hook;
use crate::address::ElfAddress;
use crate::budget::Budget;
use crate::elf::Image;
use crate::unwind::function_around;

/// `int3`, which the kernel writes over the first byte of a probed instruction.
pub const BREAKPOINT: [u8; 1] = [0xcc];
/// Where [`branches_to`] puts the probes.
pub const IN_LIBRARY: &str = "its PLT stub's callers";
/// A libjvm has two or three. Each probe takes the kernel milliseconds to place and to remove.
const MAX_CALLS: usize = 16;
const CHUNK_BYTES: usize = 32 << 10;

/// Direct branches and pushes of a register, without other prefixes than the one for `r8` to `r15`.
fn is_emulated(instruction: &Instruction) -> bool {
    match instruction.code() {
        Code::Push_r64 => instruction.len() == 1 + usize::from(instruction.op0_register() >= Register::R8),
        Code::Call_rel32_64 | Code::Jmp_rel32_64 => instruction.len() == 5,
        _ if instruction.is_jcc_near() => instruction.len() == 6,
        _ => (instruction.is_jcc_short() || instruction.is_jmp_short()) && instruction.len() == 2,
    }
}

/// The first emulated instruction of the function at `entry`, if the stack and the arguments of `hook` are
/// still as the caller left them there.
pub fn in_prologue(code: &[u8], entry: u64, hook: Hook) -> Option<u64> {
    let kept = match hook {
        Hook::Create => [Register::RSP, Register::RDX, Register::RCX],
        Hook::SetSpecific => [Register::RSP, Register::RDI, Register::RSI],
    };
    let mut factory = InstructionInfoFactory::new();
    let instructions = Decoder::with_ip(64, code, entry, DecoderOptions::NONE).into_iter();
    for instruction in instructions.take_while(|it| it.ip().wrapping_sub(entry) < MAX_PROLOGUE_BYTES) {
        if is_emulated(&instruction) {
            return Some(instruction.ip());
        }
        // musl clears the upper half of the key, which the hook ignores.
        let widens_key = [instruction.op0_register(), instruction.op1_register()] == [Register::EDI; 2]
            && matches!(instruction.code(), Code::Mov_rm32_r32 | Code::Mov_r32_rm32);
        let spoils = factory.info(&instruction).used_registers().iter().any(|it| {
            kept.contains(&it.register().full_register())
                && !matches!(it.access(), OpAccess::Read | OpAccess::CondRead)
        });
        if instruction.flow_control() != FlowControl::Next || (spoils && !widens_key) {
            return None;
        }
    }
    None
}

/// The calls of `stub` and the jumps to it. None unless a probe on each of them is safe, and together they
/// see all calls.
pub fn branches_to(image: &Image, ElfAddress(stub): ElfAddress) -> Option<Vec<ElfAddress>> {
    let mut found = Vec::new();
    for segment in image.layout.loads().filter(|segment| segment.p_flags & PF_X != 0) {
        let code = image.bytes_from(ElfAddress(segment.p_vaddr))?;
        for start in displacements(code, segment.p_vaddr, stub, &image.budget) {
            // It is a branch's if the opcode says so, and if decoding from the function's start agrees.
            if !matches!(code[..start], [.., 0xe8 | 0xe9] | [.., 0x0f, 0x80..=0x8f]) {
                continue;
            }
            let address = segment.p_vaddr.checked_add(start as u64)?;
            let entry = function_around(image, ElfAddress(address))?.start;
            let function = image.bytes_from(entry)?;
            let mut instructions = Decoder::with_ip(64, function, entry.0, DecoderOptions::NONE).into_iter();
            let branch = instructions.find(|it| it.is_invalid() || it.next_ip() > address)?;
            // A conditional jump would be seen though it is not taken.
            let is_plain = is_emulated(&branch) && !branch.is_jcc_near();
            if !is_plain || branch.near_branch_target() != stub || found.len() == MAX_CALLS {
                return None;
            }
            found.push(ElfAddress(branch.ip()));
        }
    }
    Some(found).filter(|found| !found.is_empty())
}

/// The places in `code`, which is at `address`, whose four bytes lead from their end to `target`.
fn displacements(code: &[u8], address: u64, target: u64, budget: &Budget) -> impl Iterator<Item = usize> {
    let wanted =
        move |at: usize| (target.wrapping_sub(address).wrapping_sub(at as u64 + 4) as u32).to_le_bytes();
    // There are megabytes to search while the VM starts its first threads. Within a chunk, the upper two bytes
    // have at most two values.
    let chunks = (0..code.len()).step_by(CHUNK_BYTES).inspect(|_| budget.limit_pages());
    chunks.flat_map(move |start| {
        let end = (start + CHUNK_BYTES).min(code.len());
        let mut uppers = vec![wanted(start)[2..].to_vec(), wanted(end - 1)[2..].to_vec()];
        uppers.dedup();
        let window = code.get(start + 2..(end + 3).min(code.len())).unwrap_or_default();
        let matches = uppers.into_iter().flat_map(|upper| {
            // Both bytes may be the same, and matches do not overlap.
            let starts =
                memchr::memmem::find_iter(window, &upper).flat_map(|at| [start + at, start + at + 1]);
            starts.filter(|&at| at < end && code[at..].starts_with(&wanted(at))).collect::<Vec<_>>()
        });
        matches.collect::<std::collections::BTreeSet<_>>()
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn probe_goes_past_what_leaves_the_arguments_alone() {
        let place = |code: &[u8]| in_prologue(code, 0, Hook::SetSpecific);
        // endbr64; push %r15
        assert_eq!(place(&[0xf3, 0x0f, 0x1e, 0xfa, 0x41, 0x57]), Some(4));
        // mov %edi, %edi; cmp $31, %edi; ja
        assert_eq!(place(&[0x89, 0xff, 0x83, 0xff, 0x1f, 0x77, 0]), Some(5));
        // sub $8, %rsp; push %rbp
        assert_eq!(place(&[0x48, 0x83, 0xec, 0x08, 0x55]), None);
        // xor %esi, %esi; push %rbp
        assert_eq!(place(&[0x31, 0xf6, 0x55]), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn displacement_is_found_anywhere(chunk in 0..3_usize, near in 0..8_usize, target in 0..1_u64 << 18, fill: bool) {
            let (mut code, at) = (vec![if fill { 0xff } else { 0 }; 3 * CHUNK_BYTES], (chunk * CHUNK_BYTES + near).saturating_sub(4));
            code[at..at + 4].copy_from_slice(&(target.wrapping_sub(at as u64 + 4) as u32).to_le_bytes());
            prop_assert!(displacements(&code, 0, target, &Budget::unbounded()).any(|found| found == at));
        }
    }
}
