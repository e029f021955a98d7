//! Any JIT compiler that lists its code in a perf map, `/tmp/perf-PID.map`.
//!
//! The map gives names, and the native unwinder reads the instructions. V8's code does not keep the C calling
//! convention that this rests on, so it has an unwinder of its own.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod file;
mod follower;
#[cfg(test)]
pub(super) mod fuzz;
mod instance;
mod names;
mod origin;
mod reopen;
mod table;
mod v8;

use self::follower::Follower;
use super::{Loader, Trigger};
use crate::model::Language;

static LANGUAGE: Language = Language {
    name: "jit",
    title: "JIT",
    // OTLP's conventions name runtimes, and a perf map does not say whose it is.
    frame_type: "jit",
    hue: (295, 52),
    rgb: |shade| [205 + shade / 2, 140 + shade, 230],
    has_dotted_names: false,
    has_overloads: false,
    source_endings: &[".js", ".mjs", ".cjs", ".ts"],
    origin: origin::of,
};

pub const LOADER: Loader = Loader {
    name: "jit",
    title: "JIT",
    language: &LANGUAGE,
    trigger: Trigger::GeneratedCode { attach: instance::attach, diagnose: instance::diagnose },
    launcher: None,
};
