//! The code that processes have mapped: their address spaces, the binaries behind those, and cached unwind rules.

mod cache;
mod code_map;
mod generated;
mod keep_open;
mod locate;
mod module;
mod moved_text;
mod pruning;
mod sites;
mod space;
mod tables;

pub use cache::Modules;
pub use code_map::{CodeNames, NativeFrame, ProcessCode, SharedUpdates};
pub use generated::GeneratedCode;
pub use locate::Locator;
pub use module::Module;
pub use pruning::Pruning;
pub use space::{AddressRange, AddressSpace, MmapCall};
pub use tables::{BuiltBy, CodeTables, TableReader, TableSite};
