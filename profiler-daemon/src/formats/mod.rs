//! Writes a [`Profile`] in each of the formats that people and tools read, and reads pprof.
//!
//! The same profile gives the same bytes, whatever the order of its samples and frames.

mod absence;
mod diff;
mod folded;
mod json;
mod pprof;
mod pprof_reader;
mod presentation;
mod size;
mod speedscope;
mod stacks;
mod summary;
mod svg;
#[cfg(test)]
pub(crate) mod tests;
mod text;
mod tree;

use std::path::Path;
use std::str::FromStr;

pub use absence::{describe_empty, describe_missing};
pub use diff::{RenderedDiff, render_diff};
pub use pprof::bare_pprof;
pub use pprof_reader::read_pprof;
pub use presentation::{Presentation, View};
pub use size::Product;
pub use stacks::stack_names;
pub use summary::{caveats, cpu_list, describe_reading};

use crate::model::Profile;

/// A way to write a profile.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Format {
    /// pprof's protocol buffer, gzipped.
    #[default]
    Pprof,
    /// One line for each stack, as flame graph tools read it.
    Folded,
    /// An interactive flame graph.
    Svg,
    /// A report for the terminal.
    Text,
    /// speedscope's JSON.
    Speedscope,
    /// A table as JSON.
    Json,
    /// The web page's call tree. It changes with the page, so it is not offered by name.
    Tree,
}

impl Format {
    /// Every format that can be asked for.
    pub const ALL: [Self; 6] =
        [Self::Pprof, Self::Folded, Self::Svg, Self::Text, Self::Speedscope, Self::Json];

    /// The format that a file's extension stands for.
    pub fn from_path(path: &Path) -> Result<Self, String> {
        let name = path.to_string_lossy().to_lowercase();
        Self::ALL.into_iter().find(|format| name.ends_with(format.extension())).ok_or_else(|| {
            "expected a file name that ends in .pb.gz (pprof), .folded, .svg, .txt or .json (speedscope)"
                .to_owned()
        })
    }

    /// The name by which it is asked for.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pprof => "pprof",
            Self::Folded => "folded",
            Self::Svg => "svg",
            Self::Text => "text",
            Self::Speedscope => "speedscope",
            Self::Json => "json",
            Self::Tree => "tree",
        }
    }

    /// How its files' names end, with the dot.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Pprof => ".pb.gz",
            Self::Folded => ".folded",
            Self::Svg => ".svg",
            Self::Text => ".txt",
            Self::Speedscope | Self::Json | Self::Tree => ".json",
        }
    }

    /// Its media type.
    pub fn content_type(self) -> &'static str {
        match self {
            Self::Pprof => "application/octet-stream",
            Self::Folded | Self::Text => "text/plain; charset=utf-8",
            Self::Svg => "image/svg+xml",
            Self::Speedscope | Self::Json | Self::Tree => "application/json",
        }
    }

    /// Whether its output is UTF-8.
    pub fn is_text(self) -> bool {
        self != Self::Pprof
    }

    /// Whether it has tables, and so takes a [`View`].
    pub fn has_tables(self) -> bool {
        matches!(self, Self::Text | Self::Json)
    }

    /// Writes `profile` as it is by default. A large one takes long enough to count as blocking.
    pub fn render(self, profile: &Profile) -> anyhow::Result<Vec<u8>> {
        Presentation::of(self).render(profile)
    }
}

impl FromStr for Format {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::ALL
            .into_iter()
            .find(|format| text.trim().eq_ignore_ascii_case(format.name()))
            .ok_or_else(|| "expected pprof, folded, svg, text, speedscope or json".to_owned())
    }
}
