//! What the analysis of instructions takes and gives, on any architecture.

use std::sync::Arc;

use super::{GeneralRule, Offsets};

/// Executable bytes of one file, or a window of JIT memory.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    /// The instructions. They are untrusted.
    pub bytes: &'a [u8],
    /// The address of `bytes[0]`.
    pub address: u64,
    /// Sorted addresses known to start a function (symbols, the ELF entry point); may be empty or partial.
    pub function_starts: &'a [u64],
    /// Reads the file's other bytes by address (jump tables): the rest of the segment from there, if any.
    pub data: &'a dyn Fn(u64) -> Option<&'a [u8]>,
}

impl<'a> Code<'a> {
    /// Code of which nothing is known but its `bytes`, which are at `address`.
    pub fn bare(bytes: &'a [u8], address: u64) -> Self {
        Self { bytes, address, function_starts: &[], data: &|_| None }
    }

    /// The bytes from `address` on; none if it lies outside.
    pub fn bytes_from(&self, address: u64) -> &'a [u8] {
        let offset = address.checked_sub(self.address).and_then(|offset| usize::try_from(offset).ok());
        offset.and_then(|offset| self.bytes.get(offset..)).unwrap_or_default()
    }

    /// Whether it has the byte at `address`.
    pub fn contains(&self, address: u64) -> bool {
        !self.bytes_from(address).is_empty()
    }

    pub(super) fn starts_function(&self, address: u64) -> bool {
        self.function_starts.binary_search(&address).is_ok()
    }
}

/// What the instructions say about a frame.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum HeuristicRule {
    /// It has a caller, which this rule leads to.
    Frame(Offsets),
    /// The same, where the CFA or the return address is not in its usual place.
    Unusual(Arc<GeneralRule>),
    /// It is the outermost: `_start`, the dynamic linker's entry, or the child's side of `clone`.
    Root,
}

/// What code may be taken to do with its caller's registers.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Convention {
    /// It restores those that the ABI says.
    Abi,
    /// Anything, since a JIT has made it.
    Any,
}

/// A call instruction.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Call {
    /// It names its target.
    Direct(u64),
    /// It goes through a register or through memory.
    Indirect,
}
