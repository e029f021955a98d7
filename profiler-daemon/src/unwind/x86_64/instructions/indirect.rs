//! Where indirect jumps lead: through a jump table, or from a PLT to the resolver.

use iced_x86::Instruction;

use super::Code;
use super::machine::Value;

/// The most entries read from a table of known length.
const MAX_ENTRIES: usize = 1024;
/// Compilers make no table shorter. Reading past the end would give the next table's entries a wrong base.
const SHORTEST_TABLE: usize = 3;

/// Where a jump to `destination` may lead, in the table's order; nowhere if that is not a table's entry.
///
/// Without a `length`, only the first few entries are given.
pub(super) fn targets(code: &Code<'_>, destination: Value, length: Option<usize>) -> Vec<u64> {
    let (Value::RelativeTarget(table) | Value::AbsoluteTarget(table)) = destination else {
        return Vec::new();
    };
    let bytes = (code.data)(table).unwrap_or_else(|| code.bytes_from(table));
    let length = length.map_or(SHORTEST_TABLE, |length| length.min(MAX_ENTRIES));
    let in_code = |target: &u64| code.contains(*target);
    if matches!(destination, Value::RelativeTarget(_)) {
        let target = |entry: &[u8; 4]| table.wrapping_add_signed(i32::from_le_bytes(*entry).into());
        bytes.as_chunks().0.iter().take(length).map(target).take_while(in_code).collect()
    } else {
        bytes.as_chunks().0.iter().take(length).copied().map(u64::from_le_bytes).take_while(in_code).collect()
    }
}

/// Whether this ends a PLT's header, `push [GOT+8]; jmp [GOT+16]`. The resolver pops two words.
pub(super) fn enters_resolver(code: &Code<'_>, jump: &Instruction) -> bool {
    let [0xff, 0x35, a, b, c, d, ..] = *code.bytes_from(jump.ip().wrapping_sub(6)) else { return false };
    let pushed = jump.ip().wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
    pushed.wrapping_add(8) == jump.ip_rel_memory_address()
}
