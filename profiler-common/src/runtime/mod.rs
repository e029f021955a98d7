//! What the BPF programs know of each language runtime.

pub mod go;
pub mod hotspot;
pub mod python;
pub mod ruby;

/// Each [`FrameWalker`](crate::FrameWalker), at its slot. Its BPF programs are `NAME_frames` and `NAME_wait_frames`.
pub const WALKERS: [&str; 2] = ["python", "ruby"];
