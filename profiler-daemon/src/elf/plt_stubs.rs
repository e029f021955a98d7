//! Relates the stubs of the procedure linkage table to the GOT slots that they jump through.

use goblin::elf::program_header::PF_X;
use iced_x86::{Decoder, DecoderOptions, FlowControl};

use super::Image;

/// The sections, and the size of their stubs where the section header does not say.
const SECTIONS: [(&str, u64); 3] = [(".plt", 16), (".plt.sec", 16), (".plt.got", 8)];
/// The size and the alignment of the stubs for `.rela.plt`.
const STUB_BYTES: usize = 16;

/// The GOT slot of the stub that holds `address`.
pub fn slot_of_stub_at(image: &Image, address: u64) -> Option<u64> {
    SECTIONS.into_iter().find_map(|(name, usual_bytes)| {
        let section = image.layout.section(name)?;
        let stub_bytes =
            if [8, 16].contains(&section.entry_bytes) { section.entry_bytes } else { usual_bytes };
        let start = address.checked_sub(section.address)? / stub_bytes * stub_bytes;
        let stub = image.section(name)?.get(start as usize..)?.get(..stub_bytes as usize)?;
        let mut decoder = Decoder::with_ip(64, stub, section.address + start, DecoderOptions::NONE);
        let jump = decoder.iter().find(|instruction| instruction.flow_control() != FlowControl::Next)?;
        let is_through_slot =
            jump.flow_control() == FlowControl::IndirectBranch && jump.is_ip_rel_memory_operand();
        is_through_slot.then(|| jump.ip_rel_memory_address())
    })
}

/// The address of the stub that jumps through `slot`. Section headers play no part.
///
/// A breakpoint may go there, so nothing but a whole, aligned stub of a form that a linker writes will do.
pub fn stub_of_slot(image: &Image, slot: u64) -> Option<u64> {
    image.layout.loads().filter(|segment| segment.p_flags & PF_X != 0).find_map(|segment| {
        let start = segment.p_vaddr.checked_next_multiple_of(STUB_BYTES as u64)?;
        let (stubs, _) = image.layout.bytes_from(image.bytes(), start)?.as_chunks::<STUB_BYTES>();
        let addresses = (start..u64::MAX).step_by(STUB_BYTES);
        addresses
            .zip(stubs)
            .find(|&(address, stub)| slot_of(stub, address) == Some(slot))
            .map(|found| found.0)
    })
}

/// The slot that `stub`, at `address`, jumps through.
fn slot_of(stub: &[u8; STUB_BYTES], address: u64) -> Option<u64> {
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
    address.checked_add(jump_end)?.checked_add_signed(i32::from_le_bytes(displacement).into())
}
