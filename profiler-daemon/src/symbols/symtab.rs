//! Names functions from a file's symbol tables and its MiniDebugInfo.

use std::sync::OnceLock;

use goblin::elf::program_header::PF_X;
use xz2::stream::Stream;

use super::demangle::{demangle, is_mangled};
use super::index::{Index, Key};
use super::linkage::Local;
use super::plt::Plt;
use crate::address::ElfAddress;
use crate::budget::{Hold, Part};
use crate::elf::{Image, SymbolTable, memory_file, plt_stubs, pour};

/// `xz -9` asks for 64 MiB, but touches no more of it than it writes.
const MAX_XZ_DICTIONARY_BYTES: u64 = 80 << 20;

/// The indexes of one image, which must be the same in every call.
pub struct SymbolIndexes {
    symbols: Index,
    exports: Index,
    /// The file in `.gnu_debugdata`, which has the symbols that are not exported.
    mini: Option<(Image, Hold)>,
    plt: OnceLock<Plt>,
    held: Hold,
}

/// The tables that the indexes of an image are of.
pub struct Tables<'a> {
    full: Option<SymbolTable<'a>>,
    dynamic: Option<SymbolTable<'a>>,
}

impl SymbolIndexes {
    /// None if there is no room for them.
    pub fn new(image: &Image) -> Option<Self> {
        let mini = full_table(image).is_none().then(|| mini_debug_info(image)).flatten();
        let tables = [full_table(mini.as_ref().map_or(image, |(mini, _)| mini)), SymbolTable::dynamic(image)];
        let needed = tables.iter().flatten().map(Index::bytes_for).sum();
        let (plan, reservation) = (image.budget.plan(), image.budget.reserve(needed));
        // A few small indexes fit in the plan's margin.
        let is_small = image.budget.symbol_bytes() + needed <= plan.buffer;
        if !is_small && (reservation.is_none() || needed > plan.max_symbols) {
            return None;
        }
        let code = image.layout.loads().filter(|segment| segment.p_flags & PF_X != 0);
        let base = code.map(|segment| segment.p_vaddr).min().unwrap_or(0);
        let [symbols, exports] =
            tables.map(|table| table.map(|it| Index::new(&it, base)).unwrap_or_default());
        let held = image.budget.hold(Part::Symbols, symbols.bytes() + exports.bytes());
        Some(Self { symbols, exports, mini, plt: OnceLock::new(), held })
    }

    /// Finds the tables in `image`, for any number of look-ups.
    pub fn tables<'a>(&'a self, image: &'a Image) -> Tables<'a> {
        let full = full_table(self.mini.as_ref().map_or(image, |(mini, _)| mini));
        Tables { full, dynamic: SymbolTable::dynamic(image) }
    }

    /// The symbol of the function at `address`, which debug information calls `described`.
    pub fn name(
        &self,
        Tables { full, dynamic }: &Tables<'_>,
        address: u64,
        described: Option<&str>,
    ) -> Option<String> {
        let plain =
            full.as_ref().and_then(|table| self.symbols.name(table, address, described.unwrap_or("")));
        // DWARF leaves the namespace out of the names of some C++ functions that the linker never sees.
        let is_fuller = |plain: &&str| is_mangled(plain) && !described.is_some_and(is_mangled);
        let plain = plain.as_deref();
        let known = plain.filter(is_fuller).or(described).or(plain);
        let exported =
            dynamic.as_ref().and_then(|table| self.exports.name(table, address, known.unwrap_or("")));
        let label = || full.as_ref().and_then(|table| self.symbols.label(table, address));
        exported
            .or(known.map(String::from))
            .or_else(label)
            .or_else(|| self.exports.label(dynamic.as_ref()?, address))
    }

    /// Where the function at `address` begins, if it has a symbol.
    pub fn start(&self, address: u64) -> Option<u64> {
        self.symbols.start(address).or_else(|| self.exports.start(address))
    }

    /// The symbol of the function at `address`, if all that it has are local to one object file.
    pub fn local(&self, tables: &Tables<'_>, address: u64) -> Option<Local> {
        self.symbols.local(tables.full.as_ref()?, address)
    }

    /// Whether a symbol at `address` is that of the function that debug information calls `described`.
    pub fn confirms(&self, Tables { full, dynamic }: &Tables<'_>, address: u64, described: &str) -> bool {
        // Debug information may leave out a function's scope, and spells its template arguments differently.
        let described = demangle(described);
        let stem = described.split('<').next().unwrap_or_default();
        [(&self.symbols, full), (&self.exports, dynamic)].iter().any(|(index, table)| {
            table
                .iter()
                .flat_map(|table| index.names(table, address))
                .any(|name| demangle(&name).contains(stem))
        })
    }

    /// Addresses with the same key have the same [`SymbolIndexes::name`], unless debug information describes them.
    pub fn key(&self, address: u64) -> Option<[Option<Key>; 2]> {
        Some([&self.symbols, &self.exports].map(|index| index.key(address))).filter(|key| *key != [None; 2])
    }

    /// `function@plt`, if `address` is in that function's stub.
    pub fn stub_name(&self, image: &Image, address: u64) -> Option<String> {
        let slot = plt_stubs::slot_of_stub_at(image, ElfAddress(address))?;
        self.plt.get_or_init(|| Plt::new(image)).name(image, slot)
    }

    /// What they take.
    pub fn bytes(&self) -> usize {
        self.held.bytes() + self.mini.as_ref().map_or(0, |(_, held)| held.bytes())
    }
}

pub(super) fn full_table(image: &Image) -> Option<SymbolTable<'_>> {
    image.debug.as_deref().and_then(SymbolTable::full).or_else(|| SymbolTable::full(image))
}

pub(super) fn mini_debug_info(image: &Image) -> Option<(Image, Hold)> {
    let packed = image.section(".gnu_debugdata")?;
    // Its size is known only afterwards. Symbols shrink to a fifth or so.
    let limit = (packed.len() * 32).min(image.budget.plan().max_symbols / 2).min(image.budget.headroom() / 2);
    let _reservation = image.budget.reserve(limit * 2)?;
    let stream = Stream::new_stream_decoder(MAX_XZ_DICTIONARY_BYTES, 0).ok()?;
    let mut file = memory_file().ok()?;
    let length =
        pour(xz2::bufread::XzDecoder::new_stream(packed, stream), &mut file, limit, &image.budget).ok()?;
    Some((Image::new(file, &image.budget)?, image.budget.hold(Part::Copies, length)))
}
