//! The functions in a file's symbol tables.

use std::ffi::CStr;

use goblin::elf::dynamic::{
    DT_GNU_HASH, DT_HASH, DT_JMPREL, DT_RELA, DT_STRTAB, DT_SYMTAB, DT_VERDEF, DT_VERNEED, DT_VERSYM,
};
use goblin::elf::section_header::SHN_UNDEF;
use goblin::elf::sym::{STB_LOCAL, STT_FILE, STT_FUNC, STT_TLS, STV_DEFAULT};
use goblin::elf::{Sym, Symtab};

use super::dynamic::Dynamic;
use super::{Image, Layout};
use crate::address::ElfAddress;
use crate::budget::Budget;

/// No compiler writes a longer name, and a corrupt table may have no end.
const MAX_NAME_BYTES: usize = 64 << 10;
/// More symbols than this under one file's name are those of a whole program that was optimised as one.
const MAX_LOCALS: usize = 1 << 13;

/// One name of a function.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct FunctionSymbol {
    /// Its first address.
    pub address: ElfAddress,
    /// Its length in bytes, or 0 if that is not stated.
    pub size: u64,
    /// Where its name is among the table's strings.
    pub name: u32,
    /// Its position in the table.
    pub index: u32,
}

/// A symbol table and its strings.
pub struct SymbolTable<'a> {
    symbols: Symtab<'a>,
    strings: &'a [u8],
    budget: &'a Budget,
}

impl<'a> SymbolTable<'a> {
    /// `.symtab`, which `strip` removes.
    pub fn full(image: &'a Image) -> Option<Self> {
        Self::new(&image.layout, image.section(".symtab")?, image.section(".strtab")?, &image.budget)
    }

    /// The table that the loader uses. Section headers may be absent or corrupt, so they play no part.
    pub fn dynamic(image: &'a Image) -> Option<Self> {
        const TABLES: [u64; 8] =
            [DT_STRTAB, DT_HASH, DT_GNU_HASH, DT_VERSYM, DT_VERDEF, DT_VERNEED, DT_RELA, DT_JMPREL];
        let dynamic = Dynamic::parse(image.bytes(), &image.layout)?;
        // Its length is not stated, but every linker puts another of the loader's tables right after it.
        let start = dynamic.value(DT_SYMTAB)?;
        let end = TABLES.into_iter().filter_map(|tag| dynamic.value(tag)).filter(|&it| it > start).min()?;
        Self::new(
            &image.layout,
            dynamic.table(DT_SYMTAB)?.get(..(end - start) as usize)?,
            dynamic.table(DT_STRTAB)?,
            &image.budget,
        )
    }

    /// Like [`SymbolTable::dynamic`], but running on to the end of its segment, as for the loader. It serves
    /// to look up indexes.
    pub(super) fn unbounded(dynamic: &Dynamic<'a>, image: &'a Image) -> Option<Self> {
        Self::new(&image.layout, dynamic.table(DT_SYMTAB)?, dynamic.table(DT_STRTAB)?, &image.budget)
    }

    fn new(layout: &Layout, symbols: &'a [u8], strings: &'a [u8], budget: &'a Budget) -> Option<Self> {
        let context = layout.context;
        let count = symbols.len() / Sym::size(context.container);
        Some(Self { symbols: Symtab::parse(symbols, 0, count, context).ok()?, strings, budget })
    }

    /// The functions that it defines, in no order. An indirect function's address is its resolver's, so
    /// those are left out.
    pub fn functions(&self) -> impl Iterator<Item = FunctionSymbol> {
        let is_defined = |it: &Sym| it.st_type() == STT_FUNC && it.st_shndx != SHN_UNDEF as usize;
        let defined =
            with_page_limit(self.symbols.iter(), self.budget).zip(0..).filter(move |(it, _)| is_defined(it));
        defined.map(|(it, index)| FunctionSymbol {
            address: ElfAddress(it.st_value),
            size: it.st_size,
            name: it.st_name as u32,
            index,
        })
    }

    /// The name and the address of all that it defines, data too.
    pub fn definitions(&self) -> impl Iterator<Item = (u32, ElfAddress)> {
        with_page_limit(self.symbols.iter(), self.budget)
            .filter(|it| it.st_value != 0)
            .map(|it| (it.st_name as u32, ElfAddress(it.st_value)))
    }

    /// The offset of the thread-local variable `name` in the file's block, if it defines that.
    pub fn thread_local(&self, name: &str) -> Option<u64> {
        let is_defined = |it: &Sym| it.st_type() == STT_TLS && it.st_shndx != SHN_UNDEF as usize;
        let mut variables = with_page_limit(self.symbols.iter(), self.budget).filter(is_defined);
        variables.find(|it| self.name(it.st_name as u32) == Some(name)).map(|it| it.st_value)
    }

    /// How many symbols it has, of any kind.
    pub fn count(&self) -> usize {
        self.symbols.len()
    }

    /// The name of the symbol at `index`.
    pub fn name_at(&self, index: u32) -> Option<&'a str> {
        self.name(self.symbols.get(index as usize)?.st_name as u32)
    }

    /// The source file of the symbol at `index`, if it is local to that. Each file's entry precedes its symbols.
    pub fn file_of(&self, index: u32) -> Option<&'a str> {
        let is_static = |it: &Sym| it.st_bind() == STB_LOCAL && it.st_visibility() == STV_DEFAULT;
        self.symbols.get(index as usize).filter(is_static)?;
        let mut before = (0..index as usize).rev().take(MAX_LOCALS).filter_map(|it| self.symbols.get(it));
        self.name(before.find(|it| it.st_type() == STT_FILE)?.st_name as u32)
    }

    /// The text of a [`FunctionSymbol::name`].
    pub fn name(&self, name: u32) -> Option<&'a str> {
        let rest = self.strings.get(name as usize..)?;
        let name = CStr::from_bytes_until_nul(&rest[..rest.len().min(MAX_NAME_BYTES)]).ok()?;
        name.to_str().ok().filter(|name| !name.is_empty())
    }
}

/// Releases a table's resident pages from time to time while it is read.
pub(super) fn with_page_limit<T>(
    entries: impl Iterator<Item = T>,
    budget: &Budget,
) -> impl Iterator<Item = T> {
    entries.zip(1_usize..).map(move |(entry, number)| {
        if number.is_multiple_of(1 << 14) {
            budget.limit_pages();
        }
        entry
    })
}
