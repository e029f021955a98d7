//! Reads a target from outside: `/proc`, its mounts and its memory. Nothing here can hang the caller.

mod blocking;
mod hints;
mod mapping;
mod memory_pool;
pub mod mounts;
pub mod proc;
mod remote_memory;
mod residency;
mod root;
mod volume;

pub use blocking::Hangs;
pub use hints::{Hints, NoHints};
pub use mapping::{Inode, Mapping};
pub use memory_pool::{MemoryPool, ProgramMemory};
pub use remote_memory::{LiveMemory, PageSource, RemoteMemory};
pub use root::{Handle, Root, open_regular};
pub use volume::Volume;
