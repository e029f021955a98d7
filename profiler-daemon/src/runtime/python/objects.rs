//! Reads dictionaries, attributes, integers and strings. The process changes them meanwhile, so any read may fail.

use std::cell::Cell;
use std::sync::Arc;

use super::PythonBuild;
use super::code::{IS_ASCII, IS_COMPACT, OBJECT_TYPE, TYPE_NAME, read_text, text_form};
use crate::runtime::{Memory, Record};

// Offsets that all releases share. `tests/workloads/python/objects.c` holds these, and the others below, to the headers.
const TYPE_BASIC_SIZE: u64 = 32;
const TYPE_FLAGS: u64 = 168;
const TYPE_DICT_OFFSET: u64 = 288;
const DICT_KEYS: u64 = 32;
const DICT_VALUES: u64 = 40;
const MODULE_DICT: u64 = 16;
const INTEGER_SIZE: u64 = 16;
const INTEGER_DIGITS: u64 = 24;

// A type's flags.
const HAS_INLINE_VALUES: u64 = 1 << 2;
const HAS_MANAGED_DICT: u64 = 1 << 4;
const IS_INTEGER: u64 = 1 << 24;
const IS_TEXT: u64 = 1 << 28;
const IS_DICT: u64 = 1 << 29;

/// A larger dictionary is not read.
const MAX_ENTRIES: u64 = 1 << 14;
/// Of an object's attributes, or a module's, only the first so many are searched.
const MAX_ATTRIBUTES: usize = 512;

/// One entry of a dictionary.
#[derive(Clone, Copy)]
pub struct Entry {
    /// 0 in a dictionary that has only strings as keys, from 3.11.
    pub hash: u64,
    pub key: u64,
    /// 0 if it has been deleted.
    pub value: u64,
}

/// Where a dictionary's entries are. It differs after nearly every insertion.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
pub struct Table {
    entries: u64,
    count: u64,
    has_hashes: bool,
    /// Objects of one class share their keys, and each has only an array of values.
    split_values: Option<u64>,
}

/// The objects of one process.
pub struct Objects<'a> {
    memory: Memory,
    build: &'a PythonBuild,
    /// What has been read so far, as [`Memory`] counts it.
    pub cost: Cell<u32>,
}

impl<'a> Objects<'a> {
    pub fn new(memory: Memory, build: &'a PythonBuild) -> Self {
        Self { memory, build, cost: Cell::new(0) }
    }

    /// Where this build has what the usual one has at `offset` in an object.
    fn at(&self, offset: u64) -> u64 {
        offset + u64::from(self.build.layout.longer_header)
    }

    fn record(&self, address: u64, length: u64) -> Option<Record> {
        self.cost.set(self.cost.get().saturating_add(1 + (length / 4096) as u32));
        (address != 0).then(|| self.memory.record(address, length))?
    }

    /// The word at `base + offset`.
    pub fn word(&self, base: u64, offset: u64) -> Option<u64> {
        self.record(base.checked_add(offset).filter(|_| base != 0)?, 8)?.word(0)
    }

    /// The first `length` bytes of `object`, if its type has `flag`.
    fn typed(&self, object: u64, length: u64, flag: u64) -> Option<Record> {
        let record = self.record(object, length)?;
        (self.word(record.word(self.at(OBJECT_TYPE))?, self.at(TYPE_FLAGS))? & flag != 0).then_some(record)
    }

    /// The name of the class of `object`.
    pub fn type_name(&self, object: u64) -> Option<Vec<u8>> {
        let name = self
            .memory
            .some_bytes(self.word(self.word(object, self.at(OBJECT_TYPE))?, self.at(TYPE_NAME))?, 64);
        Some(name.split(|&byte| byte == 0).next()?.to_vec())
    }

    /// The value of a positive `int` below 2³⁰, which has one digit.
    pub fn small_integer(&self, object: u64) -> Option<u32> {
        let record = self.typed(object, self.at(INTEGER_DIGITS) + 4, IS_INTEGER)?;
        let size = record.word(self.at(INTEGER_SIZE))?;
        // From 3.12 the number of digits is above two bits for the sign, and one for immortality.
        let has_one_digit = if self.build.minor < 12 { size == 1 } else { size & !4 == 1 << 3 };
        has_one_digit.then(|| record.integer(self.at(INTEGER_DIGITS), 4).map(|digit| digit as u32))?
    }

    /// The start of a `str`.
    pub fn text(&self, object: u64) -> Option<Arc<str>> {
        self.typed(object, self.build.layout.text_state().into(), IS_TEXT)?;
        read_text(&self.memory, &self.build.layout, object)
    }

    /// Whether `object` is laid out as the `str` of the ASCII `text`.
    fn is_text(&self, object: u64, text: &str) -> bool {
        let (data, form) = (usize::from(self.build.layout.ascii_data), IS_COMPACT | IS_ASCII);
        self.record(object, (data + text.len()) as u64).is_some_and(|it| {
            it.word(self.build.layout.length().into()) == Some(text.len() as u64)
                && text_form(&self.build.layout, &it).is_some_and(|state| state & form == form)
                && it.0[data..] == *text.as_bytes()
        })
    }

