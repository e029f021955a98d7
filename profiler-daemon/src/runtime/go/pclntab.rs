//! Reads Go's `pclntab`: its functions, and for each the tables from an instruction to a value.

use std::cell::Cell;

use super::arch::PC_QUANTUM;
use crate::address::ElfAddress;
use crate::elf::Image;

/// The most entries of value tables that one [`Pclntab`] decodes.
const FUEL: u32 = 1 << 20;
/// Longer names are cut.
const MAX_TEXT_BYTES: usize = 2048;
const MAX_INLINE_DEPTH: usize = 128;
/// The runtime is linked first, or after the few packages that it needs.
const RUNTIME_FUNCTIONS: usize = 1 << 14;
/// How many inline trees must make sense before all are trusted.
const TRIAL_TREES: usize = 32;

// Offsets in the runtime's `_func`.
const NAME: usize = 4;
const FRAME_SIZES: usize = 16;
const FILES: usize = 20;
const LINES: usize = 24;
const TABLE_COUNT: usize = 28;
const UNIT: usize = 32;
/// From Go 1.20, as is the word after the place of an inlined call.
const FIRST_LINE: usize = 36;
// Which of the tables and data that follow it describe inlining.
const INLINE_INDEXES: usize = 2;
const INLINE_TREE: usize = 3;

/// The release that introduced a form of the tables.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum PclntabFormat {
    Go118,
    Go120,
}

impl PclntabFormat {
    /// The format of tables for this architecture that begin with `word`.
    pub fn of(word: u64) -> Option<Self> {
        match word ^ PC_QUANTUM << 48 {
            0x0800_0000_ffff_fff0 => Some(Self::Go118),
            0x0800_0000_ffff_fff1 => Some(Self::Go120),
            _ => None,
        }
    }

    fn function_bytes(self) -> usize {
        if self == Self::Go118 { 40 } else { 44 }
    }

    /// The size of an `inlinedCall`, and the offset of its name. The place of the call follows that.
    fn inlined_call(self) -> (usize, usize) {
        if self == Self::Go118 { (20, 12) } else { (16, 4) }
    }
}

/// The addresses that the tables' offsets count from.
#[derive(Clone, Copy, Debug)]
pub struct TableAddresses {
    pub header: u64,
    pub text: u64,
    /// None if no address was found at which the inline trees make sense.
    pub function_data: Option<u64>,
}

/// A view of one file's `pclntab`, for one look-up.
pub struct Pclntab<'a> {
    pub format: PclntabFormat,
    /// How many functions there are.
    pub count: usize,
    text: u64,
    names: &'a [u8],
    units: &'a [u8],
    files: &'a [u8],
    values: &'a [u8],
    functions: &'a [u8],
    function_data: &'a [u8],
    fuel: Cell<u32>,
}

/// One physical function.
#[derive(Clone, Copy)]
pub struct FuncInfo<'a> {
    pub entry: u64,
    pub name: &'a [u8],
    /// Whether nothing calls it.
    pub is_top: bool,
    /// Whether it changes the stack pointer in ways that its frame sizes do not tell.
    pub writes_sp: bool,
    record: &'a [u8],
}

/// A function of the source, and a place in it.
pub struct SourceLine<'a> {
    pub name: &'a [u8],
    pub file: Option<&'a [u8]>,
    pub number: u32,
    /// The line at which the function is declared, or 0.
    pub first: u32,
}

fn number(bytes: &[u8], offset: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?) as usize)
}

/// The string that begins at `offset`. The middle of another is none.
fn text(table: &[u8], offset: usize) -> Option<&[u8]> {
    let (before, rest) = table.split_at_checked(offset)?;
    let text = rest[..rest.len().min(MAX_TEXT_BYTES)].split(|&byte| byte == 0).next()?;
    (!text.is_empty() && before.last().is_none_or(|&byte| byte == 0)).then_some(text)
}

