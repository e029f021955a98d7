//! Finds Go's tables in a file that may have neither symbols nor section headers.

use goblin::elf::program_header::PF_W;
use goblin::elf::reloc::R_X86_64_RELATIVE;

use super::pclntab::{Format, Places, Tables};
use crate::elf::{Image, limit_pages};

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
/// Go 1.20 put two more before it.
const FUNCTION_DATA: u64 = 38;

/// Whether the file says that Go built it, or has no sections to say so.
pub fn may_be_go(image: &Image) -> bool {
    let has = |name: &str| image.layout.section(name).is_some();
    image.layout.is_64_bit() && (SECTIONS.into_iter().any(has) || !has(".text"))
}

/// Where the tables of `image` are.
pub fn locate(image: &Image) -> Option<Places> {
    let by_section = SECTIONS[..2].iter().filter_map(|name| Some(image.layout.section(name)?.address));
    let by_search = search(image, 0, |word| Format::of(word).is_some());
    by_section.chain(by_search).take(MAX_CANDIDATES).find_map(|header| {
        let by_relocation = relocations(image).filter(|&(_, value)| value == header).map(|(at, _)| at);
        let modules = search(image, PF_W, move |word| word == header).chain(by_relocation);
        modules.take(MAX_CANDIDATES).find_map(|module| confirm(image, header, module))
    })
}

/// The places that the `moduledata` at `module` gives, if they agree with the tables at `header`.
fn confirm(image: &Image, header: u64, module: u64) -> Option<Places> {
    let field = |index: u64| pointer_at(image, module.checked_add(index * 8)?);
    let format = Format::of(word_at(image, header)?)?;
    let function_data = field(FUNCTION_DATA + if format == Format::Go118 { 0 } else { 2 })?;
    let places = Places { header, text: field(TEXT)?, function_data };
    let names = header.checked_add(word_at(image, header.checked_add(32)?)?)?;
    (field(FUNCTION_NAMES)? == names && field(FIRST_PC)? == Tables::new(image, places)?.entry(0)?)
        .then_some(places)
}

fn word_at(image: &Image, address: u64) -> Option<u64> {
    Some(u64::from_le_bytes(*image.layout.bytes_from(image.bytes(), address)?.first_chunk()?))
}

/// In a position-independent file, lld leaves a pointer zero and its value to a relocation.
fn pointer_at(image: &Image, address: u64) -> Option<u64> {
    let by_relocation = || Some(relocations(image).find(|&(at, _)| at == address)?.1);
    word_at(image, address).filter(|&word| word != 0).or_else(by_relocation)
}

/// The addresses and values of the pointers that the loader fills in.
fn relocations(image: &Image) -> impl Iterator<Item = (u64, u64)> {
    let words = image.section(".rela.dyn").unwrap_or_default().as_chunks::<8>().0;
    let chunks = words.as_chunks::<3>().0.chunks(CHUNK_BYTES / 24).take(SEARCH_CHUNKS);
    let entries = chunks.inspect(|_| limit_pages()).flatten().map(|entry| entry.map(u64::from_le_bytes));
    entries.filter(|entry| entry[1] == u64::from(R_X86_64_RELATIVE)).map(|[at, _, value]| (at, value))
}

/// The addresses of the aligned words that are `wanted`, in the segments that have `flags`.
fn search(image: &Image, flags: u32, wanted: impl Fn(u64) -> bool + Copy) -> impl Iterator<Item = u64> {
    let segments = image.layout.loads().filter(move |segment| segment.p_flags & flags == flags);
    let chunks = segments.filter_map(|segment| {
        let start = segment.p_vaddr.checked_next_multiple_of(8)?;
        let chunks = image.layout.bytes_from(image.bytes(), start)?.chunks(CHUNK_BYTES).enumerate();
        Some(chunks.map(move |(index, chunk)| (start.wrapping_add((index * CHUNK_BYTES) as u64), chunk)))
    });
    chunks.flatten().take(SEARCH_CHUNKS).flat_map(move |(start, chunk)| {
        limit_pages();
        let words = chunk.as_chunks::<8>().0.iter().enumerate();
        let found = words.filter(move |(_, word)| wanted(u64::from_le_bytes(**word)));
        found.map(move |(index, _)| start.wrapping_add(index as u64 * 8))
    })
}
