//! Reads split DWARF. The binary has only a skeleton of each unit, with its lines. The functions are in a `.dwo` file
//! for each unit, or in one `.dwp` file for all.
//!
//! The worker opens no file, so it asks the daemon for each when an address needs it.

use std::collections::HashMap;
use std::path::PathBuf;

use gimli::{AttributeValue, DwarfPackage, DwoId, LittleEndian, SectionId};

use super::entries::{Bytes, Dwarf, Entry, Unit};
use super::protocol::{DwarfFunction, Lookup, MAX_DEPTH, MAX_NAME_BYTES, MAX_PATH_BYTES, WantedUnit, cut};
use super::units::Functions;
use crate::elf::Image;

/// A file's number and a line, or zeros.
type Line = (u64, u32);

/// The sections of one file. A binary may have more such files than the worker may have descriptors.
struct Sections(HashMap<&'static str, Box<[u8]>>);

/// The split units of one binary.
#[derive(Default)]
pub struct SplitUnits {
    package: Option<Sections>,
    /// The `.dwo` file that the daemon has just sent.
    offered: Option<Sections>,
    /// None for a unit that no file has.
    units: HashMap<DwoId, Option<SplitUnit>>,
}

struct SplitUnit {
    /// None if it is in the package.
    file: Option<Sections>,
    functions: Functions,
    /// By address, each up to the next.
    lines: Vec<(u64, Line)>,
}

impl Sections {
    fn get(&self, id: SectionId) -> gimli::Result<Bytes<'_>> {
        Ok(Bytes::new(id.dwo_name().and_then(|name| self.0.get(name)).map_or(&[], |it| it), LittleEndian))
    }

    fn is_package(&self) -> bool {
        self.0.contains_key(".debug_cu_index")
    }

    /// The rest of `skeleton`, which is a unit of `parent`, if that is here.
    fn unit<'a>(&'a self, parent: &Dwarf<'a>, skeleton: &Unit<'a>) -> Option<(Dwarf<'a>, Unit<'a>)> {
        let dwarf = if self.is_package() {
            let package = DwarfPackage::load(|id| self.get(id), Bytes::new(&[], LittleEndian)).ok()?;
            package.find_cu(skeleton.dwo_id?, parent).ok()??
        } else {
            let mut dwarf = Dwarf::load(|id| self.get(id)).ok()?;
            dwarf.make_dwo(parent);
            dwarf
        };
        let mut headers = dwarf.units();
        let mut units =
            std::iter::from_fn(|| headers.next().ok()?).filter_map(|header| dwarf.unit(header).ok());
        let mut unit = units.find(|unit| unit.dwo_id == skeleton.dwo_id)?;
        unit.copy_relocated_attributes(skeleton);
        Some((dwarf, unit))
    }
}

impl SplitUnits {
    /// Takes the copy of a file that may have the unit which was wanted last.
    pub fn offer(&mut self, copy: &Image) {
        let present = super::copy::SPLIT_SECTIONS
            .into_iter()
            .filter_map(|name| Some((name, copy.section(name)?.into())));
        let sections = Sections(present.collect());
        let place = if sections.is_package() { &mut self.package } else { &mut self.offered };
        *place = Some(sections);
    }

    /// The functions at an address in `skeleton`, outermost first. If its unit has yet to be sent, and may be, it asks for that.
    pub fn describe(
        &mut self,
        parent: &Dwarf<'_>,
        skeleton: &Unit<'_>,
        lookup: &Lookup,
        may_ask: bool,
    ) -> Result<Vec<DwarfFunction>, WantedUnit> {
        let Some(id) = skeleton.dwo_id else { return Ok(Vec::new()) };
        if !self.units.contains_key(&id) {
            let read = |file: &Sections| {
                file.unit(parent, skeleton).map(|(dwarf, unit)| Functions::new(&dwarf, &unit))
            };
            let offered = self.offered.take().and_then(|file| Some((read(&file)?, Some(file))));
            let found = offered.or_else(|| Some((read(self.package.as_ref()?)?, None)));
            if found.is_none() && may_ask {
                let name =
                    skeleton.dwo_name().ok().flatten().and_then(|it| parent.attr_string(skeleton, it).ok());
                let [name, folder] =
                    [name, skeleton.comp_dir].map(|it| it.map(|it| it.slice()).unwrap_or_default());
                let [name, folder] = [name, folder].map(|it| it[..it.len().min(MAX_PATH_BYTES)].to_vec());
                return Err(WantedUnit { name, folder, has_package: self.package.is_some() });
            }
            self.units.insert(
                id,
                found.map(|(functions, file)| SplitUnit { file, functions, lines: lines(skeleton) }),
            );
        }
        let unit = self.units.get_mut(&id).and_then(Option::as_mut);
        Ok(unit
            .and_then(|it| it.describe(self.package.as_ref(), parent, skeleton, lookup))
            .unwrap_or_default())
    }
}

