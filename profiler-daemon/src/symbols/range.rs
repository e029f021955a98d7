//! Works out what a range of code comes to in one file.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use goblin::elf::program_header::PF_X;

use super::demangle::demangle;
use super::symtab::{full_table, mini_debug_info};
use crate::address::ElfAddress;
use crate::elf::{Image, SymbolTable};
use crate::model::{CodePart, Offsets, RangeReading};

/// Of a range that touches more functions, or a name that more have, the rest are not looked at.
const MAX_FUNCTIONS: usize = 1 << 16;
/// Symbols may share their names' bytes, so a small file can have hours of names to demangle.
const TIMEOUT: Duration = Duration::from_secs(3);

/// Fills `reading` in for `part` of `image`. It stays empty if only samples can tell, as for stripped Go.
///
/// An error says why the part is no code of that file, and what to do. `has_own_tables` tells a file whose
/// functions need no symbols.
pub fn read_range(
    image: &Image,
    part: &CodePart,
    has_own_tables: fn(&Image) -> bool,
    reading: &mut RangeReading,
) -> Result<(), String> {
    // A parser that panics on a corrupt file must not cost a recording.
    catch_unwind(AssertUnwindSafe(|| read_tables(image, part, has_own_tables, reading))).unwrap_or(Ok(()))
}

fn read_tables(
    image: &Image,
    part: &CodePart,
    has_own_tables: fn(&Image) -> bool,
    reading: &mut RangeReading,
) -> Result<(), String> {
    let deadline = Instant::now() + TIMEOUT;
    let is_in_time = move || Instant::now() < deadline;
    let mini = full_table(image).is_none().then(|| mini_debug_info(image)).flatten();
    let tables = [SymbolTable::dynamic(image), full_table(mini.as_ref().map_or(image, |(mini, _)| mini))];
    let functions = tables.iter().flatten().flat_map(|table| {
        table.functions().take_while(move |_| is_in_time()).filter(|it| it.size > 0).filter_map(move |it| {
            let start = image.layout.offset_of(it.address)?.0;
            Some((start..start.checked_add(it.size)?, table.name(it.name)?))
        })
    });
    match part {
        CodePart::Offsets(wanted) => {
            check_is_code(image, wanted)?;
            let touched = distinct(functions.filter(|(offsets, _)| overlap(offsets, wanted)));
            if is_in_time() {
                touched.into_iter().for_each(|(_, name)| reading.add_function(|| demangle(name).into()));
                reading.offsets.push(wanted.clone());
            }
        }
        CodePart::Symbol(wanted) => {
            let keyword = keyword(wanted);
            let is_wanted =
                |name: &str| name == wanted || (name.contains(keyword) && demangle(name) == **wanted);
            let parts = distinct(functions.filter(|(_, name)| is_wanted(name)));
            match parts.first() {
                _ if !is_in_time() => return Ok(()),
                Some((_, name)) => reading.add_function(|| demangle(name).into()),
                // Profiles name stubs and Go's functions without a symbol.
                None if wanted.ends_with("@plt") || has_own_tables(image) => {}
                None if tables[1].is_none() => {
                    return Err("it is stripped, and exports no function of that name: install its debug \
                                package, or give START/SIZE"
                        .to_owned());
                }
                None => {
                    return Err(
                        "it has no function of that name: spell it as profiles do, and for one that is \
                                inlined give its caller"
                            .to_owned(),
                    );
                }
            }
            reading.offsets = disjoint(parts.into_iter().map(|(offsets, _)| offsets).collect());
        }
    }
    Ok(())
}

/// The functions in order, each under the plainest of its names.
fn distinct<'a>(functions: impl Iterator<Item = (Range<u64>, &'a str)>) -> Vec<(Range<u64>, &'a str)> {
    let mut functions: Vec<_> = functions.take(MAX_FUNCTIONS).collect();
    functions.sort_by_key(|(offsets, name)| (offsets.start, name.starts_with('_'), name.len()));
    functions.dedup_by_key(|(offsets, _)| offsets.start);
    functions
}

/// Joins those of `parts`, which are in order, that overlap.
fn disjoint(mut parts: Vec<Range<u64>>) -> Vec<Range<u64>> {
    parts.dedup_by(|next, kept| {
        let is_joined = next.start < kept.end;
        if is_joined {
            kept.end = kept.end.max(next.end);
        }
        is_joined
    });
    parts
}

fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}

fn check_is_code(image: &Image, wanted: &Range<u64>) -> Result<(), String> {
    let segments = image.layout.loads().filter(|it| it.p_flags & PF_X != 0);
    let code: Vec<Range<u64>> = segments
        .map(|it| it.p_offset..it.p_offset.saturating_add(it.p_filesz))
        .filter(|it| !it.is_empty())
        .collect();
    if code.iter().any(|segment| overlap(segment, wanted)) {
        return Ok(());
    }
    let as_address = image
        .layout
        .offset_of(ElfAddress(wanted.start))
        .map(|it| it.0)
        .filter(|it| code.iter().any(|code| code.contains(it)));
    let remedy = match as_address {
        Some(offset) => {
            format!("START is a file offset, and the address {:#x} is at {offset:#x}", wanted.start)
        }
        None => "give file offsets within that, or a SYMBOL".to_owned(),
    };
    Err(format!(
        "file offsets {} are outside its executable code, which is at {}: {remedy}",
        Offsets(std::slice::from_ref(wanted)),
        Offsets(&code)
    ))
}

/// A word that every symbol for the function `name` contains. It spares demangling nearly all others.
fn keyword(name: &str) -> &str {
    let is_word = |it: &&str| it.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let path = name.split(['<', '(']).next().unwrap_or_default();
    // Operators and the commonest names of `std` are abbreviated.
    let mut words = path.rsplit("::").filter(|_| !name.starts_with("std::")).filter(is_word);
    words.find(|word| !word.starts_with("operator")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_that_overlap_count_once() {
        assert_eq!(disjoint(vec![0..8, 2..4, 6..10, 10..12]), [0..10, 10..12]);
    }

    #[test]
    fn symbol_contains_the_keyword_of_its_own_name() {
        for (symbol, expected) in [
            ("_ZN4shop8checkoutEv.cold", "checkout"),
            ("_Z3maxIiET_S0_S0_", "max"),
            ("_ZN4shop4CartclEv", "Cart"),
            ("_ZN4shop4CartD2Ev", "shop"),
            ("_ZNSaIcEC1Ev", ""),
            ("_Znwm", ""),
            ("_RNvCs1234_7mycrate4work", "work"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
        ] {
            let name = demangle(symbol);
            assert!(symbol.contains(keyword(&name)) && keyword(&name).len() >= expected.len(), "{name}");
        }
    }
}
