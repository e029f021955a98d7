//! A segment's frames with their names, and which frame calls which.

use std::io;
use std::sync::Arc;

use hashbrown::HashMap;
use prost::Message;
use prost::bytes::Bytes;

use super::table::{Interned, Lists, Pool, Row, Table, corrupt, encode, row};
use crate::model::{Binary, CodeSegment, Definition, Frame, FrameKind, Function, Linkage, Published};
use crate::runtime::LOADERS;

/// The kind of the pseudo-frame whose name is a sample's custom labels.
const LABELS: &str = "labels";
/// The most functions in one frame.
const MAX_INLINED: usize = 1024;

const UNNAMED: u32 = 1;
const INLINING_UNKNOWN: u32 = 2;
const LACKS_DWARF: u32 = 4;

const GLOBAL: u32 = 1;
const STATIC: u32 = 2;
const DERIVED: u32 = 3;
pub const SCRIPT: u32 = 4;

row! {
    /// A [`Binary`].
    struct BinaryRow {
        path: u32 = Delta,
        build_id: u32 = Delta,
        identity: u64 = Plain,
        /// That of its [`CodeSegment`] plus 1, or 0.
        code_address: u64 = Plain,
        code_offset: u64 = Plain,
    }
}

row! {
    /// A [`Function`] without its line, in one binary.
    struct FunctionRow {
        name: u32 = Delta,
        file: u32 = Plain,
        kind: u32 = Plain,
        /// Its number plus 1, or 0.
        binary: u32 = Plain,
        /// 0 without a [`Definition`].
        linkage: u32 = Plain,
        parameters: u32 = Plain,
        /// The file of a static or derived function, or the line at which a script's begins.
        place: u32 = Plain,
        column: u32 = Plain,
        first_line: u32 = Plain,
    }
}

row! {
    /// A line of a function.
    struct LineRow {
        function: u32 = Delta,
        line: u32 = Plain,
        /// The line that it is inlined at, plus 1, or 0.
        outer: u32 = Plain,
        flags: u32 = Plain,
    }
}

row! {
    /// An address of a line.
    struct FrameRow {
        line: u32 = Delta,
        offset: u64 = Plain,
    }
}

