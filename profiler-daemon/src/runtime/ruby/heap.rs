//! Reads Ruby's objects in a living process.

use std::cell::{Cell, RefCell};

use profiler_common::Peek;
use profiler_common::runtime::ruby::{RubyLayout, array_elements, load_object, object};

use super::binary::Interpreter;
use crate::address::Bias;
use crate::runtime::Memory;
use crate::runtime::interpreter::fill;

/// What a read costs beside its bytes, whether or not it succeeds.
const COST_PER_READ: usize = 64;
/// A longer string is taken for none.
const MAX_STRING_BYTES: u64 = 4096;
/// The names of ids are kept in arrays of this many pairs, each a string and its symbol.
const IDS_PER_ARRAY: u64 = 512;
/// An id has its serial number above this many bits.
const ID_SCOPE_BITS: u32 = 4;
/// A symbol that is not on the heap is its id above this byte.
const STATIC_SYMBOL: u64 = 0x0c;
/// One that is has its id in this word.
const SYMBOL_ID: usize = 4;

/// The first words of an object.
pub struct Object {
    pub address: u64,
    pub words: [u64; 32],
}

impl Object {
    pub fn is(&self, kind: u64) -> bool {
        self.words[0] & object::TYPE == kind
    }
}

/// One look at a process's objects. The process runs on, so what has been read is kept: a stamp is then checked on the
/// very bytes that were decoded.
pub struct Heap<'a> {
    pub interpreter: &'a Interpreter,
    pub bias: Bias,
    pub layout: RubyLayout,
    memory: &'a Memory,
    pieces: RefCell<Vec<(u64, Vec<u8>)>>,
    cost: &'a Cell<usize>,
}

impl<'a> Heap<'a> {
    /// It adds its work to `cost`, in bytes read.
    pub fn new(interpreter: &'a Interpreter, bias: Bias, memory: &'a Memory, cost: &'a Cell<usize>) -> Self {
        Self { interpreter, bias, layout: interpreter.layout(bias), memory, pieces: RefCell::default(), cost }
    }

    /// Exactly `length` bytes at `address`.
    pub fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        let mut pieces = self.pieces.borrow_mut();
        self.cost.update(|cost| cost + pieces.len() / 4);
        let known = pieces.iter().find_map(|(start, piece)| {
            piece.get(address.wrapping_sub(*start) as usize..)?.get(..length as usize)
        });
        if let Some(known) = known {
            return Some(known.to_vec());
        }
        let bytes = self.memory.some_bytes(address, length);
        self.cost.update(|cost| cost + COST_PER_READ + bytes.len());
        let bytes = Some(bytes).filter(|bytes| bytes.len() as u64 == length)?;
        pieces.push((address, bytes.clone()));
        Some(bytes)
    }

    /// `N` words at `address`.
    pub fn words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        let bytes = self.bytes(address, 8 * N as u64)?;
        Some(std::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index])))
    }

    /// The word at `base + offset`.
    pub fn word(&self, base: u64, offset: u64) -> Option<u64> {
        self.words(base.checked_add(offset)?).map(|[word]| word)
    }

    /// The object at `address`. If there is none, it is of no type.
    pub fn object(&self, address: u64) -> Object {
        let mut words = [0; 32];
        Object { address: load_object(self, address, &mut words), words }
    }

    /// The string at `address`.
    pub fn string(&self, address: u64) -> Option<String> {
        let string = Some(self.object(address)).filter(|it| it.is(object::STRING))?;
        let (bytes, length) = self.layout.string_bytes(string.address, &string.words);
        let bytes = self.bytes(bytes, Some(length).filter(|&it| it <= MAX_STRING_BYTES)?)?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// What the array at `address` has at `index`, or anything if it is shorter.
    pub fn element(&self, address: u64, index: u64) -> Option<u64> {
        let array = Some(self.object(address)).filter(|it| it.is(object::ARRAY))?;
        self.word(array_elements(array.address, &array.words), index.checked_mul(8)?)
    }

    /// The name of `id`.
    pub fn id_name(&self, id: u64) -> Option<String> {
        let serial = if id > self.interpreter.release.last_operator { id >> ID_SCOPE_BITS } else { id };
        let arrays = self.word(self.bias.to_process(self.interpreter.symbol_names).0, 0)?;
        let (array, pair) = (self.element(arrays, serial / IDS_PER_ARRAY)?, serial % IDS_PER_ARRAY * 2);
        // The symbol shows that this is the right pair.
        let symbol = self.element(array, pair + 1)?;
        let is_on_heap = |it: Object| it.is(object::SYMBOL) && it.words[SYMBOL_ID] == id;
        (symbol == id << 8 | STATIC_SYMBOL || is_on_heap(self.object(symbol))).then_some(())?;
        self.string(self.element(array, pair)?)
    }
}

impl Peek for Heap<'_> {
    fn peek(&self, address: u64, bytes: u8, words: &mut [u64; 32]) -> bool {
        fill(words, bytes, &self.bytes(address, bytes.into()).unwrap_or_default())
    }
}
