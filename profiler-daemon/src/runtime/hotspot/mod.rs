//! Walks the stacks of a HotSpot JVM from outside, with nothing loaded into it.
//!
//! The VM describes its own structures in tables that it exports for debuggers. `docs/architecture.md` tells how
//! a frame is read from them, and how a name is confirmed.

#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
mod arch;
mod blob;
mod code_cache;
mod counters;
mod fast_path;
#[cfg(test)]
pub(super) mod fuzz;
mod heap;
mod instance;
mod interpreter;
mod jvm;
mod launcher;
mod layout;
mod lookup;
mod method;
mod names;
mod origin;
mod redefinition;
mod scopes;
mod site;
mod stack_chunks;
mod stream;
mod stubs;
mod sweeper;
mod threads;
mod unloading;
mod unwinder;
mod vm_structs;

use self::jvm::Jvm;
use self::unwinder::JvmUnwinder;
use super::{Loader, Trigger};
use crate::model::Language;

/// The file that holds the VM.
pub const LIBRARY: &str = "libjvm.so";

static LANGUAGE: Language = Language {
    name: "java",
    title: "Java",
    frame_type: "jvm",
    hue: (135, 46),
    rgb: |shade| [70 + shade, 190 + shade / 2, 80 + shade],
    has_dotted_names: true,
    has_overloads: true,
    source_endings: &[".java", ".kt", ".scala", ".groovy", ".clj"],
    origin: origin::of,
};

pub const LOADER: Loader = Loader {
    name: "hotspot",
    title: "JVM",
    language: &LANGUAGE,
    trigger: Trigger::File {
        has_name: |path| path.file_name().is_some_and(|name| name == LIBRARY),
        may_be_embedded: |_| false,
        examine: instance::examine,
    },
    launcher: Some(launcher::LAUNCHER),
};
