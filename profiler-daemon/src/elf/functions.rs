//! The functions in a file's symbol tables.

use std::ffi::CStr;

use goblin::elf::dynamic::{
    DT_GNU_HASH, DT_HASH, DT_JMPREL, DT_RELA, DT_STRTAB, DT_SYMTAB, DT_VERDEF, DT_VERNEED, DT_VERSYM,
};
use goblin::elf::section_header::SHN_UNDEF;
use goblin::elf::sym::{STB_LOCAL, STT_FILE, STT_FUNC, STT_NOTYPE, STT_TLS, STV_DEFAULT};
use goblin::elf::{Sym, Symtab};

use super::Image;
use super::dynamic::Dynamic;
use crate::address::{ElfAddress, FileOffset};
use crate::budget::Budget;

/// No compiler writes a longer name, and a corrupt table may have no end.
const MAX_NAME_BYTES: usize = 64 << 10;
const USUAL_NAME_BYTES: usize = 256;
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
    /// Where the name of its source file is, if it is local to that. Otherwise 0.
    pub file: u32,
}

/// A symbol table and its strings.
pub struct SymbolTable<'a> {
    symbols: Symtab<'a>,
    strings: &'a [u8],
    image: &'a Image,
}

impl<'a> SymbolTable<'a> {
    /// `.symtab`, which `strip` removes.
    pub fn full(image: &'a Image) -> Option<Self> {
        Self::new(image, image.section(".symtab")?, image.section(".strtab")?)
    }

    /// The table that the loader uses. Section headers may be absent or corrupt, so they play no part.
    pub fn dynamic(image: &'a Image) -> Option<Self> {
        const TABLES: [u64; 8] =
            [DT_STRTAB, DT_HASH, DT_GNU_HASH, DT_VERSYM, DT_VERDEF, DT_VERNEED, DT_RELA, DT_JMPREL];
        let dynamic = Dynamic::parse(image.bytes(), &image.layout)?;
        // Its length is not stated, but every linker puts another of the loader's tables right after it.
        let start = dynamic.value(DT_SYMTAB)?;
        let end = TABLES.into_iter().filter_map(|tag| dynamic.value(tag)).filter(|&it| it > start).min()?;
        Self::new(image, dynamic.table(DT_SYMTAB)?.get(..(end - start) as usize)?, dynamic.table(DT_STRTAB)?)
    }

    /// Like [`SymbolTable::dynamic`], but running on to the end of its segment, as for the loader. It serves
    /// to look up indexes.
    pub(super) fn unbounded(dynamic: &Dynamic<'a>, image: &'a Image) -> Option<Self> {
        Self::new(image, dynamic.table(DT_SYMTAB)?, dynamic.table(DT_STRTAB)?)
    }

    fn new(image: &'a Image, symbols: &'a [u8], strings: &'a [u8]) -> Option<Self> {
        let context = image.layout.context;
        let count = symbols.len() / Sym::size(context.container);
        Some(Self { symbols: Symtab::parse(symbols, 0, count, context).ok()?, strings, image })
    }

    /// The functions that it defines, in no order. An indirect function's address is its resolver's, so
    /// those are left out.
    pub fn functions(&self) -> impl Iterator<Item = FunctionSymbol> {
        // The vDSO of aarch64 gives its signal trampoline no type.
        let is_trampoline = |it: &Sym| {
            (it.st_type(), it.st_size) == (STT_NOTYPE, 8)
                && self.name(it.st_name as u32) == Some("__kernel_rt_sigreturn")
        };
        let is_defined = move |it: &Sym| {
            (it.st_type() == STT_FUNC || is_trampoline(it)) && it.st_shndx != SHN_UNDEF as usize
        };
        let is_static = |it: &Sym| it.st_bind() == STB_LOCAL && it.st_visibility() == STV_DEFAULT;
        // Each file's entry precedes its symbols.
        let (mut file, mut file_index) = (0, 0);
        with_page_limit(self.symbols.iter(), &self.image.budget).enumerate().filter_map(move |(index, it)| {
            if it.st_type() == STT_FILE {
                (file, file_index) = (it.st_name as u32, index);
            }
            is_defined(&it).then(|| FunctionSymbol {
                address: ElfAddress(it.st_value),
                size: it.st_size,
                name: it.st_name as u32,
                file: if is_static(&it) && index - file_index <= MAX_LOCALS { file } else { 0 },
            })
        })
    }

    /// The name and the address of all that it defines, data too.
    pub fn definitions(&self) -> impl Iterator<Item = (u32, ElfAddress)> {
        with_page_limit(self.symbols.iter(), &self.image.budget)
            .filter(|it| it.st_value != 0)
            .map(|it| (it.st_name as u32, ElfAddress(it.st_value)))
    }

    /// The offset of the thread-local variable `name` in the file's block, if it defines that.
    pub fn thread_local(&self, name: &str) -> Option<u64> {
        let is_defined = |it: &Sym| it.st_type() == STT_TLS && it.st_shndx != SHN_UNDEF as usize;
        let mut variables = with_page_limit(self.symbols.iter(), &self.image.budget).filter(is_defined);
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

    /// Like [`SymbolTable::name`], but as a rule it takes no page of the file's mapping.
    pub fn copy_name(&self, name: u32) -> Option<String> {
        let rest = self.strings.get(name as usize..)?;
        let (mut buffer, offset) =
            ([0; USUAL_NAME_BYTES], rest.as_ptr().addr() - self.image.bytes().as_ptr().addr());
        let buffer = &mut buffer[..rest.len().min(USUAL_NAME_BYTES)];
        let copied = self.image.copy_at(FileOffset(offset as u64), buffer);
        match copied.and_then(|()| CStr::from_bytes_until_nul(buffer).ok()) {
            Some(text) => text.to_str().ok().filter(|text| !text.is_empty()),
            None => self.name(name),
        }
        .map(String::from)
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
