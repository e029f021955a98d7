//! CRuby 3.1 to 4.0, with or without YJIT.
//!
//! A sample brings its thread's control frames along. They then take the place of the native frames of `vm_exec`,
//! of the interpreter's loop, and of the code that YJIT has generated.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod binary;
mod classes;
mod code;
mod evaluator;
mod facts;
#[cfg(test)]
pub(super) mod fuzz;
mod heap;
mod instance;
mod lines;
mod origin;
mod placement;
mod release;
#[cfg(test)]
mod tests;
mod unwinder;

use super::command_line::{Launcher, Syntax};
use super::{Loader, Trigger};
use crate::model::Language;

static LANGUAGE: Language = Language {
    name: "ruby",
    title: "Ruby",
    frame_type: "ruby",
    hue: (340, 70),
    rgb: |shade| [235 + shade / 2, 115 + shade, 150 + shade],
    has_dotted_names: false,
    has_overloads: false,
    source_endings: &[".rb"],
    origin: origin::of,
};

const SYNTAX: Syntax =
    Syntax { names: &["ruby"], extensions: &["rb"], inline: "e", with_value: &["-r", "-I", "-C"] };

pub const LOADER: Loader = Loader {
    name: "ruby",
    title: "Ruby",
    language: &LANGUAGE,
    trigger: Trigger::File {
        has_name: binary::has_name,
        // Only its symbols would give it away, and reading those of every program takes too long.
        may_be_embedded: |_| false,
        examine: binary::examine,
    },
    launcher: Some(Launcher { names: SYNTAX.names, program: |arguments| SYNTAX.script(arguments) }),
};
