//! What is particular to x86-64 in an ELF file: its relocations, and the stubs of its PLT.

use goblin::elf::reloc::{R_X86_64_GLOB_DAT, R_X86_64_JUMP_SLOT, R_X86_64_RELATIVE};
use iced_x86::{Decoder, DecoderOptions, FlowControl};

use crate::address::ElfAddress;

/// The relocations that fill a GOT slot with a symbol's address.
pub const IMPORT_RELOCATIONS: [u32; 2] = [R_X86_64_JUMP_SLOT, R_X86_64_GLOB_DAT];
/// The relocation that adds the load bias to a pointer.
pub const RELATIVE_RELOCATION: u32 = R_X86_64_RELATIVE;
/// The sections that hold stubs, each with the stub size to assume if its header gives none.
pub const PLT_SECTIONS: [(&str, u64); 3] = [(".plt", 16), (".plt.sec", 16), (".plt.got", 8)];
/// The size and the alignment of the stubs for `.rela.plt`.
pub const STUB_BYTES: usize = 16;

/// The slot that the first branch of `code`, which is at `address`, jumps through.
pub fn slot_of_first_jump(code: &[u8], address: ElfAddress) -> Option<ElfAddress> {
    let mut decoder = Decoder::with_ip(64, code, address.0, DecoderOptions::NONE);
    let jump = decoder.iter().find(|instruction| instruction.flow_control() != FlowControl::Next)?;
    let is_through_slot =
        jump.flow_control() == FlowControl::IndirectBranch && jump.is_ip_rel_memory_operand();
    is_through_slot.then(|| ElfAddress(jump.ip_rel_memory_address()))
}

/// The slot that `stub`, at `address`, jumps through, if it has a form that a linker writes.
pub fn slot_of_stub(stub: &[u8; STUB_BYTES], address: ElfAddress) -> Option<ElfAddress> {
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
