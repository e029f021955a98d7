//! Finds every name that a symbol table has for the function at an address.
//!
//! blazesym gives one of several aliases, needs section headers, loses a function behind a label in it, and
//! keeps resident every page that it has read.

use super::linkage::Local;
use crate::elf::SymbolTable;

/// More names than this at one address are the work of a linker that folds identical functions.
const MAX_ALIASES: usize = 64;

/// See [`Index::key`].
pub type Key = (u32, u32);

#[derive(Clone, Copy)]
struct Entry {
    /// From the index's base.
    start: u32,
    size: u32,
    /// Among the table's strings, as [`FunctionSymbol`](crate::elf::FunctionSymbol) has them.
    name: u32,
    file: u32,
}

/// The functions of one table, by address.
#[derive(Default)]
pub struct Index {
    base: u64,
    functions: Vec<Entry>,
    /// Symbols without a size, which name their own address and no more.
    labels: Vec<Entry>,
}

impl Index {
    /// The most that an index of `table` takes.
    pub fn bytes_for(table: &SymbolTable<'_>) -> usize {
        table.count() * size_of::<Entry>()
    }

    /// The functions of `table` in the 4 GiB from `base` on.
    pub fn new(table: &SymbolTable<'_>, base: u64) -> Self {
        let mut functions = Vec::with_capacity(table.count());
        functions.extend(table.functions().filter_map(|it| {
            let start = it.address.0.checked_sub(base)?.try_into().ok()?;
            Some(Entry { start, size: it.size.try_into().ok()?, name: it.name, file: it.file })
        }));
        functions.sort_unstable_by_key(|function| function.start);
        // An alias that the linker defined has no size. Any other such symbol is a mere label.
        for aliases in functions.chunk_by_mut(|a, b| a.start == b.start) {
            let size = aliases.iter().map(|alias| alias.size).max().unwrap_or(0);
            aliases.iter_mut().filter(|alias| alias.size == 0).for_each(|alias| alias.size = size);
        }
        let labels = functions.extract_if(.., |function| function.size == 0).take(1 << 14).collect();
        functions.retain(|function| function.size != 0);
        functions.shrink_to_fit();
        Self { base, functions, labels }
    }

    /// What it takes.
    pub fn bytes(&self) -> usize {
        (self.functions.capacity() + self.labels.capacity()) * size_of::<Entry>()
    }

    /// The best name of the function at `address` in `table`, from which the index was made.
    /// `known` is what other sources call that function.
    pub fn name(&self, table: &SymbolTable<'_>, address: u64, known: &str) -> Option<String> {
        best(self.names(table, address), known)
    }

    /// Where the function at `address` begins.
    pub fn start(&self, address: u64) -> Option<u64> {
        Some(self.base + u64::from(self.covering(&self.functions, address)?.next()?.start))
    }

    /// All names of the function at `address`.
    pub fn names(&self, table: &SymbolTable<'_>, address: u64) -> impl Iterator<Item = String> {
        self.covering(&self.functions, address)
            .into_iter()
            .flatten()
            .filter_map(|it| table.copy_name(it.name))
    }

    /// The symbol of the function at `address`, if all that it has are local to one object file.
    pub fn local(&self, table: &SymbolTable<'_>, address: u64) -> Option<Local> {
        let aliases = || self.covering(&self.functions, address).into_iter().flatten();
        let first = aliases().next().filter(|_| aliases().all(|it| it.file != 0))?;
        Some(Local::new(&table.copy_name(first.name)?, &table.copy_name(first.file)?))
    }

    /// Addresses with the same key have the same functions. None if `address` is in no function.
    pub fn key(&self, address: u64) -> Option<Key> {
        let mut aliases = self.covering(&self.functions, address)?.peekable();
        Some((aliases.peek()?.start, aliases.count() as u32))
    }

    /// The label at `address`. A signal's trampoline has nothing else.
    pub fn label(&self, table: &SymbolTable<'_>, address: u64) -> Option<String> {
        best(self.covering(&self.labels, address)?.filter_map(|it| table.copy_name(it.name)), "")
    }

    fn covering(&self, entries: &[Entry], address: u64) -> Option<impl Iterator<Item = Entry>> {
        let address = u32::try_from(address.checked_sub(self.base)?).ok()?;
        let before = &entries[..entries.partition_point(|entry| entry.start <= address)];
        let start = before.last()?.start;
        let aliases = before.iter().rev().take_while(move |entry| entry.start == start).take(MAX_ALIASES);
        Some(aliases.filter(move |it| address - start < it.size.max(1)).copied())
    }
}

/// The name that a programmer would have written: `read`, not `__read`; `strtol`, not `strtoq`.
///
/// The vDSO's functions keep their prefix. The plain names are those of libc's wrappers, which would be renamed from the
/// first sample in the vDSO on, and so be two functions to a back end.
fn best(aliases: impl Iterator<Item = String>, known: &str) -> Option<String> {
    let underscores = |name: &str| name.len() - name.trim_start_matches('_').len();
    let rank = |name: &str| {
        (!name.starts_with("__vdso_"), underscores(name), name != known, !known.ends_with(name), name.len())
    };
    aliases.min_by(|one, other| (rank(one), one).cmp(&(rank(other), other)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn key_changes_wherever_the_aliases_do() {
        let functions =
            [(4, 2), (4, 4), (8, 1)].map(|(start, size)| Entry { start, size, name: 1, file: 0 }).into();
        let index = Index { functions, ..Index::default() };
        let keys = [3, 4, 5, 6, 7, 8, 9].map(|address| index.key(address));
        assert_eq!(keys, [None, Some((4, 2)), Some((4, 2)), Some((4, 1)), Some((4, 1)), Some((8, 1)), None]);
    }

    #[test]
    fn plainest_alias_wins_and_the_known_name_breaks_ties() {
        for (aliases, known, name) in [
            ("__read read", "__GI___libc_read", "read"),
            ("cfree __libc_free free", "__GI___libc_free", "free"),
            ("labs imaxabs", "imaxabs", "imaxabs"),
            ("dup dup2_alias", "__dup2_alias", "dup2_alias"),
            ("lseek64 llseek lseek", "", "lseek"),
            ("time __vdso_time", "", "__vdso_time"),
        ] {
            assert_eq!(best(aliases.split(' ').map(String::from), known).as_deref(), Some(name));
        }
    }
}