    /// The table of a `dict`.
    pub fn dict(&self, object: u64) -> Option<Table> {
        let dict = self.typed(object, self.at(DICT_VALUES) + 8, IS_DICT)?;
        self.table(dict.word(self.at(DICT_KEYS))?, dict.word(self.at(DICT_VALUES))?)
    }

    /// The table of a `PyDictKeysObject`, and of its separate `values` unless that is 0.
    fn table(&self, keys: u64, values: u64) -> Option<Table> {
        let header = self.record(keys, 40)?;
        // An array of indices lies between the header and the entries.
        let (entries, count, has_hashes) = if self.build.minor < 11 {
            let slots =
                header.word(8).filter(|&slots| slots.is_power_of_two() && slots <= 8 * MAX_ENTRIES)?;
            let index_bytes = [0xff, 0xffff].into_iter().filter(|&most| slots > most).fold(1, |it, _| 2 * it);
            (40 + slots * index_bytes, header.word(32)?, true)
        } else {
            let log2_index_bytes = header.integer(9, 1).filter(|&log2| log2 < 24)?;
            (32 + (1 << log2_index_bytes), header.word(24)?, header.integer(10, 1)? == 0)
        };
        let mut table = Table {
            entries: keys.checked_add(entries)?,
            count,
            has_hashes,
            split_values: Some(values).filter(|&it| it != 0),
        };
        if values != 0 && self.build.minor >= 13 {
            // They follow a header, whose first byte is their capacity.
            table.count = count.min(self.word(values, 0)? & 0xff);
            table.split_values = values.checked_add(8);
        }
        (count <= MAX_ENTRIES).then_some(table)
    }

    /// The table of a module's variables.
    pub fn module(&self, object: u64) -> Option<Table> {
        self.dict(self.word(object, self.at(MODULE_DICT))?)
    }

    /// The table of the attributes of `object`, which is of a class that is written in Python.
    pub fn attributes(&self, object: u64) -> Option<Table> {
        let (class, minor) = (self.word(object, self.at(OBJECT_TYPE))?, self.build.minor);
        let fields = self.record(class, self.at(TYPE_DICT_OFFSET) + 8)?;
        let flags = fields.word(self.at(TYPE_FLAGS))?;
        if minor < 11 || flags & HAS_MANAGED_DICT == 0 {
            let offset = fields.word(self.at(TYPE_DICT_OFFSET)).filter(|offset| offset.cast_signed() > 0)?;
            return self.dict(self.word(object, offset)?);
        }
        // Until something needs its `__dict__`, it has only values, for the keys that its class holds.
        let before = self.record(object.checked_sub(32 - self.at(0))?, 16)?;
        let values = match (minor, before.word(8)?) {
            (11, 0) => before.word(0)?,
            (12, tagged) if tagged & 1 == 1 => tagged.checked_add(1)?,
            (13.., 0) if flags & HAS_INLINE_VALUES != 0 => {
                let values = object.checked_add(fields.word(self.at(TYPE_BASIC_SIZE))?)?;
                let is_valid = self.record(values, 4)?.integer(3, 1)? != 0;
                is_valid.then_some(values)?
            }
            (_, dict) => return self.dict(dict),
        };
        let cached_keys = self.at(if minor == 11 { 872 } else { 880 });
        self.table(self.word(class, cached_keys)?, Some(values).filter(|&it| it != 0)?)
    }

    /// The entries of `table`, in their order.
    pub fn entries(&self, table: Table) -> Option<Vec<Entry>> {
        let words = if table.has_hashes { 3 } else { 2 };
        let record = self.record(table.entries, table.count * words * 8)?;
        let entry = |index: u64| {
            let word = |from_end: u64| record.word(((index + 1) * words - from_end) * 8);
            Some(Entry { hash: if table.has_hashes { word(3)? } else { 0 }, key: word(2)?, value: word(1)? })
        };
        (0..table.count).map(entry).collect()
    }

    /// The value of `name` among the attributes in `table`. See [`Objects::search`] for `hint`.
    pub fn attribute(&self, table: Table, name: &str, hint: &mut usize) -> Option<u64> {
        self.search(Table { count: table.count.min(MAX_ATTRIBUTES as u64), ..table }, name, hint)
    }

    /// The value of the key `name` in `table`. Its hash is the process's secret, so keys are read one by one, but first
    /// the one at `hint`, which is then where it was found.
    pub fn search(&self, table: Table, name: &str, hint: &mut usize) -> Option<u64> {
        let entries = self.entries(table)?;
        let is_it = |&index: &usize| entries.get(index).is_some_and(|it| self.is_text(it.key, name));
        *hint = std::iter::once(*hint).chain(0..entries.len()).find(is_it)?;
        let value = match table.split_values {
            Some(values) => self.word(values, 8 * *hint as u64)?,
            None => entries[*hint].value,
        };
        Some(value).filter(|&value| value != 0)
    }
}
