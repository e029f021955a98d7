//! Turns a copied stack into a list of frames.
//!
//! [`walk`] is a pure function of a sample and a [`CodeMap`], so a recorded sample replays anywhere.

#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
pub mod arch;
mod buffers;
mod cfi;
mod code;
mod expression;
mod fast_path;
mod frame_pointer;
mod offsets;
mod registers;
mod rows;
pub mod rule;
mod sample;
mod stack;
mod switch;
mod tables;
mod walk;

pub use buffers::Buffers;
pub use cfi::{Cfi, function_around};
pub use code::{Call, Code, Convention, HeuristicRule};
pub use expression::{Formula, GeneralRule};
pub use offsets::{Caller, Offsets, PackedOffsets, Saved};
pub use registers::{Position, Registers};
pub use sample::{Attachment, TopSource, UserState};
pub use stack::{Stack, Window};
pub use switch::Switch;
pub use tables::{SiteRule, UnwindTables};
pub use walk::{CodeMap, Cursor, MAX_FRAMES, RuntimeUnwinder, Site, Walk, walk};