row! {
    /// One frame follows another in some stack.
    struct CallRow {
        /// Its number plus 1, or 0 at the root.
        caller: u32 = Delta,
        callee: u32 = Delta,
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct DictionaryMessage {
    #[prost(message, optional, tag = "1")]
    strings: Option<Lists>,
    #[prost(message, optional, tag = "2")]
    binaries: Option<Table>,
    #[prost(message, optional, tag = "3")]
    functions: Option<Table>,
    #[prost(message, optional, tag = "4")]
    lines: Option<Table>,
    #[prost(message, optional, tag = "5")]
    frames: Option<Table>,
    #[prost(message, optional, tag = "6")]
    calls: Option<Table>,
}

/// What a frame's number stands for.
#[derive(Clone)]
pub enum Meaning {
    /// Code, or a marker.
    Frame(Arc<Frame>),
    /// The custom labels of a sample, which follow its leaf.
    Labels(Published),
}

/// Frames by number. One that was decoded is only read; one that began empty can be added to.
#[derive(Default)]
pub struct Dictionary {
    strings: Pool<u8>,
    binaries: Interned<BinaryRow>,
    functions: Interned<FunctionRow>,
    lines: Interned<LineRow>,
    frames: Interned<FrameRow>,
    /// Each call's place among those of its caller.
    call_numbers: HashMap<CallRow, u32>,
    /// How many calls each caller has. Once decoded, where they end in `callees`.
    call_counts: Vec<u32>,
    new_calls: Vec<CallRow>,
    callees: Vec<u32>,
}

/// Adding.
impl Dictionary {
    /// The number of `frame`, taken to be at `offset`.
    pub fn intern(&mut self, frame: &Frame, offset: u64) -> u32 {
        let kind = self.strings.intern_text(frame.kind.name());
        let binary = frame.binary.as_ref().map_or(0, |binary| {
            let [path, build_id] = [&binary.path, &binary.build_id].map(|it| self.strings.intern_text(it));
            let (code_address, code_offset) =
                binary.code.map_or((0, 0), |it| (it.address.wrapping_add(1), it.offset));
            self.binaries.intern(BinaryRow {
                path,
                build_id,
                identity: binary.identity,
                code_address,
                code_offset,
            }) + 1
        });
        let flags = (u32::from(!frame.named) * UNNAMED)
            | (u32::from(frame.inlining_unknown) * INLINING_UNKNOWN)
            | (u32::from(frame.lacks_dwarf) * LACKS_DWARF);
        let mut outer = 0;
        for function in frame.functions.iter().take(MAX_INLINED) {
            let row = FunctionRow { kind, binary, ..self.function_row(function) };
            let row = LineRow { function: self.functions.intern(row), line: function.line, outer, flags };
            outer = self.lines.intern(row) + 1;
        }
        self.frames.intern(FrameRow { line: outer - 1, offset })
    }

    /// The number of the frame that differs from frame `number` only in being at `offset`.
    pub fn intern_beside(&mut self, number: u32, offset: u64) -> u32 {
        self.frames.intern(FrameRow { offset, ..self.frames.rows[number as usize] })
    }

    /// The number of the pseudo-frame for `labels`.
    pub fn intern_labels(&mut self, labels: &Published) -> u32 {
        let text: String = labels.iter().flat_map(|(key, value)| [key, "=", value, "\0"]).collect();
        let (name, kind) = (self.strings.intern_text(&text), self.strings.intern_text(LABELS));
        let function = self.functions.intern(FunctionRow { name, kind, ..FunctionRow::default() });
        let line = self.lines.intern(LineRow { function, ..LineRow::default() });
        self.frames.intern(FrameRow { line, offset: 0 })
    }

    fn function_row(&mut self, function: &Function) -> FunctionRow {
        let mut text = |text: &str| self.strings.intern_text(text);
        let (name, file) = (text(&function.name), function.file.as_deref().map_or(0, &mut text));
        let row = FunctionRow { name, file, ..FunctionRow::default() };
        let Some(Definition { parameters, linkage, first_line }) = function.definition.as_deref() else {
            return row;
        };
        let (linkage, place, column) = match linkage {
            Linkage::Global => (GLOBAL, 0, 0),
            Linkage::Static(file) => (STATIC, text(file), 0),
            Linkage::Derived(file) => (DERIVED, text(file), 0),
            Linkage::Script { line, column } => (SCRIPT, *line, *column),
        };
        FunctionRow { linkage, parameters: text(parameters), place, column, first_line: *first_line, ..row }
    }

    /// The place of `callee` among the frames that `caller` calls. Stacks are stored as these small numbers.
    pub fn call_number(&mut self, caller: Option<u32>, callee: u32) -> u32 {
        let call = CallRow { caller: caller.map_or(0, |caller| caller + 1), callee };
        *self.call_numbers.entry(call).or_insert_with(|| {
            self.call_counts.resize(self.frames.rows.len() + 1, 0);
            self.new_calls.push(call);
            self.call_counts[call.caller as usize] += 1;
            self.call_counts[call.caller as usize] - 1
        })
    }

    /// What it has gained since the last [`Dictionary::commit`].
    pub fn gained(&self) -> DictionaryMessage {
        DictionaryMessage {
            strings: self.strings.gained(),
            binaries: self.binaries.gained(),
            functions: self.functions.gained(),
            lines: self.lines.gained(),
            frames: self.frames.gained(),
            calls: encode(&self.new_calls),
        }
    }

    /// Notes that what it has gained is stored.
    pub fn commit(&mut self) {
        self.strings.commit();
        self.binaries.commit();
        self.functions.commit();
        self.lines.commit();
        self.frames.commit();
        self.new_calls = Vec::new();
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        let calls = self.call_numbers.allocation_size() + size_of_val(&self.new_calls[..]);
        let tables =
            self.binaries.bytes() + self.functions.bytes() + self.lines.bytes() + self.frames.bytes();
        self.strings.bytes() + tables + calls + 4 * (self.call_counts.len() + self.callees.len())
    }
}

/// Reading.
impl Dictionary {
    /// The dictionary that is stored as `parts`.
    pub fn decode(parts: impl Iterator<Item = io::Result<Bytes>>) -> io::Result<Self> {
        let (mut all, mut calls) = (Self::default(), Vec::new());
        for part in parts {
            let message = DictionaryMessage::decode(part?)?;
            all.strings.decode(message.strings)?;
            Row::decode(message.binaries, &mut all.binaries.rows)?;
            Row::decode(message.functions, &mut all.functions.rows)?;
            Row::decode(message.lines, &mut all.lines.rows)?;
            Row::decode(message.frames, &mut all.frames.rows)?;
            CallRow::decode(message.calls, &mut calls)?;
        }
        let frames = all.len() as u32;
        if !all.is_consistent() || calls.iter().any(|it| it.caller > frames || it.callee >= frames) {
            return Err(corrupt());
        }
        // A counting sort. Each caller's count becomes the start of its calls, and then their end.
        let (mut ends, mut start) = (vec![0; all.len() + 1], 0);
        calls.iter().for_each(|call| ends[call.caller as usize] += 1);
        ends.iter_mut().for_each(|end| start += std::mem::replace(end, start));
        all.callees = vec![0; calls.len()];
        for CallRow { caller, callee } in calls {
            all.callees[ends[caller as usize] as usize] = callee;
            ends[caller as usize] += 1;
        }
        Ok(Self { call_counts: ends, ..all })
    }

    /// Whether every number in it refers to a row.
    fn is_consistent(&self) -> bool {
        let are_strings = |ids: &[u32]| ids.iter().all(|&id| (id as usize) < self.strings.len());
        let is_function = |it: &FunctionRow| {
            let file = if it.linkage == SCRIPT { 0 } else { it.place };
            are_strings(&[it.name, it.file, it.kind, it.parameters, file])
                && it.binary as usize <= self.binaries.rows.len()
        };
        let mut depths = vec![0];
        let is_line = |it: &LineRow| {
            let depth = depths.get(it.outer as usize).map_or(usize::MAX, |outer| outer + 1);
            depths.push(depth);
            depth <= MAX_INLINED && (it.function as usize) < self.functions.rows.len()
        };
        self.binaries.rows.iter().all(|it| are_strings(&[it.path, it.build_id]))
            && self.functions.rows.iter().all(is_function)
            && self.lines.rows.iter().all(is_line)
            && self.frames.rows.iter().all(|it| (it.line as usize) < self.lines.rows.len())
    }

    /// How many frames it has.
    pub(super) fn len(&self) -> usize {
        self.frames.rows.len()
    }

    /// How many calls it has, if it was decoded.
    pub(super) fn call_count(&self) -> usize {
        self.callees.len()
    }

    /// The frame that has the place `number` among those that `caller` calls.
    pub(super) fn callee(&self, caller: Option<u32>, number: u32) -> Option<u32> {
        let start = caller.map_or(0, |caller| self.call_counts[caller as usize]);
        let end = *self.call_counts.get(caller.map_or(0, |caller| caller as usize + 1))?;
        self.callees[start as usize..end as usize].get(number as usize).copied()
    }

    pub(super) fn function_rows(&self) -> &[FunctionRow] {
        &self.functions.rows
    }

    /// The path of the binary of `function`, as a number that is the same for equal paths.
    pub(super) fn path_of(&self, function: &FunctionRow) -> u32 {
        function.binary.checked_sub(1).map_or(0, |binary| self.binaries.rows[binary as usize].path)
    }

    /// The names of the functions of `frame`, innermost first, as numbers below [`Dictionary::name_count`].
    pub(super) fn names(&self, frame: u32) -> impl Iterator<Item = u32> {
        self.lines_from(self.frames.rows[frame as usize].line)
            .map(|it| self.functions.rows[it.function as usize].name)
    }

    pub(super) fn name_count(&self) -> usize {
        self.strings.len()
    }

    fn lines_from(&self, line: u32) -> impl Iterator<Item = &LineRow> {
        let row = |line: u32| &self.lines.rows[line as usize];
        std::iter::successors(Some(row(line)), move |inner| inner.outer.checked_sub(1).map(row))
    }

    /// Something that turns its numbers into frames.
    pub fn reader(&self) -> Reader<'_> {
        let (strings, lines) = (vec![None; self.strings.len()], vec![None; self.lines.rows.len()]);
        Reader { dictionary: self, strings, lines, binaries: HashMap::new(), definitions: HashMap::new() }
    }
}

/// Makes the frames of a dictionary, which share their names.
pub struct Reader<'a> {
    dictionary: &'a Dictionary,
    strings: Vec<Option<Arc<str>>>,
    lines: Vec<Option<Arc<[Function]>>>,
    binaries: HashMap<u32, Arc<Binary>>,
    definitions: HashMap<[u32; 5], Arc<Definition>>,
}

