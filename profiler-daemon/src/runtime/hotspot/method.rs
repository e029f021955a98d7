//! Names and lines of Java methods.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use hashbrown::HashMap;

use super::jvm::VmReader;
use super::layout::MethodLayout;
use super::names::{method_name, parameters, source_path, symbol_text};
use super::stream::LineTable;
use super::unloading::{Freed, Proof, Unloading, Witness};
use crate::model::{Definition, Frame, FrameKind, Function, Linkage};
use crate::runtime::Memory;
use crate::time::Monotonic;
use crate::trace::{FrameGuard, FrameGuards, FrameId, UnusedFrames, UpdateBuffer};

const MAX_CALLS: usize = 3584;
const HAS_LINE_NUMBERS: u64 = 1;
const MAX_LINE_TABLE_BYTES: u64 = 64 << 10;
/// A longer name is cut, like those of native functions.
const MAX_SYMBOL_BYTES: u64 = 1024;

/// What is read about a method. If all of it is the same, so is every frame that it would give.
#[derive(Eq, PartialEq)]
struct MethodFacts {
    name: Arc<str>,
    file: Option<Arc<str>>,
    definition: Option<Arc<Definition>>,
    bytecodes: Range<u64>,
    lines: LineTable,
}

/// Where in a method a frame is.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Spot {
    /// At the bytecode with this index.
    Bytecode(u16),
    /// In its own code, but on no line: a prologue, an epilogue or a native method's wrapper.
    Edge,
    /// Somewhere in its compiled code, perhaps in a method that was inlined there.
    Unknown,
}

/// One method.
pub struct Method {
    facts: MethodFacts,
    witness: Witness,
    /// Its frames so far, by line. None is for [`Spot::Unknown`].
    frames: RefCell<Vec<(Option<u16>, FrameGuard)>>,
}

impl Method {
    /// `java.util.HashMap.resize`
    pub fn name(&self) -> &str {
        &self.facts.name
    }

    /// The index of the bytecode at `pointer`, if that is one of this method's. A native method has
    /// none, and its frame has anything in the pointer's place.
    pub fn bytecode_index(&self, pointer: u64) -> Option<u16> {
        let bytecodes = &self.facts.bytecodes;
        if bytecodes.is_empty() {
            return Some(0);
        }
        bytecodes.contains(&pointer).then(|| (pointer - bytecodes.start) as u16)
    }

    /// The frame for `spot`. It is valid for as long as the method lives.
    pub fn frame(&self, spot: Spot, guards: &FrameGuards, updates: &mut UpdateBuffer) -> FrameId {
        let line = match spot {
            Spot::Bytecode(index) => Some(self.facts.lines.line_of(index)),
            Spot::Edge => Some(0),
            Spot::Unknown => None,
        };
        let mut frames = self.frames.borrow_mut();
        let position = frames.binary_search_by_key(&line, |&(line, _)| line).unwrap_or_else(|position| {
            let function = Function {
                name: Arc::clone(&self.facts.name),
                file: self.facts.file.clone(),
                line: line.unwrap_or(0).into(),
                definition: self.facts.definition.clone(),
            };
            let frame = Frame {
                kind: FrameKind::Runtime(&super::LANGUAGE),
                binary: None,
                file_offset: 0,
                functions: [function].into(),
                named: true,
                inlining_unknown: spot == Spot::Unknown,
                lacks_dwarf: false,
            };
            frames.insert(position, (line, guards.define(frame, updates)));
            position
        });
        frames[position].1.id()
    }
}

/// What an interpreted frame holds while it is in a call.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub struct InterpretedCall {
    /// The address of its method.
    pub method: u64,
    pub bytecode_pointer: u64,
}

/// The methods that have been seen.
#[derive(Default)]
pub struct Methods {
    by_address: HashMap<u64, Rc<Method>>,
    /// The frames of interpreted calls. Each method keeps its frame's id valid.
    calls: HashMap<InterpretedCall, (FrameId, Rc<Method>)>,
}

