//! Reads the initial values of a runtime's variables from its file.

use crate::address::ElfAddress;
use crate::elf::{Architecture, Image};

/// Relocations are read in chunks of 512 KiB, and no more than this many.
const MAX_CHUNKS: usize = 1024;
const CHUNK_RELOCATIONS: usize = (512 << 10) / 24;

/// The word at `address`, as linked.
pub fn word_at(image: &Image, address: ElfAddress) -> Option<u64> {
    Some(u64::from_le_bytes(*image.bytes_from(address)?.first_chunk()?))
}

/// The pointer at `address`. In a position-independent file, lld leaves a pointer zero and its value to a relocation.
pub fn pointer_at(image: &Image, address: ElfAddress) -> Option<ElfAddress> {
    let by_relocation = || Some(relocations(image).find(|&(at, _)| at == address)?.1);
    word_at(image, address).filter(|&word| word != 0).map(ElfAddress).or_else(by_relocation)
}

/// The addresses and values of the pointers that the loader fills in.
pub fn relocations(image: &Image) -> impl Iterator<Item = (ElfAddress, ElfAddress)> {
    let words = image.section(".rela.dyn").unwrap_or_default().as_chunks::<8>().0;
    let chunks = words.as_chunks::<3>().0.chunks(CHUNK_RELOCATIONS).take(MAX_CHUNKS);
    let entries =
        chunks.inspect(|_| image.budget.limit_pages()).flatten().map(|entry| entry.map(u64::from_le_bytes));
    entries
        .filter(|entry| entry[1] == u64::from(Architecture::HOST.relative_relocation))
        .map(|[at, _, value]| (ElfAddress(at), ElfAddress(value)))
}
