//! Records and settings that cross the kernel boundary.
//!
//! Everything here is `repr(C)` without padding. The BPF object and the daemon are built from the same
//! commit, so the layout carries no version.
#![no_std]

// Each BPF object is built for one architecture of host.
#[cfg_attr(any(target_arch = "aarch64", bpf_target_arch = "aarch64"), path = "aarch64.rs")]
#[cfg_attr(any(target_arch = "x86_64", bpf_target_arch = "x86_64"), path = "x86_64.rs")]
mod arch;
mod hooks;
mod interpreters;
mod label_table;
mod losses;
mod off_cpu;
mod patience;
mod pthread;
mod records;
pub mod runtime;
mod settings;
mod trigger;

pub use arch::*;
pub use hooks::*;
pub use interpreters::*;
pub use label_table::*;
pub use losses::*;
pub use off_cpu::*;
pub use patience::*;
pub use pthread::*;
pub use records::*;
pub use settings::*;
pub use trigger::*;

/// A task's name as the kernel keeps it: at most 15 bytes, padded with zeros.
pub type Comm = [u8; 16];

/// Declares a struct that both sides read as plain bytes.
macro_rules! plain_data {
    ($($item:item)*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy)]
        #[cfg_attr(feature = "user", derive(Debug, bytemuck::Pod, bytemuck::Zeroable))]
        $item
    )*};
}
use plain_data;
