//! Names inlined functions whose descriptions `dwz` moved to a supplementary file.
//!
//! blazesym reads strings from such a file, but follows no reference to an entry in it.

use std::collections::HashMap;
use std::ops::Range;

use gimli::{AttributeValue, DebugInfoOffset, EndianSlice, LittleEndian, SectionId, UnitOffset};

use crate::elf::Image;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Dwarf<'a> = gimli::Dwarf<Bytes<'a>>;
type Unit<'a> = gimli::Unit<Bytes<'a>>;

/// A name is at most three references away, unless the file is corrupt.
const MAX_REFERENCES: u32 = 8;

/// What has been read of one file and its supplement, which must be the same in every call, and not compressed.
pub struct InlinedNames {
    units: Vec<(Range<u64>, DebugInfoOffset)>,
    /// The inlined calls of each unit that has been asked about, callers first.
    calls: HashMap<DebugInfoOffset, Vec<(Range<u64>, UnitOffset)>>,
}

impl InlinedNames {
    pub fn new(image: &Image) -> Self {
        let mut units = Vec::new();
        if let Some(dwarf) = load(image) {
            let mut headers = dwarf.units();
            while let Ok(Some(header)) = headers.next() {
                if let (Some(offset), Ok(unit)) = (header.debug_info_offset(), dwarf.unit(header)) {
                    units.extend(ranges(dwarf.unit_ranges(&unit)).map(|range| (range, offset)));
                }
            }
        }
        Self { units, calls: HashMap::new() }
    }

    /// The functions that are inlined at `address`, outermost first.
    pub fn at(&mut self, image: &Image, supplement: &Image, address: u64) -> Option<Vec<String>> {
        let mut dwarf = load(image)?;
        dwarf.set_sup(load(supplement)?);
        let &(_, offset) = self.units.iter().find(|(range, _)| range.contains(&address))?;
        let unit = dwarf.unit(dwarf.debug_info.header_from_offset(offset).ok()?).ok()?;
        let calls = self.calls.entry(offset).or_insert_with(|| inlined_calls(&dwarf, &unit));
        let here = calls.iter().filter(|(range, _)| range.contains(&address));
        Some(here.map(|&(_, entry)| name(&dwarf, &unit, entry, MAX_REFERENCES).unwrap_or_default()).collect())
    }
}

fn load(image: &Image) -> Option<Dwarf<'_>> {
    let bytes = |id: SectionId| image.section(id.name());
    Dwarf::load(|id| gimli::Result::Ok(Bytes::new(bytes(id).unwrap_or_default(), LittleEndian))).ok()
}

/// The linker leaves the ranges of discarded functions behind, at address 0.
fn ranges(list: gimli::Result<gimli::RangeIter<Bytes<'_>>>) -> impl Iterator<Item = Range<u64>> {
    let mut list = list.ok();
    let all = std::iter::from_fn(move || list.as_mut()?.next().ok()?);
    all.filter(|range| range.begin != 0).map(|range| range.begin..range.end)
}

fn inlined_calls<'a>(dwarf: &Dwarf<'a>, unit: &Unit<'a>) -> Vec<(Range<u64>, UnitOffset)> {
    let (mut calls, mut entries) = (Vec::new(), unit.entries());
    while let Ok(Some(entry)) = entries.next_dfs() {
        if entry.tag() == gimli::DW_TAG_inlined_subroutine {
            calls.extend(ranges(dwarf.die_ranges(unit, entry)).map(|range| (range, entry.offset())));
        }
    }
    calls
}

fn name<'a>(dwarf: &Dwarf<'a>, unit: &Unit<'a>, offset: UnitOffset, references: u32) -> Option<String> {
    let entry = unit.entry(offset).ok()?;
    let first = |attributes: &[gimli::DwAt]| attributes.iter().find_map(|&it| entry.attr_value(it));
    if let Some(text) = first(&[gimli::DW_AT_linkage_name, gimli::DW_AT_MIPS_linkage_name, gimli::DW_AT_name])
    {
        return Some(dwarf.attr_string(unit, text).ok()?.to_string_lossy().into_owned());
    }
    let references = references.checked_sub(1)?;
    let (dwarf, offset) = match first(&[gimli::DW_AT_abstract_origin, gimli::DW_AT_specification])? {
        AttributeValue::UnitRef(offset) => return name(dwarf, unit, offset, references),
        AttributeValue::DebugInfoRef(offset) => (dwarf, offset),
        AttributeValue::DebugInfoRefSup(offset) => (dwarf.sup()?, offset),
        _ => return None,
    };
    let mut headers = dwarf.units();
    let (offset, header) = std::iter::from_fn(|| headers.next().ok()?)
        .find_map(|header| Some((offset.to_unit_offset(&header)?, header)))?;
    name(dwarf, &dwarf.unit(header).ok()?, offset, references)
}
