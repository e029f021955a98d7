//! Names addresses in one ELF file, from its symbol tables, MiniDebugInfo and DWARF.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::sync::Arc;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer, evict};

use super::Texts;
use super::demangle::{demangle, is_mangled};
use super::index::Index;
use super::links::{Unlinked, unlink};
use super::plt::Plt;
use super::supplement::InlinedNames;
use crate::elf::{Image, SymbolTable};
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
    exports: Index,
    symbols: Index,
    inlined: Option<InlinedNames>,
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
        let (exports, symbols) = Default::default();
        Self { image, tables, dwarf, copy, paths, exports, symbols, inlined: None, plt: OnceCell::new() }
    }

    /// The functions at `offset`, outermost first.
    pub fn functions(
        &mut self,
        symbolizer: &Symbolizer,
        offset: u64,
        texts: &mut Texts,
    ) -> Option<Box<[Function]>> {
        let address = self.image.layout.address_of(offset)?;
        let symbol = self.tables.iter().find_map(|path| {
            look_up(symbolizer, path, false, address).ok()?.filter(|it| !it.name.is_empty())
        });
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
        let inlined = detailed.as_ref().map_or(&[][..], |detailed| &detailed.inlined);
        let recovered = inlined.iter().any(|it| it.name.is_empty()).then(|| self.inlined_names(address));
        let recovered = recovered.flatten().filter(|names| names.len() == inlined.len());

        let [plain, full] =
            [&symbol, &detailed].map(|it| Some(&*it.as_ref()?.name).filter(|it| !it.is_empty()));
        // DWARF leaves the namespace out of the names of some C++ functions that the linker never sees.
        let is_fuller = |plain: &&str| is_mangled(plain) && !full.is_some_and(is_mangled);
        let known = plain.filter(is_fuller).or(full).or(plain);
        let Some(outermost) = self.best_name(address, known) else {
            let stub = self.plt.get_or_init(|| Plt::new(&self.image)).name(&self.image, address)?;
            return Some(Box::new([Function { name: texts.share(&stub), file: None, line: 0 }]));
        };
        let mut function = |name: &str, source: Option<&CodeInfo<'_>>| Function {
            name: texts.share(&demangle(name)),
            file: source.map(|source| texts.share(&source.to_path().to_string_lossy())),
            line: source.and_then(|source| source.line).unwrap_or(0),
        };
        let mut functions =
            vec![function(outermost, detailed.as_ref().and_then(|it| it.code_info.as_deref()))];
        for (depth, inlined) in inlined.iter().enumerate() {
            let name = recovered.as_ref().map_or(&*inlined.name, |names| &names[depth]);
            functions.extend((!name.is_empty()).then(|| function(name, inlined.code_info.as_ref())));
        }
        Some(functions.into())
    }

    fn inlined_names(&mut self, address: u64) -> Option<Vec<String>> {
        let image = self.image.debug.as_deref().unwrap_or(&self.image);
        let supplement = image.supplement.as_deref()?;
        self.inlined
            .get_or_insert_with(|| InlinedNames::new(image, supplement))
            .at(image, supplement, address)
    }

    /// The exported name of the function at `address`, or else `known`, which blazesym found for it.
    fn best_name<'a>(&'a self, address: u64, known: Option<&'a str>) -> Option<&'a str> {
        let exported = SymbolTable::dynamic(&self.image)
            .and_then(|table| self.exports.name(&table, address, known.unwrap_or_default()));
        exported.or(known).or_else(|| {
            let table = SymbolTable::full(self.image.debug.as_deref().unwrap_or(&self.image))?;
            self.symbols.name(&table, address, "")
        })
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
    Ok(found.filter(|symbol| !is_claimed(symbol)))
}