impl Methods {
    /// The frame that was given to [`Methods::note_call`], if it holds for a sample at `time`.
    #[inline]
    pub fn call(&self, call: InterpretedCall, time: Monotonic, unloading: &Unloading) -> Option<FrameId> {
        let (frame, method) = self.calls.get(&call)?;
        unloading.is_proved(&method.witness, time).then_some(*frame)
    }

    /// Caches `frame`, which is of `method`, for `call`.
    pub fn note_call(&mut self, call: InterpretedCall, method: Rc<Method>, frame: FrameId) {
        if self.calls.len() >= MAX_CALLS {
            self.calls.clear();
        }
        self.calls.insert(call, (frame, method));
    }

    /// The method that a sample at `time` has at `address`, if that can be proved.
    pub fn get(
        &mut self,
        address: u64,
        time: Monotonic,
        vm: &VmReader,
        unloading: &mut Unloading,
    ) -> Option<Rc<Method>> {
        if let Some(method) = self.by_address.get(&address) {
            let is_still_there = || match read(address, vm) {
                Some(facts) => Some(facts == method.facts),
                None => vm.is_alive().then_some(false),
            };
            match unloading.prove(&method.witness, time, is_still_there) {
                Proof::Certain => return Some(Rc::clone(method)),
                Proof::Doubtful => return None,
                Proof::Gone => {
                    self.by_address.remove(&address);
                    self.calls.clear();
                }
            }
        }
        let facts = read(address, vm)?;
        let witness = unloading.witness(Freed::Method, &vm.memory);
        let method = Rc::new(Method { facts, witness, frames: RefCell::default() });
        self.by_address.insert(address, Rc::clone(&method));
        (unloading.prove(&method.witness, time, || None) == Proof::Certain).then_some(method)
    }

    /// Releases the frames that are `unused`, which no site may hold any more, and the methods that then have
    /// none and were last seen before `recent`.
    pub fn forget_unused(&mut self, unused: &UnusedFrames, recent: Monotonic) {
        self.calls.retain(|_, (frame, _)| !unused.contains(*frame));
        self.by_address.retain(|_, method| {
            let mut frames = method.frames.borrow_mut();
            frames.retain(|(_, frame)| !unused.contains(frame.id()));
            !frames.is_empty() || method.witness.last_seen() >= recent
        });
        self.by_address.shrink_to_fit();
    }

    pub fn count(&self) -> usize {
        self.by_address.len()
    }
}

/// Whether the layout gives the names and lines that `java.lang.Object` must have. The VM's tables give
/// offsets, but not what a member means or how it is encoded.
pub fn can_read_object_class(vm: &VmReader) -> bool {
    let class = vm.memory.word(vm.layout.method.object_class, 0);
    let read_all = || methods_of(class?, vm)?.into_iter().map(|method| read(method, vm)).collect();
    let methods: Vec<MethodFacts> = Option::unwrap_or_default(read_all());
    methods.iter().any(|it| &*it.name == "java.lang.Object.toString" && !it.bytecodes.is_empty())
        && methods.iter().all(|it| it.lines.fits(it.bytecodes.end - it.bytecodes.start))
}

/// The addresses of the first methods of `class`.
fn methods_of(class: u64, vm: &VmReader) -> Option<Vec<u64>> {
    const MAX_METHODS: u64 = 128;
    let (memory, layout) = (&vm.memory, &vm.layout.method);
    let array = layout.class_methods.at(memory, class)?;
    let indexes = 0..layout.array_length.at(memory, array)?.min(MAX_METHODS);
    indexes.map(|index| memory.word(array, layout.array_data + 8 * index)).collect()
}

/// The address of the method of `class` whose full name is `name`.
pub fn find(class: u64, name: &str, vm: &VmReader) -> Option<u64> {
    methods_of(class, vm)?.into_iter().find(|&method| read(method, vm).is_some_and(|it| &*it.name == name))
}

