//! What formats and exporters know of a language whose frames a runtime reads.

use std::hash::{Hash, Hasher};

/// Whose code a function is, as far as its name and place tell. Reports lead with the greatest.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Origin {
    /// The kernel, a runtime or a standard library.
    Platform,
    /// A framework or another dependency.
    Library,
    /// The user's own.
    Application,
}

/// One language. Each runtime declares its own.
#[derive(Debug)]
pub struct Language {
    /// The word for it in replies, such as `python`. No two have the same.
    pub name: &'static str,
    /// What the page calls it.
    pub title: &'static str,
    /// OTLP's `profile.frame.type`.
    pub frame_type: &'static str,
    /// The hue and saturation of its frames on the page.
    pub hue: (u16, u8),
    /// Their red, green and blue in an SVG, given a shade below 32 that tells neighbours apart.
    pub rgb: fn(u8) -> [u8; 3],
    /// Whether a name that does not fit may lose what comes before its last dots.
    pub has_dotted_names: bool,
    /// Whether a name's overloads are told apart even if only one of them is in a profile.
    pub has_overloads: bool,
    /// How the names of its source files end. They tell its frames in another profiler's file.
    pub source_endings: &'static [&'static str],
    /// Whose code the function is that has this name, and this source file or an empty one.
    pub origin: fn(&str, &str) -> Origin,
}

impl PartialEq for Language {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Language {}

impl Hash for Language {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
