//! Language runtimes, whose frames the native unwinder cannot read. All of them only read the target.
//!
//! Each has a folder, and implements the [`contract`]. `docs/contributing.md` tells how to add one.

mod attached;
mod code_cache;
pub mod command_line;
mod contract;
pub mod doctor;
mod go;
mod hotspot;
mod interpreter;
mod jit;
mod memory;
mod python;
mod registry;
mod ruby;
mod static_data;

#[cfg(test)]
pub(crate) mod fuzz;

pub use attached::Runtimes;
pub use contract::{
    Binary, Context, Instance, Loader, Occasion, Shared, Status, ThreadClues, ThreadFacts, Trigger, Verdict,
    WalkContext,
};
pub use interpreter::NativeStack;
pub use memory::{Memory, Record};
pub use registry::Registry;

use crate::elf::Image;
use crate::modules::TableReader;

/// Every runtime, in order of precedence.
pub const LOADERS: [&Loader; 5] =
    [&hotspot::LOADER, &python::LOADER, &ruby::LOADER, &go::LOADER, &jit::LOADER];

/// The readers for the runtimes whose compilers keep unwind rules and names in tables of their own.
pub const TABLE_READERS: &[TableReader] = &[go::TABLES];

/// The library whose calls of two pthread functions get the thread hooks.
pub const HOOKED_LIBRARY: &str = hotspot::LIBRARY;

/// Whether the functions of `image` get their names from a language's own tables.
pub fn has_own_tables(image: &Image) -> bool {
    TABLE_READERS.iter().any(|reader| (reader.find)(image).is_some())
}

/// Every language whose frames a runtime reads.
pub fn languages() -> [&'static crate::model::Language; LOADERS.len()] {
    LOADERS.map(|loader| loader.language)
}

/// The kind of the frames of the language called `name`.
#[cfg(test)]
pub fn kind_named(name: &str) -> crate::model::FrameKind {
    crate::model::FrameKind::Runtime(languages().into_iter().find(|it| it.name == name).unwrap())
}
