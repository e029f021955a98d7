//! Relates the stubs of the procedure linkage table to the GOT slots that they jump through.

use goblin::elf::program_header::PF_X;

use super::Image;
use super::arch::{PLT_SECTIONS, STUB_BYTES, slot_of_first_jump, slot_of_stub};
use crate::address::ElfAddress;

/// The GOT slot of the stub that holds `address`.
pub fn slot_of_stub_at(image: &Image, address: ElfAddress) -> Option<ElfAddress> {
    PLT_SECTIONS.into_iter().find_map(|(name, usual_bytes)| {
        let section = image.layout.section(name)?;
        let stub_bytes =
            if [8, 16].contains(&section.entry_bytes) { section.entry_bytes } else { usual_bytes };
        let start = address.0.checked_sub(section.address.0)? / stub_bytes * stub_bytes;
        let stub = image.section(name)?.get(start as usize..)?.get(..stub_bytes as usize)?;
        slot_of_first_jump(stub, section.address.wrapping_add(start))
    })
}

/// The address of the stub that jumps through `slot`. Section headers play no part.
///
/// A breakpoint may go there, so nothing but a whole, aligned stub of a form that a linker writes will do.
pub fn stub_of_slot(image: &Image, slot: ElfAddress) -> Option<ElfAddress> {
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
