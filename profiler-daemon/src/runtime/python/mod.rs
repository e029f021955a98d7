//! CPython 3.9 to 3.14. docs/languages/python.md says what is read, and what is left out.
//!
//! The interpreter is ordinary native code, so the native walk comes first. A sample brings its [`Chain`] of
//! Python frames along, which then take the place of the interpreter's own.

mod binary;
mod chain;
mod code;
#[cfg(test)]
pub(super) mod fuzz;
mod greenlets;
mod instance;
mod launcher;
mod layout;
mod lines;
mod objects;
mod origin;
mod placement;
mod threads;
mod validation;

use self::binary::PythonBuild;
use self::chain::Chain;
use super::{Loader, Trigger};
use crate::model::Language;

static LANGUAGE: Language = Language {
    name: "python",
    title: "Python",
    frame_type: "cpython",
    hue: (54, 85),
    rgb: |shade| [235 + shade / 2, 205 + shade, 60 + shade],
    has_dotted_names: true,
    has_overloads: false,
    source_endings: &[".py"],
    origin: origin::of,
};

pub const LOADER: Loader = Loader {
    name: "cpython",
    title: "Python",
    language: &LANGUAGE,
    trigger: Trigger::File {
        has_name: binary::has_name,
        may_be_embedded: binary::has_section,
        examine: binary::examine,
    },
    launcher: Some(launcher::LAUNCHER),
};
