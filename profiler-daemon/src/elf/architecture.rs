//! The architectures whose files can be read, on any host.

use super::Image;
use super::aarch64::AARCH64;
use super::x86_64::X86_64;
use crate::address::ElfAddress;

/// What differs between the ELF files of two architectures.
#[derive(Debug)]
pub struct Architecture {
    /// As `uname -m` has it.
    pub name: &'static str,
    /// Its `e_machine`.
    pub machine: u16,
    /// The relocations that fill a GOT slot with a symbol's address.
    pub(super) import_relocations: [u32; 2],
    /// The relocation that adds the load bias to a pointer.
    pub relative_relocation: u32,
    pub(super) slot_of_stub_at: fn(&Image, ElfAddress) -> Option<ElfAddress>,
    pub(super) stub_of_slot: fn(&Image, ElfAddress) -> Option<ElfAddress>,
}

impl Architecture {
    /// The one whose code this program can unwind and probe.
    pub const HOST: &Self = if cfg!(target_arch = "aarch64") { &AARCH64 } else { &X86_64 };

    /// That of a 64-bit, little-endian file with this `e_machine`.
    pub(super) fn of(machine: u16) -> Option<&'static Self> {
        [&X86_64, &AARCH64].into_iter().find(|it| it.machine == machine)
    }
}
