//! Names the stubs of the procedure linkage table, which most linkers give no symbols.

use std::collections::HashMap;

use super::demangle::demangle;
use crate::elf::{Image, imports, plt_stubs};

/// The imports of one image, by their GOT slots.
pub struct Plt(HashMap<u64, Box<str>>);

impl Plt {
    pub fn new(image: &Image) -> Self {
        let all = imports(image.bytes(), &image.layout);
        Self(all.into_iter().map(|import| (import.slot, import.symbol.into())).collect())
    }

    /// `function@plt`, if `address` is in that function's stub.
    pub fn name(&self, image: &Image, address: u64) -> Option<String> {
        let slot = plt_stubs::slot_of_stub_at(image, address)?;
        Some(format!("{}@plt", demangle(self.0.get(&slot)?)))
    }
}
