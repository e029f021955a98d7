//! The three ways to say where a byte of a binary is. Mixing them up gives a plausible wrong name.
//!
//! Code that stays within one of them, such as a decoder of instructions, works on the bare numbers.

use std::fmt;

/// The size of the kernel's pages.
///
/// Before Linux 6.4, rustix reads it from `/proc/self/auxv`, and panics in a process that has dropped its privileges.
pub fn page_size() -> usize {
    // SAFETY: it takes no pointers.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

macro_rules! address_types {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
        pub struct $name(pub u64);

        impl $name {
            /// The place `bytes` further on. None if there is none.
            pub fn checked_add(self, bytes: u64) -> Option<Self> {
                self.0.checked_add(bytes).map(Self)
            }

            /// The place `bytes` further on, modulo 2⁶⁴.
            #[inline]
            pub fn wrapping_add(self, bytes: u64) -> Self {
                Self(self.0.wrapping_add(bytes))
            }

            /// The place `bytes` before, modulo 2⁶⁴.
            #[inline]
            pub fn wrapping_sub(self, bytes: u64) -> Self {
                Self(self.0.wrapping_sub(bytes))
            }

            /// How far it is beyond `start`, modulo 2⁶⁴.
            #[inline]
            pub fn bytes_since(self, start: Self) -> u64 {
                self.0.wrapping_sub(start.0)
            }
        }

        impl fmt::LowerHex for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

address_types! {
    /// An address in a process.
    ProcessAddress;
    /// An address as the file was linked: what its symbols, CFI and debug information speak of.
    ElfAddress;
    /// An offset in a file.
    FileOffset;
}

/// What the loader has added to the addresses of one file in one process.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Bias(u64);

impl Bias {
    /// That of a file whose `linked` address has been `loaded`.
    pub fn between(linked: ElfAddress, loaded: ProcessAddress) -> Self {
        Self(loaded.0.wrapping_sub(linked.0))
    }

    /// Where `address` is in the process.
    pub fn to_process(self, address: ElfAddress) -> ProcessAddress {
        ProcessAddress(address.0.wrapping_add(self.0))
    }

    /// What `address` is in the file.
    #[inline]
    pub fn to_elf(self, address: ProcessAddress) -> ElfAddress {
        ElfAddress(address.0.wrapping_sub(self.0))
    }
}
