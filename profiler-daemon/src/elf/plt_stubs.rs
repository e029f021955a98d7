//! Relates the stubs of the procedure linkage table to the GOT slots that they jump through.

use super::Image;
use crate::address::ElfAddress;

/// The GOT slot of the stub that holds `address`.
pub fn slot_of_stub_at(image: &Image, address: ElfAddress) -> Option<ElfAddress> {
    (image.layout.architecture?.slot_of_stub_at)(image, address)
}

/// The address of the stub that jumps through `slot`. Section headers play no part.
///
/// A breakpoint may go there, so nothing but a whole, aligned stub of a form that a linker writes will do.
pub fn stub_of_slot(image: &Image, slot: ElfAddress) -> Option<ElfAddress> {
    (image.layout.architecture?.stub_of_slot)(image, slot)
}
