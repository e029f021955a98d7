//! Reads ELF files. They come from targets, so any of them may be corrupt, or change while it is read.

mod debug_file;
mod errand;
mod functions;
mod image;
mod imports;
mod inflate;
mod layout;
mod mapping;
pub mod plt_stubs;
mod root;
mod sigbus;
mod volume;

pub use errand::Hangs;
pub use functions::{FunctionSymbol, SymbolTable};
pub use image::{Fingerprint, Identity, Image, Stamp, memory_file};
pub use imports::{Import, RelocationTable, defines_function, imports};
pub use inflate::{Contents, pour};
pub use layout::{Layout, Section};
pub use mapping::{limit_pages, release_pages};
pub use root::{Handle, Root, open_regular};
pub use volume::Volume;
