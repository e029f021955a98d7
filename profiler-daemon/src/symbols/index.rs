//! Finds every name that a symbol table has for the function at an address.
//!
//! blazesym gives one of several aliases, needs section headers, and loses a function behind a label in it.

use std::cell::OnceCell;

use crate::elf::{FunctionSymbol, SymbolTable};

/// More names than this at one address are the work of a linker that folds identical functions.
const MAX_ALIASES: usize = 64;

/// The functions of one table by address, sorted when they are first needed.
#[derive(Default)]
pub struct Index(OnceCell<Vec<FunctionSymbol>>);

impl Index {
    /// The best name of the function at `address` in `table`, which must be the same in every call.
    /// `known` is what other sources call that function.
    pub fn name<'a>(&self, table: &SymbolTable<'a>, address: u64, known: &str) -> Option<&'a str> {
        let functions = self.0.get_or_init(|| {
            let mut functions: Vec<_> = table.functions().collect();
            functions.sort_unstable_by_key(|function| function.address);
            // An alias that the linker defined has no size. Any other such symbol is a mere label.
            for aliases in functions.chunk_by_mut(|a, b| a.address == b.address) {
                let size = aliases.iter().map(|alias| alias.size).max().unwrap_or(0);
                aliases.iter_mut().filter(|alias| alias.size == 0).for_each(|alias| alias.size = size);
            }
            functions.retain(|function| function.size != 0);
            functions
        });
        let before = &functions[..functions.partition_point(|function| function.address <= address)];
        let start = before.last()?.address;
        let aliases = before.iter().rev().take_while(|function| function.address == start).take(MAX_ALIASES);
        let names = aliases.filter(|it| address - start < it.size).filter_map(|it| table.name(it));
        best(names, known)
    }
}

/// The name that a programmer would have written: `read`, not `__read`; `strtol`, not `strtoq`.
fn best<'a>(aliases: impl Iterator<Item = &'a str>, known: &str) -> Option<&'a str> {
    let underscores = |name: &str| name.len() - name.trim_start_matches('_').len();
    aliases.min_by_key(|&name| (underscores(name), name != known, !known.ends_with(name), name.len(), name))
}

#[cfg(test)]
mod tests {
    use super::best;

    #[test]
    fn plainest_alias_wins_and_the_known_name_breaks_ties() {
        for (aliases, known, name) in [
            ("__read read", "__GI___libc_read", "read"),
            ("cfree __libc_free free", "__GI___libc_free", "free"),
            ("labs imaxabs", "imaxabs", "imaxabs"),
            ("dup dup2_alias", "__dup2_alias", "dup2_alias"),
            ("lseek64 llseek lseek", "", "lseek"),
        ] {
            assert_eq!(best(aliases.split(' '), known), Some(name));
        }
    }
}
