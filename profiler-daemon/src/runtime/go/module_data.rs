//! Finds Go's tables in a file that may have neither symbols nor section headers.

use std::ops::Range;

use goblin::elf::program_header::PF_W;

use super::pclntab::{Pclntab, PclntabFormat, TableAddresses};
use crate::address::ElfAddress;
use crate::elf::Image;
use crate::runtime::static_data::{pointer_at, relocations, word_at};

/// An external linker may merge the tables into another section, but keeps one of the last two.
const SECTIONS: [&str; 4] = [".gopclntab", ".data.rel.ro.gopclntab", ".go.buildinfo", ".note.go.buildid"];
/// The most of a file that one search reads.
const SEARCH_CHUNKS: usize = 1024;
const CHUNK_BYTES: usize = 512 << 10;
/// A program may embed others, whose tables look like its own.
const MAX_CANDIDATES: usize = 8;

// Words of the runtime's `moduledata`, which begins with the address of the tables.
const FUNCTION_NAMES: u64 = 1;
const FIRST_PC: u64 = 20;
const TEXT: u64 = 22;
/// `gofunc` is word 38 in Go 1.18, 40 from 1.20 on and 43 in 1.27, and the tables' format does not tell which.
const FUNCTION_DATA: Range<u64> = 36..56;

/// Whether the file says that Go built it, or has no sections to say so.
pub fn may_be_go(image: &Image) -> bool {
    let has = |name: &str| image.layout.section(name).is_some();
    image.layout.is_native() && (SECTIONS.into_iter().any(has) || !has(".text"))
}

/// Where the tables of `image` are.
pub fn locate(image: &Image) -> Option<TableAddresses> {
    let by_section = SECTIONS[..2].iter().filter_map(|name| Some(image.layout.section(name)?.address));
    let by_search = search(image, 0, |word| PclntabFormat::of(word).is_some());
    by_section.chain(by_search).take(MAX_CANDIDATES).find_map(|header| {
        let by_relocation = relocations(image).filter(|&(_, value)| value == header).map(|(at, _)| at);
        let modules = search(image, PF_W, move |word| word == header.0).chain(by_relocation);
        modules.take(MAX_CANDIDATES).find_map(|module| confirm(image, header, module))
    })
}

/// The places that the `moduledata` at `module` gives, if they agree with the tables at `header`.
fn confirm(image: &Image, header: ElfAddress, module: ElfAddress) -> Option<TableAddresses> {
    let field = |index: u64| pointer_at(image, module.checked_add(index * 8)?);
    let addresses = TableAddresses { header: header.0, text: field(TEXT)?.0, function_data: None };
    let names = header.checked_add(word_at(image, header.checked_add(32)?)?)?;
    if field(FUNCTION_NAMES)? != names || field(FIRST_PC)?.0 != Pclntab::new(image, addresses)?.entry(0)? {
        return None;
    }
    let mut candidates =
        FUNCTION_DATA.filter_map(field).map(|it| TableAddresses { function_data: Some(it.0), ..addresses });
    let is_right =
        |&it: &TableAddresses| Pclntab::new(image, it).is_some_and(|tables| tables.has_sound_inline_trees());
    Some(candidates.find(is_right).unwrap_or(addresses))
}

/// The addresses of the aligned words that are `wanted`, in the segments that have `flags`.
fn search(
    image: &Image,
    flags: u32,
    wanted: impl Fn(u64) -> bool + Copy,
) -> impl Iterator<Item = ElfAddress> {
    let segments = image.layout.loads().filter(move |segment| segment.p_flags & flags == flags);
    let chunks = segments.filter_map(|segment| {
        let start = ElfAddress(segment.p_vaddr.checked_next_multiple_of(8)?);
        let chunks = image.bytes_from(start)?.chunks(CHUNK_BYTES).enumerate();
        Some(chunks.map(move |(index, chunk)| (start.wrapping_add((index * CHUNK_BYTES) as u64), chunk)))
    });
    chunks.flatten().take(SEARCH_CHUNKS).flat_map(move |(start, chunk)| {
        image.budget.limit_pages();
        let words = chunk.as_chunks::<8>().0.iter().enumerate();
        let found = words.filter(move |(_, word)| wanted(u64::from_le_bytes(**word)));
        found.map(move |(index, _)| start.wrapping_add(index as u64 * 8))
    })
}
