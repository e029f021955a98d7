//! Reads a code object, if it is still the one that a sample saw.

use std::sync::Arc;

use profiler_common::Peek;
use profiler_common::runtime::python::{PythonLayout, PythonLink, PythonWalker};

use super::PythonBuild;
use super::lines::Lines;
use crate::model::{Definition, Function, Linkage};
use crate::runtime::code_cache::ScriptCode;
use crate::runtime::interpreter::fill;
use crate::runtime::{Memory, Record};

// Offsets in objects are those of the usual build. A free-threaded one adds `PythonLayout::longer_header`.
pub const OBJECT_TYPE: u64 = 8;
pub const TYPE_NAME: u64 = 24;
/// The bits that [`text_form`] gives, above three for the width.
pub const IS_COMPACT: u64 = 1 << 3;
pub const IS_ASCII: u64 = 1 << 4;
const MAX_CHARACTERS: u64 = 1024;
/// A function with a longer table gets no lines.
const MAX_TABLE_BYTES: u64 = 512 << 10;

/// What frames show of a code object.
pub struct CodeObject {
    pub name: Arc<str>,
    pub file: Option<Arc<str>>,
    first_line: u32,
    lines: Lines,
}

impl CodeObject {
    /// The code object of `link`. It adds the number of bytes that it has read to `cost`.
    pub fn read(
        memory: &Memory,
        interpreter: &PythonBuild,
        link: &PythonLink,
        cost: &mut usize,
    ) -> Option<Self> {
        let layout = &interpreter.layout;
        let mut copy = ObjectCopy { memory, layout, pieces: Vec::new(), cost };
        let object = Record(copy.take(link.code, u64::from(layout.code_lines) + 8)?.to_vec());
        let field = |offset: u8| object.word(offset.into());
        let longer = u64::from(layout.longer_header);
        if memory.label(memory.word(object.word(longer + OBJECT_TYPE)?, longer + TYPE_NAME)?)? != "code" {
            return None;
        }
        let name = copy.text(field(layout.code_name)?)?;
        let file = copy.text(field(layout.code_file)?);
        let first_line = object.integer(layout.code_first_line.into(), 4)? as u32;
        let table = copy.table(field(layout.code_lines)?);
        let lines =
            table.map(|table| Lines::decode(interpreter.minor, table, first_line)).unwrap_or_default();
        let mut walker: PythonWalker = bytemuck::Zeroable::zeroed();
        walker.layout = *layout;
        let is_same = walker.stamp(&copy, link.code) == link.stamp;
        is_same.then_some(Self { name, file, first_line, lines })
    }

    /// The line that the frame of `link` was at, or 0.
    pub fn line(&self, interpreter: &PythonBuild, link: &PythonLink) -> u32 {
        let instructions = (link.code as u32).wrapping_add(interpreter.layout.code_instructions.into());
        let offset = match interpreter.minor {
            ..=9 => link.position,
            10 => link.position.wrapping_mul(2),
            _ => link.position.wrapping_sub(instructions),
        };
        // A frame that has not begun is just before its first instruction.
        if offset.cast_signed() < 0 { self.first_line } else { self.lines.at(offset) }
    }
}

impl ScriptCode for CodeObject {
    fn function(&self, line: u32) -> Function {
        let definition = Definition::new("", Linkage::Script { line: self.first_line, column: 0 });
        Function {
            name: self.name.clone(),
            file: self.file.clone(),
            line,
            definition: Some(definition.into()),
        }
    }

    /// Whether it is the stand-in that, since 3.13, checks what an `__init__` returns. No traceback shows it.
    fn is_hidden(&self) -> bool {
        *self.name == *"__init__" && self.file.as_deref() == Some("__init__")
    }

    fn bytes(&self) -> usize {
        self.name.len() + self.file.as_deref().map_or(0, str::len) + self.lines.bytes()
    }
}

/// The start of the `str` at `address`.
pub fn read_text(memory: &Memory, layout: &PythonLayout, address: u64) -> Option<Arc<str>> {
    ObjectCopy { memory, layout, pieces: Vec::new(), cost: &mut 0 }.text(address)
}

/// The bits that give the form of the `str` that begins with `header`.
pub fn text_form(layout: &PythonLayout, header: &Record) -> Option<u64> {
    Some(header.integer(layout.text_state().into(), 2)? >> layout.text_width_bit)
}

/// The process runs on, so the stamp is checked on the very bytes that are decoded.
struct ObjectCopy<'a> {
    memory: &'a Memory,
    layout: &'a PythonLayout,
    pieces: Vec<(u64, Vec<u8>)>,
    cost: &'a mut usize,
}

impl ObjectCopy<'_> {
    fn take(&mut self, address: u64, length: u64) -> Option<&[u8]> {
        *self.cost += length as usize;
        self.pieces.push((address, self.memory.record(address, length)?.0));
        self.pieces.last().map(|(_, bytes)| bytes.as_slice())
    }

    /// The `length` bytes at `data` in the object at `address`, if it still begins with `header`.
    fn contents(&mut self, address: u64, header: &Record, data: u8, length: u64) -> Option<&[u8]> {
        // Its count of references changes all the time.
        let lasting = usize::from(self.layout.length())..header.0.len();
        let object = self.take(address, u64::from(data) + length)?;
        object.get(usize::from(data)..).filter(|_| object.get(lasting.clone()) == header.0.get(lasting))
    }

    fn table(&mut self, address: u64) -> Option<&[u8]> {
        let header = self.memory.record(address, self.layout.text_state().into())?;
        let length = header.word(self.layout.length().into()).filter(|&length| length <= MAX_TABLE_BYTES)?;
        self.contents(address, &header, self.layout.text_state(), length)
    }

    /// The start of the `str` at `address`. Its characters have one, two or four bytes each.
    fn text(&mut self, address: u64) -> Option<Arc<str>> {
        let layout = self.layout;
        let header = self.memory.record(address, u64::from(layout.text_state()) + 2)?;
        let state = text_form(layout, &header).filter(|state| state & IS_COMPACT != 0)?;
        let width = Some(state & 7).filter(|width| width.is_power_of_two())?;
        let length = header.word(self.layout.length().into())?.min(MAX_CHARACTERS);
        let data = if state & IS_ASCII == 0 { layout.unicode_data } else { layout.ascii_data };
        let characters =
            self.contents(address, &header, data, length * width)?.chunks(width as usize).map(|unit| {
                let number = unit.iter().rev().fold(0_u32, |number, &byte| number << 8 | u32::from(byte));
                char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
            });
        Some(characters.collect::<String>().into())
    }
}

impl Peek for ObjectCopy<'_> {
    fn peek(&self, address: u64, bytes: u8, words: &mut [u64; 32]) -> bool {
        let mut rests = self
            .pieces
            .iter()
            .filter_map(|(start, piece)| piece.get(address.wrapping_sub(*start) as usize..));
        // The end of a very long text was not copied.
        rests.any(|rest| fill(words, bytes, rest)) || self.memory.peek(address, bytes, words)
    }
}
