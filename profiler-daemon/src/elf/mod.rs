//! Reads ELF files. They come from targets, so any of them may be corrupt, or change while it is read.

mod debug_file;
mod functions;
mod image;
mod imports;
mod layout;
pub mod plt_stubs;
mod root;
mod sigbus;

pub use functions::{FunctionSymbol, SymbolTable};
pub use image::{Identity, Image};
pub use imports::{Import, RelocationTable, defines_function, imports};
pub use layout::{Layout, Section};
pub use root::{Root, open_regular};
