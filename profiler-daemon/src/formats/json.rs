//! One table as JSON.

use std::borrow::Cow;
use std::cmp::Reverse;

use serde::Serialize;

use super::stacks::Names;
use super::{Presentation, View, summary};
use crate::analysis::{Folding, Functions, Outline, Table, Tabulation};
use crate::model::{FrameKind, Profile, printable};
use crate::units::format_instant;

/// The rows of a tree. A table of sums has all its rows.
pub(super) const DEFAULT_NODES: usize = 1000;
pub(super) const DEFAULT_STACKS: usize = 100;

#[derive(Serialize)]
struct Reply<'a> {
    r#type: &'static str,
    unit: &'static str,
    view: &'static str,
    from: String,
    until: String,
    total: u64,
    /// The total before `focus` and `ignore`.
    unfiltered: u64,
    completeness: Vec<(String, String)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    focus: Option<Row<'a>>,
    rows: Vec<Row<'a>>,
    /// How many rows are left out, or in a tree, how many branches.
    more: usize,
}

#[derive(Default, Serialize)]
struct Row<'a> {
    name: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<&'static str>,
    #[serde(rename = "self")]
    own: u64,
    total: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    depth: Option<usize>,
    #[serde(flatten)]
    line: Option<Line<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    stack: Vec<&'a str>,
}

#[derive(Serialize)]
struct Line<'a> {
    function: &'a str,
    file: Cow<'a, str>,
    line: u32,
}

pub(super) fn render(profile: &Profile, presentation: &Presentation) -> anyhow::Result<Vec<u8>> {
    let view = presentation.view.unwrap_or(View::Table(Tabulation::Functions));
    let write = |focus: Option<Row<'_>>, rows: Vec<Row<'_>>, more| {
        Ok(serde_json::to_vec(&Reply {
            r#type: profile.kind.name,
            unit: profile.kind.unit.name(),
            view: view.name(),
            from: format_instant(profile.range.from),
            until: format_instant(profile.range.until),
            total: profile.total(),
            unfiltered: profile.total() + profile.completeness.weight_filtered,
            completeness: summary::completeness(profile),
            focus,
            rows,
            more,
        })?)
    };
    match view {
        View::Table(tabulation) => {
            let functions = Functions::with_origins(profile, presentation.own.as_ref())?;
            let table = Table::new(&functions, tabulation, presentation.frames.focus.as_ref())?;
            let (all, most) = (table.rows(), presentation.rows.unwrap_or(usize::MAX));
            let rows = all.iter().take(most).map(|(key, sums)| Row {
                name: Cow::Borrowed(&key.name),
                kind: Some(key.kind.name()),
                own: sums.own.weight,
                total: sums.total.weight,
                line: key.line.map(|(function, file, line)| Line {
                    function,
                    file: if file.is_empty() { "".into() } else { printable(file) },
                    line,
                }),
                ..Row::default()
            });
            let focus = view.needs_focus().then(|| table.subject()).map(|(names, sums)| Row {
                name: names.join(", ").into(),
                own: sums.own.weight,
                total: sums.total.weight,
                ..Row::default()
            });
            write(focus, rows.collect(), all.len().saturating_sub(most))
        }
        View::Tree => {
            let (functions, most) = (Functions::new(profile), presentation.rows.unwrap_or(DEFAULT_NODES));
            let outline = Outline::new(&functions, profile.samples.iter(), Folding::None, most);
            let rows = outline.rows.iter().map(|row| Row {
                name: Cow::Borrowed(&functions.get(row.id).name),
                kind: Some(functions.get(row.id).kind.map_or("process", FrameKind::name)),
                own: row.own,
                total: row.total,
                depth: Some(row.depth),
                ..Row::default()
            });
            write(None, rows.collect(), outline.more)
        }
        View::Stacks => {
            let (names, most) = (Names::new(profile), presentation.rows.unwrap_or(DEFAULT_STACKS));
            let mut stacks = names.stacks(&profile.samples);
            stacks.sort_by_key(|stack| Reverse(stack.weight));
            let rows = stacks.iter().take(most).map(|it| {
                let stack: Vec<_> =
                    it.process.into_iter().chain(names.functions_in(it)).map(|id| names.get(id)).collect();
                let name = stack.last().copied().unwrap_or_default().into();
                Row { name, own: it.weight, total: it.weight, stack, ..Row::default() }
            });
            write(None, rows.collect(), stacks.len().saturating_sub(most))
        }
    }
}
