//! How large the pieces of history are that are held in memory whole, and what it takes to merge them.

use super::archive::Limits;
use crate::budget::{MIB, Plan};

/// A merge takes at most this many times the stored size of its inputs.
const UNPACKED_FACTOR: usize = 40;
/// What zstd takes at the level of merged segments.
const COMPRESSOR_BYTES: usize = 3 * MIB;
/// A call in a dictionary that is being added to.
const CALL_BYTES: usize = 32;

#[derive(Clone, Copy)]
pub struct Sizes {
    pub block_rows: u64,
    /// The bytes of a log's dictionary, and of what one block adds to a merged segment's.
    pub log_dictionary: usize,
    pub merged_dictionary: usize,
    /// The most that a merge of such pieces takes.
    merging: usize,
}

impl Sizes {
    pub fn new(limits: &Limits, plan: &Plan) -> Self {
        // Without a folder, segments fill the memory that merges would otherwise have.
        let bytes = limits.bytes / if limits.folder.is_some() { 1 } else { 2 };
        Self {
            block_rows: (bytes as u64 / 1000).clamp(8000, 128_000),
            log_dictionary: (bytes / 8).clamp(MIB, 32 * MIB),
            merged_dictionary: (bytes / 6).clamp(2 * MIB, 48 * MIB),
            merging: ((bytes / 3 * 2).clamp(4 * MIB, 160 * MIB) + 7 * MIB).min(plan.limit / 3),
        }
    }

    /// The memory to reserve for a merge of segments that are `stored` in so many bytes.
    pub fn before_merge(&self, stored: u64) -> usize {
        self.merging.min(UNPACKED_FACTOR * stored as usize)
    }

    /// The memory that a merge is about to take, by the bytes of its `drafts` and of the `input`'s and the `output`'s
    /// dictionary. Encoding a draft takes as much again, and may add all that its inputs have to the output's.
    pub fn during_merge(drafts: usize, input: usize, output: usize) -> usize {
        2 * drafts + 3 * input + output * 3 / 2 + COMPRESSOR_BYTES
    }

    /// Whether one block may add so many `calls` to a dictionary.
    pub fn has_room_for_calls(&self, calls: usize) -> bool {
        calls * CALL_BYTES <= self.log_dictionary
    }
}
