//! The lines of a perf map: `START SIZE NAME`, with the numbers in hexadecimal.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use super::names;
use crate::budget::{Budget, Hold, Part, Shed};
use crate::time::Monotonic;
use crate::trace::{FrameGuard, FrameGuards, FrameId, UnusedFrames, UpdateBuffer};

/// The rest of a longer line is left out.
const MAX_LINE_BYTES: usize = 1024;
/// An entry in a half-full node of the tree, and the allocator's share of its name.
const ENTRY_BYTES: usize = 2 * (size_of::<MapEntry>() + 8) + 16;
const V8_STUB: &str = "Builtin:";
/// How V8 begins the names of its built-in code, and of what it compiles.
const V8_BUILTINS: [&str; 2] = [V8_STUB, "BytecodeHandler:"];
const V8_COMPILED: [&str; 4] = ["JS:", "LazyCompile:", "InterpretedFunction:", "RegExp:"];

/// A piece of code.
pub struct MapEntry {
    end: u64,
    pub(super) name: Box<str>,
    line: u64,
    /// A sample before this may be of other code that was in its place.
    certain_from: Monotonic,
    frame: OnceCell<FrameGuard>,
    /// Whether it has had a frame before.
    was_needed: bool,
}

impl MapEntry {
    pub(super) fn end(&self) -> u64 {
        self.end
    }

    pub(super) fn is_v8_builtin(&self) -> bool {
        V8_BUILTINS.iter().any(|start| self.name.starts_with(start))
    }

    /// Whether it is built-in code other than the interpreter's handlers.
    pub(super) fn is_v8_stub(&self) -> bool {
        self.name.starts_with(V8_STUB)
    }

    pub(super) fn frame(&self, guards: &FrameGuards, updates: &mut UpdateBuffer) -> FrameId {
        self.frame.get_or_init(|| guards.define(names::frame(&self.name), updates)).id()
    }

    fn bytes(&self) -> usize {
        ENTRY_BYTES + self.name.len()
    }
}

/// The code that a map lists. A line replaces all the earlier ones that it overlaps.
pub struct MapTable {
    entries: BTreeMap<u64, MapEntry>,
    /// The start of a line whose end has not been written.
    unfinished: Vec<u8>,
    lines: u64,
    held: Hold,
    limit: usize,
    /// Whether V8 wrote it.
    pub(super) is_v8: bool,
    /// An address among V8's built-in functions.
    pub(super) builtin: Option<u64>,
}

impl MapTable {
    /// An empty table that takes at most `limit` bytes.
    pub fn new(limit: usize, budget: &Budget) -> Self {
        let (entries, held) = (BTreeMap::new(), budget.hold(Part::Unwinding, 0));
        Self { entries, unfinished: Vec::new(), lines: 0, held, limit, is_v8: false, builtin: None }
    }

