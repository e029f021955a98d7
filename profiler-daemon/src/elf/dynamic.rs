//! The dynamic segment, through which the loader finds a file's tables. It needs no section headers.

use goblin::elf::dynamic::{DT_NULL, Dyn};
use goblin::elf::program_header::PT_DYNAMIC;

use super::Layout;
use crate::address::ElfAddress;

/// Linkers write a few dozen. goblin's own parser would copy all that a corrupt header claims.
const MAX_ENTRIES: usize = 1 << 14;

/// The dynamic segment of a 64-bit file.
pub(super) struct Dynamic<'a> {
    bytes: &'a [u8],
    layout: &'a Layout,
    entries: Vec<Dyn>,
}

impl<'a> Dynamic<'a> {
    pub fn parse(bytes: &'a [u8], layout: &'a Layout) -> Option<Self> {
        let segment = layout.segment(PT_DYNAMIC).filter(|_| layout.is_64_bit())?;
        let (words, _) = layout.bytes_from(bytes, ElfAddress(segment.p_vaddr))?.as_chunks::<8>();
        let entries = words.as_chunks().0.iter().map(|entry| entry.map(u64::from_le_bytes));
        let entries = entries.map(|[d_tag, d_val]| Dyn { d_tag, d_val }).take_while(|it| it.d_tag != DT_NULL);
        Some(Self { bytes, layout, entries: entries.take(MAX_ENTRIES).collect() })
    }

    pub fn value(&self, tag: u64) -> Option<u64> {
        self.entries.iter().find(|entry| entry.d_tag == tag).map(|entry| entry.d_val)
    }

    /// The bytes from the table with `tag` to the end of its segment.
    pub fn table(&self, tag: u64) -> Option<&'a [u8]> {
        self.layout.bytes_from(self.bytes, ElfAddress(self.value(tag)?))
    }
}
