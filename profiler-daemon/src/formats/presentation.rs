//! All that a request says about how to show a profile, as opposed to which samples it has.

use std::str::FromStr;

use super::{Format, Product, folded, json, pprof, speedscope, svg, text, tree};
use crate::analysis::{FrameFilter, Group, NamePattern, Tabulation, invert};
use crate::model::{Detail, Profile, QueryError};

/// A table of the text and JSON formats.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum View {
    /// Sums of some kind.
    Table(Tabulation),
    /// The heaviest part of the call tree.
    Tree,
    /// The heaviest stacks.
    Stacks,
}

impl View {
    /// Each with its name.
    const ALL: [(Self, &str); 8] = [
        (Self::Table(Tabulation::Functions), "functions"),
        (Self::Table(Tabulation::OwnCode), "own"),
        (Self::Tree, "tree"),
        (Self::Table(Tabulation::Callers), "callers"),
        (Self::Table(Tabulation::Callees), "callees"),
        (Self::Table(Tabulation::Lines), "lines"),
        (Self::Table(Tabulation::Binaries), "binaries"),
        (Self::Stacks, "stacks"),
    ];

    /// The name by which it is asked for.
    pub fn name(self) -> &'static str {
        Self::ALL.iter().find(|(view, _)| *view == self).map_or("", |(_, name)| name)
    }

    /// Whether its rows are the two ends of calls to or from the focus.
    pub fn needs_focus(self) -> bool {
        matches!(self, Self::Table(Tabulation::Callers | Tabulation::Callees))
    }
}

impl FromStr for View {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|(_, name)| text.eq_ignore_ascii_case(name));
        found
            .map(|(view, _)| view)
            .ok_or_else(|| format!("expected one of {}", Self::ALL.map(|it| it.1).join(", ")))
    }
}

/// How to show a profile: first [shape](Self::shape) it, and then [render](Self::render) it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Presentation {
    /// How it is written.
    pub format: Format,
    /// What to root the stacks at.
    pub group: Option<Group>,
    /// Which stacks and frames to show.
    pub frames: FrameFilter,
    /// Whether leaves are the roots. It makes no difference to sums.
    pub is_inverted: bool,
    /// Without one, text is a report of several tables, and JSON has functions.
    pub view: Option<View>,
    /// The most rows of each table.
    pub rows: Option<usize>,
    /// Which functions are the user's own, if that is not left to their names and paths.
    pub own: Option<NamePattern>,
}

impl Presentation {
    /// The default one in `format`.
    pub fn of(format: Format) -> Self {
        Self { format, ..Self::default() }
    }

    /// What a profile needs to have for it.
    pub fn detail(&self) -> Detail {
        self.group.as_ref().map(Group::detail).unwrap_or_default()
    }

    /// The view, if the format has tables and this is not the report.
    pub(super) fn effective_view(&self) -> Option<View> {
        match self.format {
            Format::Text => self.view.or(self.is_inverted.then_some(View::Tree)),
            Format::Json => self.view.or(Some(View::Table(Tabulation::Functions))),
            _ => None,
        }
    }

    /// Groups and filters `profile`.
    pub fn filter(&self, profile: &mut Profile) -> Result<(), QueryError> {
        self.group.iter().for_each(|group| group.apply(profile));
        let is_about_focus = matches!(self.effective_view(), Some(View::Table(it)) if it.is_about_focus());
        self.frames.apply(profile, is_about_focus)
    }

    /// Inverts `profile`, if that is wanted and would show.
    pub fn orient(&self, profile: &mut Profile) {
        if self.is_inverted && !matches!(self.effective_view(), Some(View::Table(_) | View::Stacks)) {
            // It has the process as a label.
            profile.has_process_roots &= self.format != Format::Pprof;
            invert(profile);
        }
    }

    /// Does both.
    pub fn shape(&self, profile: &mut Profile) -> Result<(), QueryError> {
        self.filter(profile).map(|()| self.orient(profile))
    }

    /// Writes `profile`, which has been shaped. A large one takes long enough to count as blocking. A client's
    /// mistake is a [`QueryError`].
    pub fn render(&self, profile: &Profile) -> anyhow::Result<Vec<u8>> {
        match self.format {
            Format::Pprof => pprof::render(profile),
            Format::Folded => Ok(folded::render(profile).into_bytes()),
            Format::Svg => svg::render(profile),
            Format::Text => Ok(text::render(profile, self)?.into_bytes()),
            Format::Speedscope => speedscope::render(profile),
            Format::Json => json::render(profile, self),
            Format::Tree => tree::render(profile),
        }
    }

    /// What takes memory, if `delivery` is what a protocol makes of a format.
    pub fn product(&self, delivery: fn(Format) -> Product) -> Product {
        match self.effective_view() {
            Some(View::Table(_)) => Product::Table,
            Some(View::Tree) => Product::Outline(self.rows.unwrap_or(json::DEFAULT_NODES)),
            Some(View::Stacks) => Product::Stacks(self.rows.unwrap_or(json::DEFAULT_STACKS)),
            None => delivery(self.format),
        }
    }

    /// The same for a comparison, whose text is one table.
    pub fn product_of_diff(&self, delivery: fn(Format) -> Product) -> Product {
        if self.format.has_tables() { Product::Table } else { delivery(self.format) }
    }
}
