//! The functions that a file imports, found through its dynamic segment as the loader finds them.

use goblin::elf::dynamic::{DT_JMPREL, DT_PLTRELSZ, DT_RELA, DT_RELACOUNT, DT_RELASZ};
use goblin::elf::reloc::RelocSection;

use super::dynamic::Dynamic;
use super::{Image, SymbolTable};
use crate::address::ElfAddress;

/// The size of an `Elf64_Rela`.
const RELOCATION_BYTES: u64 = 24;
/// A browser has a few thousand.
const MAX_IMPORTS: usize = 1 << 15;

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
    pub slot: ElfAddress,
}

/// Every import of the 64-bit file `image`, from both tables. Section headers play no part.
pub fn imports(image: &Image) -> Vec<Import<'_>> {
    let (bytes, layout) = (image.bytes(), &image.layout);
    let Some((dynamic, architecture)) = Dynamic::parse(bytes, layout).zip(layout.architecture) else {
        return Vec::new();
    };
    let Some(symbols) = SymbolTable::unbounded(&dynamic, image) else { return Vec::new() };
    // `.rela.dyn` begins with this many relocations that name no symbol. A libjvm has 100,000.
    let relative = dynamic.value(DT_RELACOUNT).unwrap_or(0).saturating_mul(RELOCATION_BYTES);
    let mut found = Vec::new();
    // Some linkers count `.rela.plt` into DT_RELASZ too. It is read first, so that its entries are attributed
    // to it.
    let mut seen = std::collections::HashSet::new();
    for (table, start, size, skipped) in [
        (RelocationTable::Plt, DT_JMPREL, DT_PLTRELSZ, 0),
        (RelocationTable::Dyn, DT_RELA, DT_RELASZ, relative),
    ] {
        let relocations = dynamic.table(start).zip(dynamic.value(size)).and_then(|(data, size)| {
            let data = data.get(skipped as usize..data.len().min(size as usize))?;
            RelocSection::parse(data, 0, data.len(), true, layout.context).ok()
        });
        for relocation in super::functions::with_page_limit(relocations.iter().flatten(), &image.budget) {
            if architecture.import_relocations.contains(&relocation.r_type)
                && seen.len() < MAX_IMPORTS
                && seen.insert(relocation.r_offset)
                && let Some(symbol) = symbols.name_at(relocation.r_sym as u32)
            {
                found.push(Import { symbol, table, slot: ElfAddress(relocation.r_offset) });
            }
        }
    }
    found
}

/// Whether `image` tells the loader that the function `name` begins at `address`.
pub fn defines_function(image: &Image, name: &str, address: ElfAddress) -> bool {
    let symbols = Dynamic::parse(image.bytes(), &image.layout)
        .and_then(|dynamic| SymbolTable::unbounded(&dynamic, image));
    symbols.is_some_and(|table| {
        table.functions().any(|it| it.address == address && table.name(it.name) == Some(name))
    })
}