fn varint(bytes: &mut &[u8]) -> Option<u32> {
    let mut value = 0;
    for shift in (0..32).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

impl<'a> Pclntab<'a> {
    pub fn new(image: &'a Image, addresses: TableAddresses) -> Option<Self> {
        let from = |address| image.bytes_from(ElfAddress(address));
        let all = from(addresses.header)?;
        let word = |index: usize| Some(u64::from_le_bytes(*all.get(index * 8..)?.first_chunk()?));
        let part = |index: usize| all.get(word(index)? as usize..word(index + 1)? as usize);
        let functions = all.get(word(8)? as usize..)?;
        Some(Self {
            format: PclntabFormat::of(word(0)?)?,
            count: Some(word(1)? as usize).filter(|&count| count < functions.len() / 8)?,
            text: addresses.text,
            names: part(4)?,
            units: part(5)?,
            files: part(6)?,
            values: part(7)?,
            functions,
            function_data: addresses.function_data.and_then(from).unwrap_or_default(),
            fuel: Cell::new(FUEL),
        })
    }

    /// The first address of the function at `index`. One past the last gives the end of all.
    pub fn entry(&self, index: usize) -> Option<u64> {
        self.text.checked_add(number(self.functions, index * 8)? as u64)
    }

    /// The function at `index`.
    pub fn function(&self, index: usize) -> Option<FuncInfo<'a>> {
        let record = self.functions.get(number(self.functions, index * 8 + 4)?..)?;
        let flags = *record.get(self.format.function_bytes() - 3)?;
        // A function's record repeats where it begins.
        (number(record, 0)? == number(self.functions, index * 8)?).then_some(FuncInfo {
            entry: self.entry(index)?,
            name: text(self.names, number(record, NAME)?)?,
            is_top: flags & 1 != 0,
            writes_sp: flags & 2 != 0,
            record,
        })
    }

    /// The first functions, among which are the runtime's.
    pub fn first_functions(&self) -> impl Iterator<Item = FuncInfo<'a>> {
        (0..self.count.min(RUNTIME_FUNCTIONS)).filter_map(|index| self.function(index))
    }

    /// The function that `address` is in, or in the padding after.
    pub fn function_at(&self, address: u64) -> Option<FuncInfo<'a>> {
        let offset = address.checked_sub(self.text)?;
        let entries = self.functions.as_chunks::<8>().0.get(..=self.count)?;
        let after = entries.partition_point(|entry| u64::from_le_bytes(*entry) & 0xffff_ffff <= offset);
        self.function(after.checked_sub(1).filter(|&index| index < self.count)?)
    }

    /// The value at `address` of the table that the record of `function` names at `field`.
    ///
    /// A table is a list of pairs: a change of the value in zigzag form, and for how many times [`PC_QUANTUM`] that holds.
    fn value(&self, function: &FuncInfo<'_>, field: usize, address: u64) -> Option<i32> {
        let mut rest = self.values.get(number(function.record, field).filter(|&offset| offset != 0)?..)?;
        let (mut value, mut end) = (-1_i32, function.entry);
        while end <= address {
            self.fuel.set(self.fuel.get().checked_sub(1)?);
            let change = varint(&mut rest).filter(|&change| change != 0 || end == function.entry)?;
            value = value.wrapping_add((change >> 1).cast_signed() ^ -(change & 1).cast_signed());
            end = end.checked_add(u64::from(varint(&mut rest)?) * PC_QUANTUM)?;
        }
        Some(value)
    }

    /// How far the stack pointer is below where it was at the entry, before the instruction at `address`.
    pub fn frame_size(&self, function: &FuncInfo<'_>, address: u64) -> Option<i32> {
        self.value(function, FRAME_SIZES, address)
    }

    fn line(&self, function: &FuncInfo<'_>, (name, first): (&'a [u8], u32), address: u64) -> SourceLine<'a> {
        let file = || {
            let index = usize::try_from(self.value(function, FILES, address)?).ok()?;
            text(self.files, number(self.units, (number(function.record, UNIT)? + index) * 4)?)
        };
        let line = self.value(function, LINES, address).and_then(|line| line.try_into().ok());
        SourceLine { name, file: file(), number: line.unwrap_or(0), first }
    }

    /// The line at `offset` in `record`, if the format has first lines.
    fn first_line(&self, record: &[u8], offset: usize) -> u32 {
        number(record, offset).filter(|_| self.format != PclntabFormat::Go118).unwrap_or(0) as u32
    }

    /// The offset of the function's inline tree in the function data, if it has one.
    fn inline_tree(&self, function: &FuncInfo<'_>) -> Option<usize> {
        let (record, fixed) = (function.record, self.format.function_bytes());
        let (tables, data) = (number(record, TABLE_COUNT)?, usize::from(*record.get(fixed - 1)?));
        number(record, fixed + (tables + INLINE_TREE) * 4)
            .filter(|&offset| tables > INLINE_INDEXES && data > INLINE_TREE && offset != u32::MAX as usize)
    }

    /// The entry of the inline tree for `address`, or -1 for the function's own code.
    fn inline_index(&self, function: &FuncInfo<'_>, address: u64) -> Option<i32> {
        self.value(function, self.format.function_bytes() + INLINE_INDEXES * 4, address)
    }

    /// The name and the first line of the function at `index` in `tree`, and an address that has the place of its call.
    fn inlined_call(
        &self,
        function: &FuncInfo<'_>,
        tree: usize,
        index: usize,
    ) -> Option<((&'a [u8], u32), u64)> {
        let (call_bytes, name) = self.format.inlined_call();
        let call = self.function_data.get(tree + index * call_bytes..)?;
        let first_line = self.first_line(call, name + 8);
        let (name, offset) = (number(call, name)?, number(call, name + 4)?);
        // Zeros must not pass for a call of the function that has the first name.
        if (name, offset) == (0, 0) {
            return None;
        }
        Some(((text(self.names, name)?, first_line), function.entry.checked_add(offset as u64)?))
    }

    /// Whether each of the first inline trees begins as it must: with a named function, called from the
    /// physical function's own code.
    pub fn has_sound_inline_trees(&self) -> bool {
        let trees = self.first_functions().filter_map(|it| Some((it, self.inline_tree(&it)?)));
        trees.take(TRIAL_TREES).all(|(function, tree)| {
            let call = self.inlined_call(&function, tree, 0);
            call.is_some_and(|(_, address)| self.inline_index(&function, address) == Some(-1))
        })
    }

    /// The functions at `address`, outermost first and never empty. None if they cannot be told.
    pub fn lines(&self, function: &FuncInfo<'a>, mut address: u64) -> Option<Vec<SourceLine<'a>>> {
        let (tree, mut lines, mut callee) = (self.inline_tree(function), Vec::new(), usize::MAX);
        while let Some(tree) = tree
            && let Ok(index) = usize::try_from(self.inline_index(function, address)?)
        {
            // A caller comes before what was inlined into it.
            if index >= callee || lines.len() >= MAX_INLINE_DEPTH {
                return None;
            }
            let (name, call) = self.inlined_call(function, tree, index)?;
            lines.push(self.line(function, name, address));
            (address, callee) = (call, index);
        }
        lines.push(self.line(
            function,
            (function.name, self.first_line(function.record, FIRST_LINE)),
            address,
        ));
        lines.reverse();
        Some(lines)
    }
}
