//! Works out what tells a native function from others of its name.

use std::path::{Component, Path, PathBuf};

use super::demangle::{is_clone, is_mangled, is_rust};
use crate::model::Linkage;

const SOURCE_EXTENSIONS: [&str; 5] = ["c", "cc", "cpp", "cxx", "C"];

/// A symbol that is local to one object file.
pub struct Local {
    /// The source file that the symbol table names for that object, without its folder.
    pub unit: String,
    /// Whether the compiler split it off from a function, or specialised one.
    pub is_clone: bool,
}

impl Local {
    pub fn new(symbol: &str, unit: &str) -> Self {
        Self { unit: unit.to_owned(), is_clone: is_clone(symbol) }
    }
}

/// The linkage of a function that has code of its own. `first_file` is the file of its first line.
pub fn outlined(symbol: &str, local: Option<Local>, first_file: Option<String>) -> Option<Linkage> {
    let linkage = match local.filter(|_| may_be_static(symbol)) {
        None => Linkage::Global,
        Some(Local { unit, is_clone }) => {
            // A clone may begin with any line of any header.
            let file = first_file.filter(|file| !is_clone || Path::new(file).ends_with(&unit));
            let file = normalized(file.as_deref().unwrap_or(&unit));
            if is_clone { Linkage::Derived(file) } else { Linkage::Static(file) }
        }
    };
    unless_rust(symbol, linkage)
}

/// The linkage of a function that was inlined, at a line of `file`.
pub fn inlined(symbol: &str, file: Option<&str>) -> Option<Linkage> {
    if !may_be_static(symbol) {
        return unless_rust(symbol, Linkage::Global);
    }
    // Around the edges of inlined code, compilers give lines of its neighbours, most of which are in headers.
    let is_source = |file: &&str| file.rsplit_once('.').is_some_and(|it| SOURCE_EXTENSIONS.contains(&it.1));
    unless_rust(symbol, Linkage::Derived(normalized(file.filter(is_source)?)))
}

/// A Rust function's name is its whole path, and its instances are one function.
fn unless_rust(symbol: &str, linkage: Linkage) -> Option<Linkage> {
    (!is_rust(symbol)).then_some(linkage)
}

/// False for a C++ name that only one function in a program can have, even if the linker has hidden it.
fn may_be_static(symbol: &str) -> bool {
    if !is_mangled(symbol) || symbol.starts_with("_ZL") || symbol.contains("_GLOBAL__N") {
        return true;
    }
    // Each enclosing namespace is a length and a name. `L` then marks internal linkage.
    let mut rest = symbol.strip_prefix("_ZN").unwrap_or_default();
    loop {
        let name = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        match rest[..rest.len() - name.len()].parse().ok().and_then(|length: usize| name.get(length..)) {
            Some(next) => rest = next,
            None => return rest.starts_with('L'),
        }
    }
}

/// Compilation units reach one file by different ways.
fn normalized(file: &str) -> Box<str> {
    let mut path = PathBuf::new();
    for part in Path::new(file).components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => _ = path.pop(),
            part => path.push(part),
        }
    }
    path.to_string_lossy().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_internal_linkage_may_repeat_a_name() {
        for symbol in ["f", "_ZL1fi", "_ZN4shopL1fEv", "_ZN12_GLOBAL__N_11fEv"] {
            assert!(may_be_static(symbol), "{symbol}");
        }
        for symbol in ["_Z1fi", "_ZN4shop4LoadEv", "_ZNK1A1fEv", "_ZN99999999999999999999999L", "_ZN1é"] {
            assert!(!may_be_static(symbol), "{symbol}");
        }
    }
}
