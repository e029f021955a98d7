//! What is particular to x86-64 in an ELF file: its relocations, and the stubs of its PLT.

use goblin::elf::header::EM_X86_64;
use goblin::elf::program_header::PF_X;
use goblin::elf::reloc::{R_X86_64_GLOB_DAT, R_X86_64_JUMP_SLOT, R_X86_64_RELATIVE};
use iced_x86::{Decoder, DecoderOptions, FlowControl};

use super::Image;
use super::architecture::Architecture;
use crate::address::ElfAddress;

pub const X86_64: Architecture = Architecture {
    name: "x86_64",
    machine: EM_X86_64,
    import_relocations: [R_X86_64_JUMP_SLOT, R_X86_64_GLOB_DAT],
    relative_relocation: R_X86_64_RELATIVE,
    slot_of_stub_at,
    stub_of_slot,
};

/// The sections that hold stubs, each with the stub size to assume if its header gives none.
const PLT_SECTIONS: [(&str, u64); 3] = [(".plt", 16), (".plt.sec", 16), (".plt.got", 8)];
/// The size and the alignment of the stubs for `.rela.plt`.
const STUB_BYTES: usize = 16;

fn slot_of_stub_at(image: &Image, address: ElfAddress) -> Option<ElfAddress> {
    PLT_SECTIONS.into_iter().find_map(|(name, usual_bytes)| {
        let section = image.layout.section(name)?;
        let stub_bytes =
            if [8, 16].contains(&section.entry_bytes) { section.entry_bytes } else { usual_bytes };
        let start = address.0.checked_sub(section.address.0)? / stub_bytes * stub_bytes;
        let stub = image.section(name)?.get(start as usize..)?.get(..stub_bytes as usize)?;
        slot_of_first_jump(stub, section.address.wrapping_add(start))
    })
}

fn stub_of_slot(image: &Image, slot: ElfAddress) -> Option<ElfAddress> {
    image.layout.loads().filter(|segment| segment.p_flags & PF_X != 0).find_map(|segment| {
        let start = segment.p_vaddr.checked_next_multiple_of(STUB_BYTES as u64)?;
        let (stubs, _) = image.bytes_from(ElfAddress(start))?.as_chunks::<STUB_BYTES>();
        let addresses = (start..u64::MAX).step_by(STUB_BYTES).map(ElfAddress);
        addresses
            .zip(stubs)
            .find(|&(address, stub)| slot_of_stub(stub, address) == Some(slot))
            .map(|found| found.0)
    })
}

/// The slot that the first branch of `code`, which is at `address`, jumps through.
fn slot_of_first_jump(code: &[u8], address: ElfAddress) -> Option<ElfAddress> {
    let mut decoder = Decoder::with_ip(64, code, address.0, DecoderOptions::NONE);
    let jump = decoder.iter().find(|instruction| instruction.flow_control() != FlowControl::Next)?;
    let is_through_slot =
        jump.flow_control() == FlowControl::IndirectBranch && jump.is_ip_rel_memory_operand();
    is_through_slot.then(|| ElfAddress(jump.ip_rel_memory_address()))
}

/// The slot that `stub`, at `address`, jumps through, if it has a form that a linker writes.
fn slot_of_stub(stub: &[u8; STUB_BYTES], address: ElfAddress) -> Option<ElfAddress> {
    let (displacement, jump_end) = match *stub {
        // jmp *slot; push $index; jmp resolver
        [0xff, 0x25, a, b, c, d, 0x68, _, _, _, _, 0xe9, ..] => ([a, b, c, d], 6),
        // `.plt.sec`: endbr64; jmp *slot; nop
        [0xf3, 0x0f, 0x1e, 0xfa, 0xff, 0x25, a, b, c, d, 0x66, 0x0f, 0x1f, 0x44, 0, 0] => ([a, b, c, d], 10),
        // The same before binutils 2.40: endbr64; bnd jmp *slot; nop
        [0xf3, 0x0f, 0x1e, 0xfa, 0xf2, 0xff, 0x25, a, b, c, d, 0x0f, 0x1f, 0x44, 0, 0] => ([a, b, c, d], 11),
        // mold: endbr64; mov $index, %r11d; jmp *slot
        [0xf3, 0x0f, 0x1e, 0xfa, 0x41, 0xbb, _, _, _, _, 0xff, 0x25, a, b, c, d] => ([a, b, c, d], 16),
        // mold without endbr64, padded with int3
        [0x41, 0xbb, _, _, _, _, 0xff, 0x25, a, b, c, d, 0xcc, 0xcc, 0xcc, 0xcc] => ([a, b, c, d], 12),
        _ => return None,
    };
    address
        .0
        .checked_add(jump_end)?
        .checked_add_signed(i32::from_le_bytes(displacement).into())
        .map(ElfAddress)
}
