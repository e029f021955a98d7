//! Names the stubs of the procedure linkage table, which most linkers give no symbols.

use std::collections::HashMap;
use std::ops::Range;

use super::demangle::demangle;
use crate::address::ElfAddress;
use crate::elf::{Image, imports};

/// Where the names of one image's imports are in its file, by their GOT slots.
pub struct Plt(HashMap<ElfAddress, Range<usize>>);

impl Plt {
    pub fn new(image: &Image) -> Self {
        let place = |name: &str| {
            let start = name.as_ptr().addr() - image.bytes().as_ptr().addr();
            start..start + name.len()
        };
        Self(imports(image).iter().map(|it| (it.slot, place(it.symbol))).collect())
    }

    /// `function@plt`, for the stub that jumps through `slot`.
    pub fn name(&self, image: &Image, slot: ElfAddress) -> Option<String> {
        let symbol = std::str::from_utf8(image.bytes().get(self.0.get(&slot)?.clone())?).ok()?;
        Some(format!("{}@plt", demangle(symbol.get(..symbol.floor_char_boundary(64 << 10))?)))
    }
}
