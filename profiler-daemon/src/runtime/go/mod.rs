//! Go, from release 1.18: rules, names, lines and inlined frames from the tables that its own runtime uses.
//!
//! All of that belongs to the binary, so Go's frames are sites like any native ones. What belongs to a thread
//! travels with its samples, and `unwind` follows that between the stacks.

mod assembly;
mod binary;
mod module_data;
mod pclntab;
mod thread;

pub use binary::{Binary, Program, Site};
pub use thread::Stacks;
