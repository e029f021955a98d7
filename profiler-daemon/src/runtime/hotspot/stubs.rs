//! Names the VM's stub routines, such as `jbyte_disjoint_arraycopy`, and finds their unwind rules.
//!
//! The VM lists them in `StubCodeDesc::_list`. The tables leave that variable out and distributions strip
//! its symbol, so it is recognised among libjvm's zero-initialised data by what it points to.

use std::ops::Range;
use std::time::Duration;

use profiler_common::USER_ADDRESS_END;

use super::arch;
use super::blob::Blob;
use super::code_cache::CodeCache;
use super::jvm::VmReader;
use super::site::UnwindRule;
use crate::time::Monotonic;
use crate::unwind::Position;
use crate::unwind::arch::instructions::{analyze_with, call_before};
use crate::unwind::{Code, Convention, HeuristicRule};

const MAX_STUBS: usize = 2048;
const PREFIX_OF_26: &str = "Stub Generator ";
const SUFFIX_OF_27: &str = " (stub gen)";
const RETRY_AFTER: Duration = Duration::from_millis(100);
const MAX_SEARCHES: u32 = 3;
/// Stubs jump into each other, so this much is read on either side of an address.
const WINDOW: u64 = 16 << 10;

/// The stub routines.
pub struct Stubs {
    /// Where the list's head may be.
    data: Range<u64>,
    head: Option<u64>,
    searches: u32,
    read_at: Monotonic,
    /// Sorted by address.
    all: Vec<(Range<u64>, String)>,
    continuation_entry: Option<u64>,
}

impl Stubs {
    pub fn new(data: Range<u64>) -> Self {
        Self {
            data,
            head: None,
            searches: 0,
            read_at: Monotonic(0),
            all: Vec::new(),
            continuation_entry: None,
        }
    }

    /// The code and the name of the stub at `address`. The compilers add stubs late, so a miss reads the list again.
    pub fn find(&mut self, address: u64, cache: &CodeCache, vm: &VmReader) -> Option<&(Range<u64>, String)> {
        let position =
            |all: &[(Range<u64>, String)]| all.iter().position(|(range, _)| range.contains(&address));
        if position(&self.all).is_none() {
            self.read_if_due(cache, vm);
        }
        self.all.get(position(&self.all)?)
    }

    /// The offset of `JavaThread::_cont_entry`. Where the tables leave it out, the return barrier has it.
    pub fn continuation_entry(&mut self, cache: &CodeCache, vm: &VmReader) -> Option<u64> {
        if vm.layout.release >= 19 && vm.layout.continuation_entry.or(self.continuation_entry).is_none() {
            self.read_if_due(cache, vm);
        }
        vm.layout.continuation_entry.or(self.continuation_entry)
    }

    fn read_if_due(&mut self, cache: &CodeCache, vm: &VmReader) {
        if Monotonic::now() - self.read_at > RETRY_AFTER {
            self.read_at = Monotonic::now();
            self.read(cache, vm);
        }
    }

    /// Whether a stub that is not in the list now may be later.
    pub fn may_learn_more(&self) -> bool {
        self.head.is_some() || self.searches < MAX_SEARCHES
    }

    fn read(&mut self, cache: &CodeCache, vm: &VmReader) {
        if self.head.is_none() && self.searches < MAX_SEARCHES {
            self.searches += 1;
            self.head = self.search(cache, vm);
        }
        let mut next = self.head.and_then(|head| vm.memory.word(head, 0));
        let mut all = Vec::new();
        while all.len() < MAX_STUBS
            && let Some((following, name, range)) = next.and_then(|address| descriptor(address, cache, vm))
        {
            all.push((range, vm.memory.label(name).as_deref().map_or("stub", plain_name).to_owned()));
            next = Some(following);
        }
        if all.len() > self.all.len() {
            all.sort_by_key(|(range, _)| range.start);
            let mut continuations = all.iter().filter(|(_, name)| is_continuation(name));
            self.continuation_entry =
                continuations.find_map(|(range, _)| arch::stubs::continuation_entry_offset(range.start, vm));
            self.all = all;
        }
    }