/// The VM's name for `class`, such as `java/lang/Object`.
pub fn class_name(class: u64, vm: &VmReader) -> Option<String> {
    symbol(vm.layout.method.class_name.at(&vm.memory, class)?, &vm.layout.method, &vm.memory)
}

fn read(address: u64, vm: &VmReader) -> Option<MethodFacts> {
    // A class's structures, and its names, lie close together.
    address.is_multiple_of(8).then(|| vm.memory.at_one_moment(|| read_facts(address, vm)))?
}

fn read_facts(address: u64, vm: &VmReader) -> Option<MethodFacts> {
    let (memory, layout) = (&vm.memory, &vm.layout.method);
    let constant_address = layout.const_method.at(memory, address)?;
    let constant = memory.record(constant_address, layout.const_method_bytes)?;
    let pool = Pool::read(layout.constants.of(&constant)?, layout, memory)?;
    let method = pool.symbol(layout.name_index.of(&constant)?)?;
    let class = class_name(pool.holder, vm)?;
    let file_index = layout
        .source_file_index
        .at(memory, if layout.source_file_in_pool { pool.address } else { pool.holder })?;
    let file =
        if file_index == 0 { None } else { Some(source_path(&class, &pool.symbol(file_index)?).into()) };
    let definition = parameters(&class, &pool.symbol(layout.signature_index.of(&constant)?)?)
        .map(|parameters| Arc::new(Definition::new(parameters, Linkage::Global)));

    // The bytecodes follow the structure, and the line numbers follow them.
    let start = constant_address.checked_add(layout.const_method_bytes)?;
    let bytecodes = start..start.checked_add(layout.code_size.of(&constant)?)?;
    let mut lines = LineTable::default();
    if layout.flags.of(&constant)? & HAS_LINE_NUMBERS != 0 {
        let end = constant_address.checked_add(layout.const_method_words.of(&constant)?.checked_mul(8)?)?;
        let table =
            memory.record(bytecodes.end, end.checked_sub(bytecodes.end)?.min(MAX_LINE_TABLE_BYTES))?;
        lines = LineTable::decode(&table.0, vm.layout.dialect);
    }
    Some(MethodFacts { name: method_name(&class, &method).into(), file, definition, bytecodes, lines })
}

/// A class's constant pool.
pub struct Pool<'a> {
    address: u64,
    holder: u64,
    length: u64,
    layout: &'a MethodLayout,
    memory: &'a Memory,
}

impl<'a> Pool<'a> {
    pub fn read(address: u64, layout: &'a MethodLayout, memory: &'a Memory) -> Option<Self> {
        let header = memory.record(address, layout.pool_bytes)?;
        Some(Self {
            address,
            holder: layout.pool_holder.of(&header)?,
            length: layout.pool_length.of(&header)?,
            layout,
            memory,
        })
    }

    /// The text of the entry at `index`.
    pub fn symbol(&self, index: u64) -> Option<String> {
        let index =
            u16::try_from(index).ok().filter(|&index| index != 0 && u64::from(index) < self.length)?;
        symbol(
            self.memory.word(self.address, self.layout.pool_bytes + 8 * u64::from(index))?,
            self.layout,
            self.memory,
        )
    }
}

fn symbol(address: u64, layout: &MethodLayout, memory: &Memory) -> Option<String> {
    const USUALLY_ENOUGH: u64 = 192;
    let mut record = crate::runtime::Record(memory.some_bytes(address, USUALLY_ENOUGH));
    let length = layout.symbol_length.of(&record).filter(|&length| length != 0)?;
    let end = layout.symbol_body + length.min(MAX_SYMBOL_BYTES);
    if end > record.0.len() as u64 {
        record = memory.record(address, end)?;
    }
    let bytes = &record.0[layout.symbol_body as usize..end as usize];
    // A cut may fall inside a character, which has at most three bytes.
    let slack = if length > MAX_SYMBOL_BYTES { 2 } else { 0 };
    (0..=slack).find_map(|less| symbol_text(&bytes[..bytes.len() - less]))
}
