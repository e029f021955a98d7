//! The functions that a file imports, found through its dynamic segment as the loader finds them.

use std::ffi::CStr;

use goblin::elf::dynamic::{DT_JMPREL, DT_NULL, DT_PLTRELSZ, DT_RELA, DT_RELASZ, DT_STRTAB, DT_SYMTAB};
use goblin::elf::program_header::PT_DYNAMIC;
use goblin::elf::reloc::{R_X86_64_GLOB_DAT, R_X86_64_JUMP_SLOT, RelocSection};
use goblin::elf::{Sym, Symtab};

use super::Layout;

/// The table that holds a relocation.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum RelocationTable {
    /// `.rela.plt`, whose slots may be bound lazily.
    Plt,
    /// `.rela.dyn`, which `-fno-plt` and taking a function's address lead to.
    Dyn,
}

impl RelocationTable {
    /// The table's usual section.
    pub fn section(self) -> &'static str {
        match self {
            Self::Plt => ".rela.plt",
            Self::Dyn => ".rela.dyn",
        }
    }
}

/// A GOT slot that the loader fills with a symbol's address.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Import<'a> {
    /// The symbol.
    pub symbol: &'a str,
    /// The table that says so.
    pub table: RelocationTable,
    /// The slot's address in the file's own address space.
    pub slot: u64,
}

/// Every import of the 64-bit file `bytes`, from both tables. Section headers play no part.
pub fn imports<'a>(bytes: &'a [u8], layout: &Layout) -> Vec<Import<'a>> {
    let dynamic = layout.segment(PT_DYNAMIC).and_then(|segment| layout.bytes_from(bytes, segment.p_vaddr));
    let (words, _) = dynamic.filter(|_| layout.is_64_bit()).unwrap_or_default().as_chunks::<8>();
    let entries =
        words.chunks_exact(2).map(|entry| (u64::from_le_bytes(entry[0]), u64::from_le_bytes(entry[1])));
    let value = |tag| {
        entries
            .clone()
            .take_while(|entry| entry.0 != DT_NULL)
            .find(|entry| entry.0 == tag)
            .map(|entry| entry.1)
    };
    let table = |tag| layout.bytes_from(bytes, value(tag)?);

    let (Some(symbols), Some(strings)) = (table(DT_SYMTAB), table(DT_STRTAB)) else { return Vec::new() };
    let count = symbols.len() / Sym::size(layout.context.container);
    let Ok(symbols) = Symtab::parse(symbols, 0, count, layout.context) else { return Vec::new() };
    let name =
        |index| CStr::from_bytes_until_nul(strings.get(symbols.get(index)?.st_name..)?).ok()?.to_str().ok();

    let mut found = Vec::new();
    // Some linkers count `.rela.plt` into DT_RELASZ too. It is read first, so that it keeps its own.
    let mut seen = std::collections::HashSet::new();
    for (kind, start, size) in
        [(RelocationTable::Plt, DT_JMPREL, DT_PLTRELSZ), (RelocationTable::Dyn, DT_RELA, DT_RELASZ)]
    {
        let (Some(data), Some(size)) = (table(start), value(size)) else { continue };
        let Ok(relocations) =
            RelocSection::parse(data, 0, data.len().min(size as usize), true, layout.context)
        else {
            continue;
        };
        for relocation in &relocations {
            if [R_X86_64_JUMP_SLOT, R_X86_64_GLOB_DAT].contains(&relocation.r_type)
                && seen.insert(relocation.r_offset)
                && let Some(symbol) = name(relocation.r_sym)
            {
                found.push(Import { symbol, table: kind, slot: relocation.r_offset });
            }
        }
    }
    found
}