impl Reader<'_> {
    /// What every number stands for.
    pub fn all(mut self) -> Vec<Meaning> {
        (0..self.dictionary.len() as u32).filter_map(|frame| self.get(frame)).collect()
    }

    /// What `frame` stands for. None if there is no such number.
    pub fn get(&mut self, frame: u32) -> Option<Meaning> {
        let dictionary = self.dictionary;
        let FrameRow { line, offset } = *dictionary.frames.rows.get(frame as usize)?;
        let LineRow { function, flags, .. } = dictionary.lines.rows[line as usize];
        let row = &dictionary.functions.rows[function as usize];
        if dictionary.strings.get(row.kind)? == LABELS.as_bytes() {
            return Some(Meaning::Labels(Published::parse(dictionary.strings.get(row.name)?)));
        }
        let functions = self.lines[line as usize].clone().unwrap_or_else(|| {
            let function =
                |it: &LineRow| self.function(&dictionary.functions.rows[it.function as usize], it.line);
            let inside_out: Vec<Function> = dictionary.lines_from(line).map(function).collect();
            Arc::clone(self.lines[line as usize].insert(inside_out.into_iter().rev().collect()))
        });
        let [unnamed, inlining_unknown, lacks_dwarf] =
            [UNNAMED, INLINING_UNKNOWN, LACKS_DWARF].map(|it| flags & it != 0);
        let frame = Frame {
            file_offset: offset,
            named: !unnamed,
            inlining_unknown,
            lacks_dwarf,
            ..self.frame(row, functions)
        };
        Some(Meaning::Frame(Arc::new(frame)))
    }

    /// The frames of `stack`, without any labels.
    pub fn stack(&mut self, stack: &[u32]) -> Arc<[Arc<Frame>]> {
        let meanings = stack.iter().filter_map(|&frame| self.get(frame));
        meanings.filter_map(|it| if let Meaning::Frame(frame) = it { Some(frame) } else { None }).collect()
    }

    /// A frame that has nothing but the function of `row`.
    pub(super) fn lone_function(&mut self, row: &FunctionRow) -> Frame {
        let function = self.function(row, 0);
        self.frame(row, Arc::new([function]))
    }

    fn frame(&mut self, innermost: &FunctionRow, functions: Arc<[Function]>) -> Frame {
        let kind = self.dictionary.strings.text(innermost.kind).unwrap_or_default();
        let languages = LOADERS.iter().map(|loader| FrameKind::Runtime(loader.language));
        let mut kinds =
            [FrameKind::Native, FrameKind::Kernel, FrameKind::Marker].into_iter().chain(languages);
        // A later release may know more languages.
        let kind = kinds.find(|it| it.name() == kind).unwrap_or(FrameKind::Native);
        let binary = innermost.binary.checked_sub(1).map(|number| {
            let BinaryRow { path, build_id, identity, code_address, code_offset } =
                self.dictionary.binaries.rows[number as usize];
            let code =
                code_address.checked_sub(1).map(|address| CodeSegment { address, offset: code_offset });
            let [path, build_id] = [path, build_id].map(|id| self.text(id));
            Arc::clone(
                self.binaries
                    .entry(number)
                    .or_insert_with(|| Arc::new(Binary { path, build_id, identity, code })),
            )
        });
        Frame { binary, ..Frame::new(kind, functions) }
    }

    fn function(&mut self, row: &FunctionRow, line: u32) -> Function {
        let text = |id| self.dictionary.strings.text(id).unwrap_or_default().into();
        let definition = || Definition {
            parameters: text(row.parameters),
            first_line: row.first_line,
            linkage: match row.linkage {
                STATIC => Linkage::Static(text(row.place)),
                DERIVED => Linkage::Derived(text(row.place)),
                SCRIPT => Linkage::Script { line: row.place, column: row.column },
                _ => Linkage::Global,
            },
        };
        let key = [row.linkage, row.parameters, row.place, row.column, row.first_line];
        let definition = (row.linkage != 0)
            .then(|| Arc::clone(self.definitions.entry(key).or_insert_with(|| Arc::new(definition()))));
        Function {
            name: self.text(row.name),
            file: (row.file != 0).then(|| self.text(row.file)),
            line,
            definition,
        }
    }

    fn text(&mut self, id: u32) -> Arc<str> {
        let make = || self.dictionary.strings.text(id).unwrap_or_default().into();
        Arc::clone(self.strings[id as usize].get_or_insert_with(make))
    }
}

