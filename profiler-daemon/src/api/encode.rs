//! Turns answers into bytes, each once the budget has granted its measured size. All of it blocks.

use std::io::{self, Write};

use prost::Message;
use serde::Serialize;

use super::error::ApiError;
use crate::formats::reserve;

/// `message` in binary. It is taken, so that it is gone before any further encoding.
pub(super) fn protobuf(message: impl Message) -> Result<Vec<u8>, ApiError> {
    reserve(message.encoded_len())?;
    Ok(message.encode_to_vec())
}

/// `value` as JSON. It is written twice, since escapes make the length hard to foresee.
pub(super) fn json(value: &impl Serialize) -> Result<Vec<u8>, ApiError> {
    let mut length = Length(0);
    serde_json::to_writer(&mut length, value).map_err(ApiError::internal)?;
    reserve(length.0)?;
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
