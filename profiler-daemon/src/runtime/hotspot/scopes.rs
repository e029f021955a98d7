//! The debug information of compiled methods: which methods are inlined at an address.

use std::ops::Range;

use super::blob::Nmethod;
use super::jvm::Reader;
use super::stream::Stream;
use crate::runtime::Memory;

/// The compilers inline some tens of levels; method handles take more.
const MAX_DEPTH: usize = 256;
/// A scope begins with three numbers of at most five bytes.
const SCOPE_HEAD_BYTES: u64 = 15;
const WINDOW_BYTES: u64 = 512;

/// The entry that describes an address.
#[derive(Clone, Copy)]
pub struct PcDesc {
    /// Whether it is for this very address, as for every call and safepoint, and not a later one.
    pub is_exact: bool,
    scope: u64,
}

/// The first entry at or after `offset` in the code. Without one, an entry with no scope.
pub fn pc_desc(nmethod: &Nmethod, offset: u64, vm: &Reader) -> Option<PcDesc> {
    let layout = &vm.layout.nmethod;
    let length = nmethod.pcs.end.saturating_sub(nmethod.pcs.start);
    if nmethod.is_native || length == 0 {
        return Some(PcDesc { is_exact: false, scope: 0 });
    }
    let table = vm.memory.record(nmethod.pcs.start, length)?;
    let entries = (0..length / layout.pc_desc_bytes).map(|index| index * layout.pc_desc_bytes);
    let value = |entry: u64, field: super::vm_structs::Field| {
        table.integer(entry + field.offset, 4).map(|it| i64::from(it as i32))
    };
    for entry in entries {
        let pc = value(entry, layout.pc_desc_pc)?;
        if pc >= offset.cast_signed() {
            return Some(PcDesc {
                is_exact: pc == offset.cast_signed(),
                scope: value(entry, layout.pc_desc_scope)?.try_into().ok()?,
            });
        }
    }
    Some(PcDesc { is_exact: false, scope: 0 })
}

/// The address of each method at `desc` and the index of its bytecode, innermost first.
pub fn methods(nmethod: &Nmethod, desc: PcDesc, vm: &Reader) -> Option<Vec<(u64, u16)>> {
    if desc.scope == 0 {
        return Some(vec![(nmethod.method, 0)]);
    }
    let (mut found, mut scope) = (Vec::new(), desc.scope);
    let (mut scopes, mut metadata) = (Window::default(), Window::default());
    while scope != 0 && found.len() < MAX_DEPTH {
        let head = scopes.at(nmethod.scopes, scope, SCOPE_HEAD_BYTES, &vm.memory)?;
        let mut stream = Stream::new(head, vm.layout.dialect);
        let (caller, method, index) = (stream.unsigned()?, stream.unsigned()?, stream.unsigned()?);
        // Both indices are stored plus one; a bytecode index of -1 is the method's entry.
        let method = metadata.at(nmethod.metadata, 8 * u64::from(method.checked_sub(1)?), 8, &vm.memory)?;
        found.push((u64::from_le_bytes(*method.first_chunk()?), index.saturating_sub(1) as u16));
        scope = caller.into();
    }
    // Anything else at the outer end means that the tables were misread.
    (scope == 0 && found.last()?.0 == nmethod.method).then_some(found)
}

/// A part of one table. Callers come before their callees in both, so one read serves several levels.
#[derive(Default)]
struct Window {
    offsets: Range<u64>,
    bytes: Vec<u8>,
}

impl Window {
    /// Up to `length` bytes at `offset` in the table at `table`.
    fn at(&mut self, table: u64, offset: u64, length: u64, memory: &Memory) -> Option<&[u8]> {
        if offset < self.offsets.start || offset + length > self.offsets.end {
            self.offsets = offset.saturating_sub(WINDOW_BYTES)..offset + length;
            let Range { start, end } = self.offsets;
            self.bytes = memory.some_bytes(table.checked_add(start).filter(|_| table != 0)?, end - start);
        }
        let rest = self.bytes.get((offset - self.offsets.start) as usize..)?;
        Some(&rest[..rest.len().min(length as usize)])
    }
}
