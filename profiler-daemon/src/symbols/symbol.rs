//! Checks what debug information says of an address against the symbol tables.

use super::dwarf::DwarfFunction;
use super::linkage::Local;
use super::symtab::{SymbolIndexes, Tables};
use crate::elf::Image;

/// The function at one address.
pub struct Symbol {
    pub name: String,
    pub local: Option<Local>,
    /// Whether it is a PLT stub.
    pub is_stub: bool,
    /// What debug information says of it and of those inlined there, unless the symbols contradict that.
    pub described: Vec<DwarfFunction>,
}

impl Symbol {
    /// The function at `address` in `image`, of which debug information has said what is `described`.
    pub fn at(
        address: u64,
        described: Vec<DwarfFunction>,
        indexes: &SymbolIndexes,
        tables: &Tables<'_>,
        image: &Image,
    ) -> Option<Self> {
        let is_true =
            described.first().is_some_and(|it| is_confirmed_by_symbols(it, indexes, tables, address));
        let described = if is_true { described } else { Vec::new() };
        let known = described.first().map(|it| it.name.as_str()).filter(|name| !name.is_empty());
        let (name, is_stub) = match indexes.name(tables, address, known) {
            Some(symbol) => (symbol, false),
            None => (indexes.stub_name(image, address)?, true),
        };
        Some(Self { name, local: indexes.local(tables, address), is_stub, described })
    }
}

/// Whether the symbols confirm that `function` is at `address`. The linker leaves the descriptions of the
/// functions that it drops behind, at address 0, from where a long one reaches over real code.
fn is_confirmed_by_symbols(
    function: &DwarfFunction,
    indexes: &SymbolIndexes,
    tables: &Tables<'_>,
    address: u64,
) -> bool {
    match (function.start, indexes.start(address)) {
        (Some(0), _) => false,
        (described, Some(start)) => {
            described == Some(start) || indexes.confirms(tables, address, &function.name)
        }
        (_, None) => true,
    }
}
