//! The functions that a file imports, found through its dynamic segment as the loader finds them.

use std::ffi::CStr;

use goblin::elf::dynamic::{
    DT_JMPREL, DT_NULL, DT_PLTRELSZ, DT_RELA, DT_RELACOUNT, DT_RELASZ, DT_STRTAB, DT_SYMTAB,
};
use goblin::elf::program_header::PT_DYNAMIC;
use goblin::elf::reloc::{R_X86_64_GLOB_DAT, R_X86_64_JUMP_SLOT, RelocSection};
use goblin::elf::sym::STT_FUNC;
use goblin::elf::{Sym, Symtab};

use super::Layout;

/// The size of an `Elf64_Rela`.
const RELOCATION_BYTES: u64 = 24;
/// A browser has a few thousand.
const MAX_IMPORTS: usize = 1 << 15;
const MAX_DYNAMIC_ENTRIES: usize = 1 << 14;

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

/// The dynamic segment of a 64-bit file, with its symbols.
struct Dynamic<'a> {
    entries: Vec<(u64, u64)>,
    /// Nothing states its length, so it runs to the end of its segment.
    symbols: Symtab<'a>,
    strings: &'a [u8],
}

impl<'a> Dynamic<'a> {
    fn parse(bytes: &'a [u8], layout: &Layout) -> Option<Self> {
        let segment = layout.segment(PT_DYNAMIC).filter(|_| layout.is_64_bit())?;
        let (words, _) = layout.bytes_from(bytes, segment.p_vaddr)?.as_chunks::<8>();
        let entries = words.chunks_exact(2).map(|it| (u64::from_le_bytes(it[0]), u64::from_le_bytes(it[1])));
        let entries = entries.take_while(|entry| entry.0 != DT_NULL).take(MAX_DYNAMIC_ENTRIES).collect();
        let mut dynamic = Self { entries, symbols: Symtab::default(), strings: &[] };
        dynamic.strings = layout.bytes_from(bytes, dynamic.value(DT_STRTAB)?)?;
        let symbols = layout.bytes_from(bytes, dynamic.value(DT_SYMTAB)?)?;
        let count = symbols.len() / Sym::size(layout.context.container);
        dynamic.symbols = Symtab::parse(symbols, 0, count, layout.context).ok()?;
        Some(dynamic)
    }

    fn value(&self, tag: u64) -> Option<u64> {
        self.entries.iter().find(|entry| entry.0 == tag).map(|entry| entry.1)
    }

    fn name(&self, symbol: &Sym) -> Option<&'a str> {
        CStr::from_bytes_until_nul(self.strings.get(symbol.st_name..)?).ok()?.to_str().ok()
    }
}

/// Every import of the 64-bit file `bytes`, from both tables. Section headers play no part.
pub fn imports<'a>(bytes: &'a [u8], layout: &Layout) -> Vec<Import<'a>> {
    let Some(dynamic) = Dynamic::parse(bytes, layout) else { return Vec::new() };
    // `.rela.dyn` begins with this many that name no symbol. A libjvm has 100,000.
    let relative = dynamic.value(DT_RELACOUNT).unwrap_or(0).saturating_mul(RELOCATION_BYTES);
    let mut found = Vec::new();
    // Some linkers count `.rela.plt` into DT_RELASZ too. It is read first, so that it keeps its own.
    let mut seen = std::collections::HashSet::new();
    for (table, start, size, skipped) in [
        (RelocationTable::Plt, DT_JMPREL, DT_PLTRELSZ, 0),
        (RelocationTable::Dyn, DT_RELA, DT_RELASZ, relative),
    ] {
        let relocations = dynamic.value(start).zip(dynamic.value(size)).and_then(|(start, size)| {
            let data = layout.bytes_from(bytes, start)?;
            let data = data.get(skipped as usize..data.len().min(size as usize))?;
            RelocSection::parse(data, 0, data.len(), true, layout.context).ok()
        });
        for relocation in super::functions::paced(relocations.iter().flatten()) {
            if [R_X86_64_JUMP_SLOT, R_X86_64_GLOB_DAT].contains(&relocation.r_type)
                && seen.len() < MAX_IMPORTS
                && seen.insert(relocation.r_offset)
                && let Some(symbol) = dynamic.symbols.get(relocation.r_sym).and_then(|it| dynamic.name(&it))
            {
                found.push(Import { symbol, table, slot: relocation.r_offset });
            }
        }
    }
    found
}

/// Whether the file `bytes` tells the loader that the function `name` begins at `address`.
pub fn defines_function(bytes: &[u8], layout: &Layout, name: &str, address: u64) -> bool {
    Dynamic::parse(bytes, layout).is_some_and(|dynamic| {
        let is_it =
            |it: Sym| it.st_value == address && it.st_type() == STT_FUNC && dynamic.name(&it) == Some(name);
        dynamic.symbols.iter().any(is_it)
    })
}
