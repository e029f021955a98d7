//! Walks the stacks of a HotSpot JVM from outside, with nothing loaded into it.
//!
//! The VM describes its own structures in tables that it exports for debuggers. `docs/java.md` tells how
//! a frame is read from them, and how a name is confirmed.

mod blob;
mod climb;
mod code_cache;
mod compiled;
mod heap;
mod interpreter;
mod jvm;
mod layout;
mod lookup;
mod method;
mod names;
mod outlook;
mod redefinition;
mod scopes;
mod site;
mod stream;
mod stubs;
mod sweeper;
mod threads;
mod unloading;
mod vm_structs;
mod walker;

pub use jvm::{Attach, Jvm, is_libjvm};
pub use threads::{ThreadClues, ThreadFacts};
pub use walker::Walker;