    fn search(&self, cache: &CodeCache, vm: &VmReader) -> Option<u64> {
        let start = self.data.start.checked_next_multiple_of(8)?;
        let bytes = vm.memory.some_bytes(start, self.data.end.saturating_sub(start));
        let is_head = |&pointer: &u64| {
            // The descriptors come from malloc, so they are aligned and outside both the library and the code cache.
            let is_plausible = (1 << 20..USER_ADDRESS_END).contains(&pointer)
                && pointer.is_multiple_of(8)
                && !cache.contains(pointer);
            is_plausible
                && !self.data.contains(&pointer)
                && std::iter::successors(Some(pointer), |&at| Some(descriptor(at, cache, vm)?.0))
                    .nth(8)
                    .is_some()
                && vm.memory.word(pointer, 8).and_then(|group| vm.memory.label(group)).is_some()
        };
        let index = bytes.as_chunks::<8>().0.iter().position(|word| is_head(&u64::from_le_bytes(*word)))?;
        Some(start + 8 * index as u64)
    }

    /// The unwind rules of a stub at `address`. None if the code cannot be read, or if it is meant as a
    /// return address and no call ends there.
    pub fn rules(
        &self,
        blob: &Blob,
        address: u64,
        position: Position,
        vm: &VmReader,
    ) -> Option<Vec<UnwindRule>> {
        let start = address.saturating_sub(WINDOW).max(blob.code);
        let bytes = vm
            .memory
            .record(start, address.saturating_add(WINDOW).min(blob.extent.end).checked_sub(start)?)?
            .0;
        let is_return = position == Position::AfterCall;
        if is_return && call_before(&bytes, start, address).is_none() {
            return None;
        }
        let mut starts: Vec<u64> = self.all.iter().map(|(range, _)| range.start).chain([blob.code]).collect();
        starts.sort_unstable();
        let code = Code { function_starts: &starts, ..Code::bare(&bytes, start) };
        let heuristic = match analyze_with(Convention::Any, &code, address, position) {
            Some(HeuristicRule::Frame(offsets)) => Some(UnwindRule::Offsets(offsets)),
            Some(HeuristicRule::Unusual(rule)) => Some(UnwindRule::Unusual(rule)),
            _ => None,
        };
        Some(arch::stubs::rules(blob, &code, address, position, heuristic))
    }
}

/// The next descriptor, the name and the code of the `StubCodeDesc` at `address`.
fn descriptor(address: u64, cache: &CodeCache, vm: &VmReader) -> Option<(u64, u64, Range<u64>)> {
    // Its members are next, group, name, begin and end. JDK 8 has an index before the last two.
    let code = if vm.layout.release == 8 { 32 } else { 24 };
    let record = vm.memory.record(address, code + 16)?;
    let range = record.word(code)?..record.word(code + 8)?;
    cache.contains(range.start).then_some((record.word(0)?, record.word(16)?, range))
}

/// Whether a stub thaws the frames of a virtual thread.
pub fn is_continuation(name: &str) -> bool {
    name.starts_with("Cont ") || name.starts_with("cont_")
}

/// Whether the blob called `name` has routines that are in the list.
pub fn holds_routines(name: &str) -> bool {
    name.starts_with("StubRoutines") || name.starts_with(PREFIX_OF_26) || name.ends_with(SUFFIX_OF_27)
}

/// A routine's name as JDK 25 has it, so that profiles of different JDKs compare.
fn plain_name(name: &str) -> &str {
    let newer = name.strip_prefix(PREFIX_OF_26).or_else(|| name.strip_suffix(SUFFIX_OF_27));
    newer.map_or(name, |it| it.strip_suffix("_stub").unwrap_or(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routines_have_one_name_in_all_releases() {
        for plain in ["call_stub", "jbyte_disjoint_arraycopy", "cont_thaw"] {
            let names = [
                plain.to_owned(),
                format!("Stub Generator {plain}_stub"),
                format!("{plain}_stub (stub gen)"),
            ];
            assert_eq!(names.each_ref().map(|it| plain_name(it)), [plain; 3]);
        }
        assert!(
            ["StubRoutines (1)", "Stub Generator final_blob", "final_blob (stub gen)"]
                .into_iter()
                .all(holds_routines)
        );
    }
}
