//! Finds the unit at an address, and the entries of the functions there.
//!
//! blazesym follows no reference to an entry in a supplement, and does not tell which entries it has read.

use std::collections::HashMap;
use std::ops::Range;

use gimli::{DebugInfoOffset, LittleEndian, SectionId, UnitOffset};

use super::entries::{Bytes, Dwarf, Entry, Unit};
use crate::elf::Image;

/// What has been read of one file, which must be the same in every call.
pub struct Units {
    ranges: Vec<(Range<u64>, DebugInfoOffset)>,
    /// Those of each unit that has been asked about.
    functions: HashMap<DebugInfoOffset, Functions>,
}

/// The functions and inlined calls of one unit.
pub struct Functions {
    /// Callers first. Each has one for each part of its code, and says whether it is inlined.
    ranges: Vec<(Range<u64>, UnitOffset, bool)>,
    names: HashMap<UnitOffset, String>,
}

impl Units {
    pub fn new(dwarf: &Dwarf<'_>) -> Self {
        let (mut all, mut headers) = (Vec::new(), dwarf.units());
        while let Ok(Some(header)) = headers.next() {
            if let (Some(offset), Ok(unit)) = (header.debug_info_offset(), dwarf.unit(header)) {
                all.extend(ranges(dwarf.unit_ranges(&unit)).map(|range| (range, offset)));
            }
        }
        Self { ranges: all, functions: HashMap::new() }
    }

    /// The unit that has `address`.
    pub fn at<'a>(&self, dwarf: &Dwarf<'a>, address: u64) -> Option<Unit<'a>> {
        let &(_, offset) = self.ranges.iter().find(|(range, _)| range.contains(&address))?;
        dwarf.unit(dwarf.debug_info.header_from_offset(offset).ok()?).ok()
    }

    /// The names of the function at `address` and of those that are inlined there, outermost first.
    pub fn names(&mut self, dwarf: &Dwarf<'_>, address: u64) -> Option<Vec<String>> {
        let unit = self.at(dwarf, address)?;
        let functions = self
            .functions
            .entry(unit.header.debug_info_offset()?)
            .or_insert_with(|| Functions::new(dwarf, &unit));
        let entries = functions.at(address).into_iter().map(|offset| Entry { dwarf, unit: &unit, offset });
        Some(entries.map(|entry| functions.name(entry)).collect())
    }
}

impl Functions {
    pub fn new<'a>(dwarf: &Dwarf<'a>, unit: &Unit<'a>) -> Self {
        let (mut all, mut entries) = (Vec::new(), unit.entries());
        while let Ok(Some(entry)) = entries.next_dfs() {
            let is_inlined = entry.tag() == gimli::DW_TAG_inlined_subroutine;
            if is_inlined || entry.tag() == gimli::DW_TAG_subprogram {
                all.extend(
                    ranges(dwarf.die_ranges(unit, entry)).map(|range| (range, entry.offset(), is_inlined)),
                );
            }
        }
        Self { ranges: all, names: HashMap::new() }
    }

    /// The function at `address` and the calls that are inlined there, outermost first.
    pub fn at(&self, address: u64) -> Vec<UnitOffset> {
        let here: Vec<_> = self.ranges.iter().filter(|(range, ..)| range.contains(&address)).collect();
        let function = here.iter().rposition(|(.., is_inlined)| !is_inlined).unwrap_or(here.len());
        here[function..].iter().map(|(_, offset, _)| *offset).collect()
    }

    /// Where the code of `function` begins, if it is in one part.
    pub fn start(&self, function: UnitOffset) -> Option<u64> {
        let mut parts = self.ranges.iter().filter(|(_, offset, _)| *offset == function);
        parts.next().filter(|_| parts.next().is_none()).map(|(range, ..)| range.start)
    }

    /// The name of one of its entries, or nothing.
    pub fn name(&mut self, entry: Entry<'_, '_>) -> String {
        self.names.entry(entry.offset).or_insert_with(|| entry.name().unwrap_or_default()).clone()
    }
}

/// The DWARF in a copy and in that of its `supplement`.
pub fn load<'a>(image: &'a Image, supplement: Option<&'a Image>) -> Option<Dwarf<'a>> {
    let section = |id: SectionId| Bytes::new(image.section(id.name()).unwrap_or_default(), LittleEndian);
    let mut dwarf = Dwarf::load(|id| gimli::Result::Ok(section(id))).ok()?;
    if let Some(supplement) = supplement {
        dwarf.set_sup(load(supplement, None)?);
    }
    Some(dwarf)
}

/// The linker leaves the ranges of discarded functions behind, at address 0.
fn ranges(list: gimli::Result<gimli::RangeIter<Bytes<'_>>>) -> impl Iterator<Item = Range<u64>> {
    let mut list = list.ok();
    let all = std::iter::from_fn(move || list.as_mut()?.next().ok()?);
    all.filter(|range| range.begin != 0).map(|range| range.begin..range.end)
}