/// Copies frames from one dictionary into one other, each once.
pub struct Import<'a> {
    /// Where they come from.
    pub from: &'a Dictionary,
    has_lines: bool,
    /// The new number of each row plus 1, or 0.
    strings: Vec<u32>,
    functions: Vec<u32>,
    lines: Vec<u32>,
    frames: Vec<u32>,
}

impl<'a> Import<'a> {
    /// Unless it `has_lines`, the copies have neither lines nor addresses.
    pub fn new(from: &'a Dictionary, has_lines: bool) -> Self {
        let counts = [from.strings.len(), from.functions.rows.len(), from.lines.rows.len(), from.len()];
        let [strings, functions, lines, frames] = counts.map(|count| vec![0; count]);
        Self { from, has_lines, strings, functions, lines, frames }
    }

    /// The number of `frame` in the dictionary `into`. None if there is no such frame.
    #[inline]
    pub fn frame(&mut self, frame: u32, into: &mut Dictionary) -> Option<u32> {
        self.frames.get(frame as usize)?.checked_sub(1).or_else(|| Some(self.new_frame(frame as usize, into)))
    }

    fn new_frame(&mut self, frame: usize, into: &mut Dictionary) -> u32 {
        let FrameRow { line, offset } = self.from.frames.rows[frame];
        let row =
            FrameRow { line: self.line(line as usize, into), offset: offset * u64::from(self.has_lines) };
        self.frames[frame] = into.frames.intern(row) + 1;
        self.frames[frame] - 1
    }