    /// Adds the next `bytes` of the file, which were read at `time`. Lines that make no sense are left out.
    pub fn feed(&mut self, bytes: &[u8], time: Monotonic) {
        let mut line = std::mem::take(&mut self.unfinished);
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            line.extend_from_slice(&piece[..piece.len().min(MAX_LINE_BYTES - line.len())]);
            if piece.ends_with(b"\n") {
                if let Some((start, end, name)) = parse(&String::from_utf8_lossy(&line)) {
                    self.insert(start, end, name, time);
                }
                line.clear();
            }
        }
        self.unfinished = line;
    }

    fn insert(&mut self, start: u64, end: u64, name: &str, time: Monotonic) {
        let mut certain_from = Monotonic(0);
        while let Some((&other, _)) = self.entries.range(..end).next_back().filter(|(_, it)| it.end > start)
            && let Some(old) = self.entries.remove(&other)
        {
            certain_from = certain_from.max(if *old.name == *name { old.certain_from } else { time });
            self.held.set(self.held.bytes() - old.bytes());
        }
        self.lines += 1;
        let entry = MapEntry {
            end,
            name: name.into(),
            line: self.lines,
            certain_from,
            frame: OnceCell::new(),
            was_needed: false,
        };
        if self.builtin.is_none() && entry.is_v8_builtin() {
            (self.builtin, self.is_v8) = (Some(start), true);
        }
        self.is_v8 = self.is_v8 || V8_COMPILED.iter().any(|start| name.starts_with(start));
        self.held.set(self.held.bytes() + entry.bytes());
        self.entries.insert(start, entry);
        if self.held.bytes() > self.limit {
            self.shed();
        }
    }

    /// Drops a quarter of the limit: the oldest entries, and last of all those that stacks need.
    fn shed(&mut self) {
        self.held.budget().shed(Shed::Symbols);
        let rank = |it: &MapEntry| (it.frame.get().is_some() || it.was_needed || it.is_v8_builtin(), it.line);
        let mut order: Vec<_> = self.entries.iter().map(|(&start, entry)| (rank(entry), start)).collect();
        order.sort_unstable();
        for (_, start) in order {
            if self.held.bytes() > self.limit / 4 * 3
                && let Some(old) = self.entries.remove(&start)
            {
                self.held.set(self.held.bytes() - old.bytes());
            }
        }
    }

    pub(super) fn forget_unused(&mut self, unused: &UnusedFrames) {
        for entry in self.entries.values_mut() {
            if entry.frame.get().is_some_and(|frame| unused.contains(frame.id())) {
                (entry.frame, entry.was_needed) = (OnceCell::new(), true);
            }
        }
    }

    /// The entry that holds `address`, and where it starts, if that is certain for a sample at `time`.
    pub(super) fn find(&self, address: u64, time: Monotonic) -> Option<(u64, &MapEntry)> {
        let (&start, entry) = self.entries.range(..=address).next_back()?;
        (address < entry.end && entry.certain_from <= time).then_some((start, entry))
    }

    /// The name of the code at `address` at `time`.
    #[cfg(test)]
    pub fn name(&self, address: u64, time: Monotonic) -> Option<&str> {
        Some(&self.find(address, time)?.1.name)
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        self.held.bytes()
    }

    /// Whether V8 wrote it, and left out its built-in functions.
    pub fn lacks_v8_builtins(&self) -> bool {
        self.is_v8 && self.builtin.is_none()
    }
}

fn parse(line: &str) -> Option<(u64, u64, &str)> {
    // .NET writes `0x`.
    let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x").unwrap_or(word), 16).ok();
    let (start, rest) = line.split_once(' ')?;
    let (size, name) = rest.trim_start().split_once(' ')?;
    let (start, name) = (hex(start)?, name.trim());
    let end = start.checked_add(hex(size)?)?;
    (end > start && !name.is_empty()).then_some((start, end, name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_line_replaces_all_that_it_touches_but_not_in_earlier_samples() {
        let mut table = MapTable::new(1 << 20, &Budget::unbounded());
        table.feed(b"100 10 a\n110 10 b\n0x120 0x10 c d\r\n", Monotonic(1));
        table.feed(b"108 10 new\n120 10 c d\n", Monotonic(5));
        let names =
            |time| [0x100, 0x108, 0x117, 0x118, 0x12f, 0x130].map(|it| table.name(it, Monotonic(time)));
        assert_eq!(names(5), [None, Some("new"), Some("new"), None, Some("c d"), None]);
        assert_eq!(names(4), [None, None, None, None, Some("c d"), None]);
    }

    #[test]
    fn line_counts_once_it_is_whole_and_nonsense_never() {
        let mut table = MapTable::new(1 << 20, &Budget::unbounded());
        table.feed(b"100 0 empty\n100 10\nzz 1 a\nffffffffffffffff 200 wraps\n100 10 ha", Monotonic(0));
        assert_eq!(table.bytes(), 0);
        table.feed(b"lf\n", Monotonic(0));
        assert_eq!(table.name(0x100, Monotonic(0)), Some("half"));
    }

    #[test]
    fn full_table_keeps_the_newest_lines_and_those_that_were_needed() {
        let mut table = MapTable::new(64 << 10, &Budget::unbounded());
        table.feed(b"0 10 needed\n", Monotonic(0));
        table.entries[&0].frame(&FrameGuards::default(), &mut UpdateBuffer::new(Default::default()));
        table.forget_unused(&UnusedFrames(vec![true; 100]));
        assert!(table.entries[&0].frame.get().is_none());
        for index in 1..=5000 {
            table.feed(format!("{index:x}0 10 f{index}\n").as_bytes(), Monotonic(0));
            assert!(table.bytes() <= 64 << 10);
        }
        let names = [0, 1, 5000].map(|index| table.name(index * 16, Monotonic(0)));
        assert_eq!(names, [Some("needed"), None, Some("f5000")]);
    }
}
