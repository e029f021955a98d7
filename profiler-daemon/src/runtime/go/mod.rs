//! Go, from release 1.18: rules, names, lines and inlined frames from the tables that its own runtime uses.
//!
//! All of that belongs to the binary, so Go's frames are sites like any native ones. What belongs to a thread
//! travels with its samples, and `unwind` follows that between the stacks.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod binary;
#[cfg(test)]
pub(super) mod fuzz;
mod instance;
mod module_data;
mod origin;
mod pclntab;
mod stack_pointer;
mod thread;

use self::binary::GoTables;
use super::{Loader, Trigger};
use crate::model::Language;
use crate::modules::TableReader;

static LANGUAGE: Language = Language {
    name: "go",
    title: "Go",
    frame_type: "go",
    hue: (180, 58),
    rgb: |shade| [60 + shade, 200 + shade / 2, 200 + shade / 2],
    has_dotted_names: false,
    has_overloads: false,
    source_endings: &[".go", "_amd64.s", "_arm64.s"],
    origin: origin::of,
};

pub const LOADER: Loader = Loader {
    name: "go",
    title: "Go",
    language: &LANGUAGE,
    trigger: Trigger::Tables { examine: instance::examine },
    launcher: None,
};

pub const TABLES: TableReader = TableReader {
    language: &LANGUAGE,
    oldest_release: "1.18",
    find: |image| Some(Box::new(GoTables::find(image)?)),
    has_built: |image| image.layout.section(".go.buildinfo").is_some(),
};
