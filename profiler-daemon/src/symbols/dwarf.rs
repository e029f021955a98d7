//! Has blazesym find the lines and inlined functions at an address, within a bound on its memory.

use std::os::fd::AsFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer, evict};

use super::extract::Extract;
use super::supplement::InlinedNames;
use crate::memory::{Hold, Part, heap_growth, with_fuse};

/// Real code nests a few dozen deep.
const MAX_INLINED: usize = 256;

/// One function of a frame, as debug information has it.
#[derive(Default)]
pub struct Described {
    /// Mangled, or empty.
    pub name: String,
    pub file: Option<String>,
    pub line: u32,
    /// Where its code begins, unless it is inlined or in several parts.
    pub start: Option<u64>,
}

/// Why debug information gave no answer. It is of no use afterwards.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Failure {
    Corrupt,
    TooLarge,
}

/// The debug information of one file, parsed as far as it has been needed.
pub struct Dwarf {
    symbolizer: Symbolizer,
    inlined: Option<InlinedNames>,
    extract: Arc<Extract>,
    parsed: Hold,
}

impl Dwarf {
    pub fn new(extract: Extract) -> Self {
        // Debug files are found by `elf`, in the target's mounts, so blazesym is given no folder to search.
        let no_folders = Some(std::iter::empty::<&str>());
        let builder = Symbolizer::builder().set_debug_dirs(no_folders).enable_auto_reload(false);
        let symbolizer = builder.enable_demangling(false).build();
        Self { symbolizer, inlined: None, extract: extract.into(), parsed: Hold::new(Part::Symbols, 0) }
    }

    /// What it takes.
    pub fn bytes(&self) -> usize {
        self.extract.held.bytes() + self.parsed.bytes()
    }

    /// The functions at `address`, outermost first. Finding them may take `allowance` more bytes.
    pub fn describe(&mut self, address: u64, allowance: usize) -> Result<Vec<Described>, Failure> {
        let extract = Arc::clone(&self.extract);
        let inputs = [&extract.main, extract.supplement.as_ref().unwrap_or(&extract.main)].map(AsFd::as_fd);
        // A parser that panics on a corrupt file costs only that file's debug information.
        let look_up = || catch_unwind(AssertUnwindSafe(|| self.look_up(address)));
        let (found, growth) = heap_growth(|| with_fuse(allowance, inputs, look_up));
        let found = found.ok_or(Failure::TooLarge)?.map_err(|_| Failure::Corrupt)?.map_err(|error| {
            tracing::debug!("unusable debug information: {error:#}");
            Failure::Corrupt
        })?;
        let texts = found.iter().map(|it| it.name.capacity() + it.file.as_ref().map_or(0, String::capacity));
        let answer = found.capacity() * size_of::<Described>() + texts.sum::<usize>();
        self.parsed.grow((growth - answer.cast_signed()).max(0));
        Ok(found)
    }

    fn look_up(&mut self, address: u64) -> blazesym::Result<Vec<Described>> {
        let Extract { main, supplement, .. } = &*self.extract;
        let source = Source::Elf(Elf { debug_syms: true, ..Elf::new(main.handle_path()) });
        let found = self.symbolizer.symbolize_single(&source, Input::VirtOffset(address))?.into_sym();
        // blazesym lets a function without a size claim all the code up to the next one. One that DWARF
        // has in several ranges has no size either, but then no address of its own.
        let is_claimed = |symbol: &Sym<'_>| symbol.size.is_none() && symbol.offset != 0 && symbol.addr != 0;
        let Some(symbol) = found.filter(|it| !is_claimed(it)) else { return Ok(Vec::new()) };

        let start = symbol.size.map(|_| symbol.addr);
        let mut functions = vec![Described { start, ..described(&symbol.name, symbol.code_info.as_deref()) }];
        functions.extend(
            symbol.inlined.iter().take(MAX_INLINED).map(|it| described(&it.name, it.code_info.as_ref())),
        );
        if let Some(supplement) =
            supplement.as_ref().filter(|_| symbol.inlined.iter().any(|it| it.name.is_empty()))
        {
            let names =
                self.inlined.get_or_insert_with(|| InlinedNames::new(main)).at(main, supplement, address);
            let names = names.filter(|names| names.len() == symbol.inlined.len()).unwrap_or_default();
            functions[1..].iter_mut().zip(names).for_each(|(function, name)| function.name = name);
        }
        Ok(functions)
    }
}

impl Drop for Dwarf {
    /// blazesym lets go of its mappings before their pages stop being counted.
    fn drop(&mut self) {
        // Evicting an ELF file cannot fail.
        let _ = self.symbolizer.evict(&evict::Elf::new(self.extract.main.handle_path()).into());
    }
}

fn described(name: &str, source: Option<&CodeInfo<'_>>) -> Described {
    let cut = |text: &str, bytes| text[..text.floor_char_boundary(bytes)].to_owned();
    Described {
        name: cut(name, 16 << 10),
        file: source.map(|source| cut(&source.to_path().to_string_lossy(), 4 << 10)),
        line: source.and_then(|source| source.line).unwrap_or(0),
        start: None,
    }
}
