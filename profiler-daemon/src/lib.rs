//! An eBPF system profiler: stacks are copied in the kernel, then unwound, named and served here.
//!
//! `docs/architecture.md` shows how the modules fit together.

pub mod aarch64;
mod address;
pub mod analysis;
mod api;
pub mod budget;
pub mod capture;
pub mod cli;
mod debuginfod;
pub mod elf;
pub mod engine;
mod export;
pub mod formats;
#[cfg(test)]
mod fuzz;
pub mod history;
mod hooks;
pub mod host;
mod labels;
pub mod model;
mod modules;
pub mod process;
pub mod runtime;
pub mod store;
pub mod symbols;
pub mod sync;
pub mod target;
mod text_file;
pub mod time;
pub mod trace;
mod units;
pub mod unwind;
