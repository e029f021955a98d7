//! The sources of tools, and the tools that build the BPF object.

pub mod apt;
pub mod conda;
pub mod debian;
pub mod linker;
pub mod rust;
