//! Relates the stubs of the procedure linkage table to the GOT slots that they jump through.

use iced_x86::{Decoder, DecoderOptions, FlowControl};

use super::Image;

/// The sections, and the size of their stubs where the section header does not say.
const SECTIONS: [(&str, u64); 3] = [(".plt", 16), (".plt.sec", 16), (".plt.got", 8)];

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
