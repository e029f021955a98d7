//! The code that processes have mapped: their address spaces, the binaries behind those, and cached unwind rules.

mod cache;
mod generated;
mod locate;
mod module;
mod space;
mod tenure;

pub use cache::Modules;
pub use generated::GeneratedCode;
pub use locate::Locator;
pub use module::Module;
pub use space::{AddressRange, AddressSpace, MmapCall};