    fn line(&mut self, line: usize, into: &mut Dictionary) -> u32 {
        if self.lines[line] == 0 {
            let row = self.from.lines.rows[line];
            let outer = row.outer.checked_sub(1).map_or(0, |outer| self.line(outer as usize, into) + 1);
            let function = self.function(row.function as usize, into);
            let row = LineRow { function, line: row.line * u32::from(self.has_lines), outer, ..row };
            self.lines[line] = into.lines.intern(row) + 1;
        }
        self.lines[line] - 1
    }

    fn function(&mut self, function: usize, into: &mut Dictionary) -> u32 {
        if self.functions[function] == 0 {
            let row = self.from.functions.rows[function];
            let binary = row.binary.checked_sub(1).map_or(0, |binary| {
                let row = self.from.binaries.rows[binary as usize];
                let [path, build_id] = [row.path, row.build_id].map(|id| self.string(id, into));
                into.binaries.intern(BinaryRow { path, build_id, ..row }) + 1
            });
            let [name, file, kind, parameters] =
                [row.name, row.file, row.kind, row.parameters].map(|id| self.string(id, into));
            let place = if row.linkage == SCRIPT { row.place } else { self.string(row.place, into) };
            let row = FunctionRow { name, file, kind, binary, parameters, place, ..row };
            self.functions[function] = into.functions.intern(row) + 1;
        }
        self.functions[function] - 1
    }

    fn string(&mut self, id: u32, into: &mut Dictionary) -> u32 {
        if self.strings[id as usize] == 0 {
            self.strings[id as usize] =
                into.strings.intern(self.from.strings.get(id).unwrap_or_default()) + 1;
        }
        self.strings[id as usize] - 1
    }
}
