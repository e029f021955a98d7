//! Reads the targets of a jump table.

use super::Code;
use super::machine::Value;

/// The most entries read from a table of known length.
const MOST_ENTRIES: usize = 1024;
/// The most entries read from a table whose end is a guess.
const MOST_GUESSED_ENTRIES: usize = 256;

/// Where a jump to `destination` may lead, in the table's order; nowhere if that is not a table's entry.
///
/// Without a `length`, the table is taken to end at the first entry that leads out of the code.
pub(super) fn targets(code: &Code<'_>, destination: Value, length: Option<usize>) -> Vec<u64> {
    let (Value::RelativeTarget(table) | Value::AbsoluteTarget(table)) = destination else {
        return Vec::new();
    };
    let bytes = (code.data)(table).unwrap_or_else(|| code.bytes_from(table));
    let length = length.map_or(MOST_GUESSED_ENTRIES, |length| length.min(MOST_ENTRIES));
    let in_code = |target: &u64| code.contains(*target);
    if matches!(destination, Value::RelativeTarget(_)) {
        let target = |entry: &[u8; 4]| table.wrapping_add_signed(i32::from_le_bytes(*entry).into());
        bytes.as_chunks().0.iter().take(length).map(target).take_while(in_code).collect()
    } else {
        bytes.as_chunks().0.iter().take(length).copied().map(u64::from_le_bytes).take_while(in_code).collect()
    }
}
