//! Finds where functions without a symbol begin, by their unwind information.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::file::with_page_limit;
use crate::address::{ElfAddress, FileOffset};
use crate::budget::{Budget, Hold, Part, heap_growth};
use crate::elf::Image;
use crate::unwind::Cfi;

/// Beyond this, all are forgotten.
const MAX_KNOWN: usize = 1 << 14;

/// Those of one file.
pub struct UnnamedFunctions {
    index: Option<Index>,
    held: Hold,
}

#[derive(Default)]
struct Index {
    cfi: Cfi,
    /// The end of each function that has been looked up, by its start.
    known: BTreeMap<u64, u64>,
}

impl Index {
    fn known_start(&self, address: u64) -> Option<u64> {
        self.known.range(..=address).next_back().filter(|(_, end)| address < **end).map(|(start, _)| *start)
    }

    fn look_up(&mut self, image: &Image, address: u64) -> Option<u64> {
        self.known_start(address).or_else(|| {
            let function = self.cfi.function(image, address)?;
            if self.known.len() >= MAX_KNOWN {
                self.known.clear();
            }
            self.known.insert(function.start, function.end);
            Some(function.start)
        })
    }
}

impl UnnamedFunctions {
    pub fn new(budget: &Budget) -> Self {
        Self { index: None, held: budget.hold(Part::Symbols, 0) }
    }

    /// For each of `offsets` in `image`, the offset at which its function begins.
    pub fn starts(&mut self, image: &Arc<Image>, offsets: &[u64]) -> Option<Vec<Option<u64>>> {
        let (mut index, held) = (self.index.take().unwrap_or_default(), self.held.bytes());
        self.held.set(0);
        let mut places: Vec<_> =
            offsets.iter().map(|&it| Some(image.layout.address_of(FileOffset(it))?.0)).collect();
        let (starts, growth, index) = image.read(move |image| {
            let ((), growth) = heap_growth(|| {
                for place in with_page_limit(&mut places, image) {
                    let start = place.and_then(|address| index.look_up(image, address));
                    *place = start.and_then(|start| Some(image.layout.offset_of(ElfAddress(start))?.0));
                }
            });
            (places, growth, index)
        })?;
        self.index = Some(index);
        self.held.set(held.saturating_add_signed(growth));
        Some(starts)
    }

    /// What has been found takes this much.
    pub fn bytes(&self) -> usize {
        self.held.bytes()
    }

    pub fn forget(&mut self) {
        self.index = None;
        self.held.set(0);
    }
}
