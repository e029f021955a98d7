//! Reads ELF files. They come from targets, so any of them may be corrupt, or change while it is read.

mod aarch64;
mod architecture;
mod debug_file;
mod debug_sources;
mod dynamic;
mod functions;
mod image;
mod imports;
mod inflate;
mod layout;
pub mod plt_stubs;
mod sigbus;
mod x86_64;

pub use architecture::Architecture;
pub use debug_file::SplitUnit;
pub use debug_sources::{Arrivals, DebugSources, Fetcher};
pub use functions::{FunctionSymbol, SymbolTable};
pub use image::{FileIdentity, FileTime, Fingerprint, Image, memory_file};
pub use imports::{Import, RelocationTable, defines_function, imports};
pub use inflate::{Contents, pour};
pub use layout::{Layout, Section};
