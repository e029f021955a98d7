//! The debug information of compiled methods: which methods are inlined at an address.

use std::ops::Range;

use super::blob::Nmethod;
use super::jvm::VmReader;
use super::layout::NmethodLayout;
use super::method::Spot;
use super::stream::Stream;
use super::vm_structs::Field;
use crate::runtime::{Memory, Record};

/// The compilers inline some tens of levels; method handles take more.
const MAX_DEPTH: usize = 256;
/// A scope is six numbers of at most five bytes.
const SCOPE_BYTES: u64 = 30;
const WINDOW_BYTES: u64 = 512;
/// Under `-XX:+DebugNonSafepoints`, one of a method's first entries is not a safepoint's.
const FIRST_ENTRIES: usize = 16;
const MAX_SAFEPOINTS: usize = 512;

/// A compiled method's entries, each with its offset in the code and that of its innermost scope, in order.
pub struct PcDescs<'a> {
    table: Record,
    layout: &'a NmethodLayout,
}

/// One level of inlining.
struct Scope {
    method: u64,
    bytecode_index: u16,
    /// Whether it lists locals, operands or monitors, which only a safepoint's does.
    has_values: bool,
}

impl<'a> PcDescs<'a> {
    /// None if they cannot be read.
    pub fn read(nmethod: &Nmethod, vm: &'a VmReader) -> Option<Self> {
        let length = nmethod.pcs.end.saturating_sub(nmethod.pcs.start);
        let is_empty = nmethod.is_native || length == 0;
        let table =
            if is_empty { Record(Vec::new()) } else { vm.memory.record(nmethod.pcs.start, length)? };
        Some(Self { table, layout: &vm.layout.nmethod })
    }

    fn entries(&self) -> impl Iterator<Item = (i64, u64)> {
        let Self { table, layout } = self;
        table.0.chunks_exact(layout.pc_desc_bytes.max(1) as usize).map_while(|entry| {
            let value =
                |field: Field| Some(u32::from_le_bytes(*entry.get(field.offset as usize..)?.first_chunk()?));
            Some((value(layout.pc_desc_pc)?.cast_signed().into(), value(layout.pc_desc_scope)?.into()))
        })
    }

    /// Whether an entry is for this very `offset`, as for every call and safepoint.
    pub fn has(&self, offset: u64) -> bool {
        self.entries().any(|(pc, _)| pc == offset.cast_signed())
    }

    /// The offsets that have an entry, if an entry describes no instruction but its own and there are not too many.
    pub fn safepoints(&self, vm: &VmReader) -> Option<Box<[u32]>> {
        let is_short = self.entries().nth(MAX_SAFEPOINTS).is_none();
        (is_short && !vm.debugs_non_safepoints)
            .then(|| self.entries().filter_map(|(pc, _)| pc.try_into().ok()).collect())
    }

    /// The address of each method at `offset` and the place in it, innermost first.
    ///
    /// By default only safepoints have entries. The next one says nothing about the code before it, since a
    /// whole loop of another method may lie in between.
    pub fn methods(&self, nmethod: &Nmethod, offset: u64, vm: &VmReader) -> Option<Vec<(u64, Spot)>> {
        if nmethod.is_native {
            return Some(vec![(nmethod.method, Spot::Edge)]);
        }
        let mut reader =
            ScopeReader { nmethod, vm, scopes: TableWindow::default(), metadata: TableWindow::default() };
        match self.entries().find(|&(pc, _)| pc >= offset.cast_signed()) {
            Some((pc, scope))
                if scope != 0 && (pc == offset.cast_signed() || self.covers_all_code(&mut reader)?) =>
            {
                Some(
                    reader
                        .chain(scope)?
                        .iter()
                        .map(|it| (it.method, Spot::Bytecode(it.bytecode_index)))
                        .collect(),
                )
            }
            _ => Some(vec![(nmethod.method, Spot::Unknown)]),
        }
    }

    /// Whether each entry describes the instructions up to it. The flag alone does not tell, since other
    /// profilers turn it on in a JVM that has compiled much already.
    fn covers_all_code(&self, reader: &mut ScopeReader<'_>) -> Option<bool> {
        if !reader.vm.debugs_non_safepoints {
            return Some(false);
        }
        for (_, scope) in self.entries().filter(|&(_, scope)| scope != 0).take(FIRST_ENTRIES) {
            if !reader.chain(scope)?.iter().any(|scope| scope.has_values) {
                return Some(true);
            }
        }
        Some(false)
    }
}

struct ScopeReader<'a> {
    nmethod: &'a Nmethod,
    vm: &'a VmReader,
    scopes: TableWindow,
    metadata: TableWindow,
}

impl ScopeReader<'_> {
    /// The scope at `offset` and its callers.
    fn chain(&mut self, mut offset: u64) -> Option<Vec<Scope>> {
        let (nmethod, memory, mut found) = (self.nmethod, &self.vm.memory, Vec::new());
        while offset != 0 && found.len() < MAX_DEPTH {
            let bytes = self.scopes.at(nmethod.scopes, offset, SCOPE_BYTES, memory)?;
            let mut stream = Stream::new(bytes, self.vm.layout.dialect);
            let [caller, method, index, locals, operands, monitors] = [(); 6].map(|()| stream.unsigned());
            // Both indices are stored plus one; a bytecode index of -1 is the method's entry.
            let method =
                self.metadata.at(nmethod.metadata, 8 * u64::from(method?.checked_sub(1)?), 8, memory)?;
            found.push(Scope {
                method: u64::from_le_bytes(*method.first_chunk()?),
                bytecode_index: index?.saturating_sub(1) as u16,
                has_values: locals? | operands? | monitors? != 0,
            });
            offset = caller?.into();
        }
        // Anything else at the outer end means that the tables were misread.
        (offset == 0 && found.last()?.method == nmethod.method).then_some(found)
    }
}

/// A part of one table. Callers come before their callees in both, so one read serves several levels.
#[derive(Default)]
struct TableWindow {
    offsets: Range<u64>,
    bytes: Vec<u8>,
}

impl TableWindow {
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
