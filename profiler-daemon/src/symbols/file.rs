//! Names addresses in one ELF file, from its symbol tables, MiniDebugInfo and DWARF.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::sync::Arc;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer, evict};

use super::Texts;
use super::demangle::{demangle, is_mangled};
use super::links::{Unlinked, unlink};
use super::plt::Plt;
use crate::elf::Image;
use crate::model::Function;

/// The sources of names for one image.
pub struct FileNames {
    image: Arc<Image>,
    /// The symbol tables, best first.
    tables: Vec<PathBuf>,
    dwarf: Option<PathBuf>,
    /// Keeps the file at `dwarf` open, if it is a copy.
    copy: Option<Box<Image>>,
    /// Every path that blazesym may have cached.
    paths: Vec<PathBuf>,
    plt: OnceCell<Plt>,
}

impl FileNames {
    pub fn new(image: Arc<Image>) -> Self {
        let tables: Vec<PathBuf> =
            image.debug.as_deref().into_iter().chain([&*image]).map(Image::handle_path).collect();
        let fullest = image.debug.as_deref().unwrap_or(&image);
        let (dwarf, copy) = match unlink(fullest) {
            Some(Unlinked::Itself) => (Some(fullest.handle_path()), None),
            Some(Unlinked::Copy(copy)) => (Some(copy.handle_path()), Some(copy)),
            None => (None, None),
        };
        let supplement = fullest.supplement.as_deref().map(Image::handle_path);
        let paths = tables.iter().cloned().chain(dwarf.clone()).chain(supplement).collect();
        Self { image, tables, dwarf, copy, paths, plt: OnceCell::new() }
    }

    /// The functions at `offset`, outermost first.
    pub fn functions(
        &mut self,
        symbolizer: &Symbolizer,
        offset: u64,
        texts: &mut Texts,
    ) -> Option<Box<[Function]>> {
        let address = self.image.layout.address_of(offset)?;
        let symbol = self.tables.iter().find_map(|path| look_up(symbolizer, path, false, address).ok()?);
        let detailed = match self.dwarf.as_ref().map(|path| look_up(symbolizer, path, true, address)) {
            Some(Ok(found)) => found,
            Some(Err(error)) => {
                // blazesym would parse the file again for every address.
                tracing::debug!("unusable debug information: {error:#}");
                self.dwarf = None;
                None
            }
            None => None,
        };
        // DWARF leaves the namespace out of the names of some C++ functions that the linker never sees.
        let outermost = match (&symbol, &detailed) {
            (Some(symbol), Some(detailed)) if is_mangled(&symbol.name) && !is_mangled(&detailed.name) => {
                symbol
            }
            (_, Some(found)) | (Some(found), None) => found,
            (None, None) => {
                let stub = self.plt.get_or_init(|| Plt::new(&self.image)).name(&self.image, address)?;
                return Some(Box::new([Function { name: texts.share(&stub), file: None, line: 0 }]));
            }
        };
        let mut function = |name: &str, source: Option<&CodeInfo<'_>>| Function {
            name: texts.share(&demangle(name)),
            file: source.map(|source| texts.share(&source.to_path().to_string_lossy())),
            line: source.and_then(|source| source.line).unwrap_or(0),
        };
        let mut functions =
            vec![function(&outermost.name, detailed.as_ref().and_then(|it| it.code_info.as_deref()))];
        let inlined =
            detailed.iter().flat_map(|detailed| &detailed.inlined).filter(|inlined| !inlined.name.is_empty());
        functions.extend(inlined.map(|inlined| function(&inlined.name, inlined.code_info.as_ref())));
        Some(functions.into())
    }

    /// Stops using the richest source that is left, after it made a parser panic.
    pub fn distrust(&mut self) {
        if self.dwarf.take().is_none() {
            self.tables.clear();
        }
    }

    /// Whether nobody else has the image any more.
    pub fn is_abandoned(&self) -> bool {
        Arc::strong_count(&self.image) == 1
    }

    /// Clears blazesym's cache before the descriptors close, since other files will get their numbers.
    pub fn evict(self, symbolizer: &mut Symbolizer) {
        for path in self.paths {
            // Evicting an ELF file cannot fail.
            let _ = symbolizer.evict(&evict::Elf::new(path).into());
        }
        drop(self.copy);
    }
}

fn look_up<'a>(
    symbolizer: &'a Symbolizer,
    path: &PathBuf,
    dwarf: bool,
    address: u64,
) -> blazesym::Result<Option<Sym<'a>>> {
    let source = Source::Elf(Elf { debug_syms: dwarf, ..Elf::new(path) });
    let found = symbolizer.symbolize_single(&source, Input::VirtOffset(address))?.into_sym();
    // blazesym lets a symbol without a size claim all the code up to the next one. A function that DWARF
    // has in several ranges has no size either, but then no address of its own.
    let is_claimed = |symbol: &Sym<'_>| symbol.size.is_none() && symbol.offset != 0 && symbol.addr != 0;
    Ok(found.filter(|symbol| !symbol.name.is_empty() && !is_claimed(symbol)))
}
