//! CPython 3.9 to 3.14. docs/python.md says what is read, and what is left out.
//!
//! The interpreter is ordinary native code, so the native walk comes first. A sample brings its [`Chain`] of
//! Python frames along, which then take the place of the interpreter's own.

mod binary;
mod chain;
mod code;
mod codes;
mod layout;
mod lines;
mod placement;
mod process;
mod validation;

pub use binary::{Interpreter, Verdict, has_python_name, has_python_section};
pub use chain::Chain;
pub use lines::Lines;
pub use placement::{NativeFrame, NativeStack};
pub use process::{Markers, Python};
