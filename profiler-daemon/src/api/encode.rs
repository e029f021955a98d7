//! Turns answers into bytes, each once the budget has granted its measured size. All of it blocks.

use std::io::{self, Write};

use prost::Message;
use serde::Serialize;

use super::error::ApiError;
use crate::budget::{Budget, heap_growth};

/// Each of `rows` as a protocol has it. `later` is what such a row will take besides, where nobody can ask.
///
/// Targets choose how long names and labels are, so each row is first made alone, and measured.
pub(super) fn rows<T, Row>(
    budget: &Budget,
    rows: Vec<T>,
    convert: impl Fn(&T) -> Row,
    later: impl Fn(&Row) -> usize,
) -> Result<Vec<Row>, ApiError> {
    let bytes = |row| {
        let (row, heap) = heap_growth(|| convert(row));
        // The allocator rounds small blocks up by about half.
        size_of::<Row>() + heap.unsigned_abs() * 3 / 2 + later(&row)
    };
    budget.replies().reserve(rows.iter().map(bytes).sum())?;
    Ok(rows.iter().map(convert).collect())
}

/// `message` in binary. It is taken, so that it is gone before any further encoding.
pub(super) fn protobuf(budget: &Budget, message: impl Message) -> Result<Vec<u8>, ApiError> {
    budget.replies().reserve(message.encoded_len())?;
    Ok(message.encode_to_vec())
}

/// `value` as JSON. It is written twice, since escapes make the length hard to foresee.
pub(super) fn json(budget: &Budget, value: &impl Serialize) -> Result<Vec<u8>, ApiError> {
    let mut length = Length(0);
    serde_json::to_writer(&mut length, value).map_err(ApiError::internal)?;
    budget.replies().reserve(length.0)?;
    let mut bytes = Vec::with_capacity(length.0);
    serde_json::to_writer(&mut bytes, value).map_err(ApiError::internal)?;
    Ok(bytes)
}

/// Counts what is written to it.
struct Length(usize);

impl Write for Length {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