impl SplitUnit {
    fn describe(
        &mut self,
        package: Option<&Sections>,
        parent: &Dwarf<'_>,
        skeleton: &Unit<'_>,
        &Lookup { address, function_start }: &Lookup,
    ) -> Option<Vec<DwarfFunction>> {
        let Self { file, functions, lines } = self;
        let (dwarf, unit) = &file.as_ref().or(package)?.unit(parent, skeleton)?;
        // Each function is at the line of the next one's call.
        let places = |functions: &Functions, address: u64| {
            let entries = functions.at(address);
            let own = lines[..lines.partition_point(|row| row.0 <= address)].last().map(|row| row.1);
            let calls = entries.iter().skip(1).map(|&call| call_line(unit, call)).chain([own]);
            entries.iter().copied().zip(calls.map(Option::unwrap_or_default)).collect::<Vec<_>>()
        };
        let file_of = |(file, line): Line| (line != 0).then(|| path(parent, skeleton, file))?;
        let first_file = function_start.and_then(|start| file_of(places(functions, start).first()?.1));
        let here = places(functions, address);
        let start = functions.start(here.first()?.0);
        let describe = |(offset, line): (_, Line)| {
            let name = cut(&functions.name(Entry { dwarf, unit, offset }), MAX_NAME_BYTES);
            DwarfFunction { name, file: file_of(line), line: line.1, ..DwarfFunction::default() }
        };
        let mut described: Vec<_> = here.into_iter().take(MAX_DEPTH).map(describe).collect();
        (described[0].start, described[0].first_file) = (start, first_file);
        Some(described)
    }
}

fn call_line(unit: &Unit<'_>, call: gimli::UnitOffset) -> Option<Line> {
    let entry = unit.entry(call).ok()?;
    let AttributeValue::FileIndex(file) = entry.attr_value(gimli::DW_AT_call_file)? else { return None };
    Some((file, entry.attr_value(gimli::DW_AT_call_line)?.udata_value()? as u32))
}

fn lines(skeleton: &Unit<'_>) -> Vec<(u64, Line)> {
    let Some(mut rows) = skeleton.line_program.clone().map(gimli::IncompleteLineProgram::rows) else {
        return Vec::new();
    };
    let (mut lines, mut first) = (Vec::new(), None);
    while let Ok(Some((_, row))) = rows.next_row() {
        let line =
            row.line().filter(|_| !row.end_sequence()).map(|line| (row.file_index(), line.get() as u32));
        // The linker leaves the lines of discarded functions behind, from address 0.
        if *first.get_or_insert(row.address()) != 0 {
            lines.push((row.address(), !row.end_sequence(), line.unwrap_or_default()));
        }
        first = first.filter(|_| !row.end_sequence());
    }
    // One sequence may end where another begins.
    lines.sort_by_key(|&(address, goes_on, _)| (address, goes_on));
    lines.into_iter().map(|(address, _, line)| (address, line)).collect()
}

fn path(parent: &Dwarf<'_>, skeleton: &Unit<'_>, number: u64) -> Option<String> {
    let header = skeleton.line_program.as_ref()?.header();
    let file = header.file(number)?;
    let folder = file.directory(header).filter(|_| file.directory_index() != 0);
    let parts = [folder, Some(file.path_name())]
        .into_iter()
        .flatten()
        .filter_map(|it| parent.attr_string(skeleton, it).ok());
    let path: PathBuf =
        skeleton.comp_dir.into_iter().chain(parts).map(|it| it.to_string_lossy().into_owned()).collect();
    Some(cut(&path.to_string_lossy(), MAX_PATH_BYTES))
}
