//! Reads what a frame runs, if that is still what the sample saw.

use std::cell::Cell;
use std::sync::Arc;

use profiler_common::Peek;
use profiler_common::runtime::ruby::{RubyLayout, RubyLink, RubyWalker, body, method, object};

use super::binary::Interpreter;
use super::classes;
use super::heap::Heap;
use super::lines::{ENTRY_BYTES, Lines};
use crate::address::Bias;
use crate::model::{Definition, Function, Linkage};
use crate::runtime::Memory;
use crate::runtime::code_cache::ScriptCode;

const MAX_NAME_CHARACTERS: usize = 1024;
/// A sequence with more words of instructions gets no lines.
const MAX_POSITIONS: u32 = 1 << 17;
/// The bits of a method's definition that give its type. They are 0 if it was defined with `def`.
const DEFINITION_TYPE: u64 = 0xf;
/// As much of a body as is needed.
const BODY_WORDS: usize = 19;

/// What frames show of a method, a block or the top level of a file.
pub struct Code {
    name: Arc<str>,
    /// None for a method that is written in C.
    source: Option<Source>,
}

struct Source {
    file: Arc<str>,
    first_line: u32,
    lines: Lines,
}

impl Code {
    /// The code of `link`. It adds the number of bytes that it has read to `cost`.
    pub fn read(
        memory: &Memory,
        interpreter: &Interpreter,
        bias: Bias,
        link: &RubyLink,
        cost: &mut usize,
    ) -> Option<Self> {
        let look = |cost| Heap::new(interpreter, bias, memory, cost);
        let cost = Cell::from_mut(cost);
        let (first, second) = (look(cost), look(cost));
        let name = name(&first, link)?;
        let source = if link.body == 0 { None } else { Some(Source::read(&first, link.body)?) };
        // The stamp does not cover the class or the lines. Those are right if the code has outlived their reading,
        // and nothing has moved meanwhile.
        let is_same = has_stamp(&first, first.layout, link)
            && self::name(&second, link).is_some_and(|again| again == name)
            && has_stamp(&second, second.layout, link);
        is_same
            .then(|| Self { name: name.chars().take(MAX_NAME_CHARACTERS).collect::<String>().into(), source })
    }

    /// The line that a frame at `position` was at, or 0.
    pub fn line(&self, position: u32) -> u32 {
        self.source.as_ref().map_or(0, |source| source.lines.before(position))
    }
}

impl ScriptCode for Code {
    fn function(&self, line: u32) -> Function {
        let definition =
            |source: &Source| Definition::new("", Linkage::Script { line: source.first_line, column: 0 });
        Function {
            name: self.name.clone(),
            file: self.source.as_ref().map(|source| source.file.clone()),
            line,
            definition: self.source.as_ref().map(|source| definition(source).into()),
        }
    }

    fn bytes(&self) -> usize {
        self.name.len() + self.source.as_ref().map_or(0, |source| source.file.len() + source.lines.bytes())
    }
}

fn has_stamp(memory: &impl Peek, layout: RubyLayout, link: &RubyLink) -> bool {
    let (mut walker, mut now): (RubyWalker, _) = (bytemuck::Zeroable::zeroed(), *link);
    walker.layout = layout;
    walker.stamp(memory, &mut now, 0);
    now.stamp == link.stamp
}

/// As in the backtraces of Ruby 3.4: `Table#sort`, `block in Table.load`, `<main>`.
fn name(heap: &Heap<'_>, link: &RubyLink) -> Option<String> {
    let label = |of: u64, word: usize| heap.string(heap.words::<BODY_WORDS>(of)?[word]);
    if link.method == 0 {
        return label(link.body, body::LABEL);
    }
    let entry = heap.object(link.method).words;
    let definition: [u64; method::SERIAL + 1] = heap.words(entry[method::DEFINITION])?;
    let prefix = || classes::prefix(heap, entry[method::OWNER]);
    if link.body == 0 {
        return Some(prefix()? + &heap.id_name(definition[method::NAME])?);
    }
    let own = label(link.body, body::LABEL)?;
    // Code that a C method evaluates may have that method's entry.
    if definition[0] & DEFINITION_TYPE != 0 {
        return Some(own);
    }
    let method = label(heap.object(definition[method::ISEQ]).words[body::IN_ISEQ], body::LABEL)?;
    match own.strip_suffix(&method) {
        Some(start) if label(link.body, body::BASE_LABEL)? == method => {
            Some(format!("{start}{}{method}", prefix()?))
        }
        _ => Some(own),
    }
}

impl Source {
    fn read(heap: &Heap<'_>, address: u64) -> Option<Self> {
        let (words, release) = (heap.words::<BODY_WORDS>(address)?, &heap.interpreter.release);
        let path = words[body::PATH];
        let path = if heap.object(path).is(object::ARRAY) { heap.element(path, 0)? } else { path };
        let first_line = (words[body::FIRST_LINE] >> u32::from(release.has_old_objects)) as i32;
        let &[entries, _, count, index] = words.get(release.body_lines as usize / 8..)?.first_chunk()?;
        let (count, positions) = (count as u32, (words[body::SIZE] >> 32) as u32);
        let lines = || {
            let entries = heap.bytes(entries, u64::from(count) * ENTRY_BYTES as u64)?;
            let index = if count == 1 {
                Vec::new()
            } else {
                heap.bytes(index, Lines::index_bytes(positions) as u64)?
            };
            Lines::decode(&entries, &index, positions)
        };
        Some(Self {
            file: heap.string(path)?.into(),
            first_line: first_line.max(0) as u32,
            lines: (count <= positions && positions <= MAX_POSITIONS)
                .then(lines)
                .flatten()
                .unwrap_or_default(),
        })
    }
}
