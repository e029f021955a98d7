//! Finds the blob of generated code that holds an address.

use std::ops::Range;

use super::layout::HeapsLayout;
use crate::runtime::Memory;

const MAX_HEAPS: u64 = 8;
const FREE_SEGMENT: u8 = 0xff;
/// The segment map is read backwards in windows of this size. One covers 512 KiB of code as a rule.
const WINDOW: u64 = 4096;
const MAX_WINDOWS: usize = 32;

struct CodeHeap {
    /// All that is reserved for it.
    range: Range<u64>,
    segment_map: u64,
    log2_segment_size: u32,
}

/// The VM's code heaps. They never move once the VM has started.
pub struct CodeCache(Vec<CodeHeap>);

impl CodeCache {
    pub fn read(layout: &HeapsLayout, memory: &Memory) -> Option<Self> {
        let root = memory.word(layout.root, 0)?;
        let addresses = match layout.array {
            None => vec![root],
            Some((length, data)) => {
                let (length, data) =
                    (memory.integer(root, length, 4)?.min(MAX_HEAPS), memory.word(root, data)?);
                (0..length).map(|index| memory.word(data, 8 * index)).collect::<Option<_>>()?
            }
        };
        let heaps = addresses.into_iter().map(|heap| {
            Some(CodeHeap {
                range: memory.word(heap, layout.memory + layout.space_low)?
                    ..memory.word(heap, layout.memory + layout.space_limit)?,
                segment_map: memory.word(heap, layout.segment_map + layout.space_low)?,
                log2_segment_size: layout
                    .log2_segment_size
                    .at(memory, heap)
                    .filter(|bits| (3..=20).contains(bits))? as u32,
            })
        });
        heaps.collect::<Option<_>>().map(Self)
    }

    #[inline]
    pub fn contains(&self, address: u64) -> bool {
        self.0.iter().any(|heap| heap.range.contains(&address))
    }

    /// The address of the blob whose block holds `address`.
    pub fn blob_at(&self, address: u64, layout: &HeapsLayout, memory: &Memory) -> Option<u64> {
        let heap = self.0.iter().find(|heap| heap.range.contains(&address))?;
        let mut segment = (address - heap.range.start) >> heap.log2_segment_size;
        // Each byte of the map says how many segments to step back. The block's first says 0.
        for _ in 0..MAX_WINDOWS {
            let first = segment.saturating_sub(WINDOW - 1);
            let window = memory.record(heap.segment_map.checked_add(first)?, segment - first + 1)?;
            while segment >= first {
                match window.0[(segment - first) as usize] {
                    0 => {
                        return (heap.range.start + (segment << heap.log2_segment_size))
                            .checked_add(layout.block_bytes);
                    }
                    FREE_SEGMENT => return None,
                    step => segment = segment.checked_sub(step.into())?,
                }
            }
        }
        None
    }
}
