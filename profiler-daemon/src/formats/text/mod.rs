//! Text for a terminal: a header, and then a report or one table.

mod report;
mod stacks;
mod tables;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::{self, Write};

use indicatif::BinaryBytes;

use super::summary::{self, percent};
use super::{Presentation, View};
use crate::analysis::{Folding, Functions, Outline, Table, Tabulation};
use crate::model::{Profile, Unit, process_name};

const TOP_PROGRAMS: usize = 5;
/// The rows of a table that stands alone, and the stacks of `view=stacks`.
const DEFAULT_ROWS: usize = 40;
const DEFAULT_STACKS: usize = 10;

pub(super) fn render(profile: &Profile, presentation: &Presentation) -> anyhow::Result<String> {
    let mut out = String::new();
    write_header(&mut out, profile)?;
    if profile.samples.is_empty() {
        return Ok(out + "\nNo samples.\n");
    }
    writeln!(out, "  Programs {}", programs(profile.samples.iter().map(|it| (&*it.task.comm, it.weight))))?;
    let whole =
        Whole { weight: profile.total() + profile.completeness.weight_filtered, unit: profile.kind.unit };
    let functions = || Functions::with_origins(profile, presentation.own.as_ref());
    let rows = presentation.rows.unwrap_or(DEFAULT_ROWS);
    match presentation.effective_view() {
        None => report::write(&mut out, &functions()?, whole, presentation.rows)?,
        Some(View::Stacks) => {
            stacks::write(&mut out, profile, whole, presentation.rows.unwrap_or(DEFAULT_STACKS))?
        }
        Some(View::Tree) => {
            let functions = functions()?;
            let outline = Outline::new(&functions, profile.samples.iter(), Folding::Trunks, rows);
            let title =
                if presentation.is_inverted { "Leaves, and their callers below them" } else { "Call tree" };
            tables::write_outline(&mut out, title, &functions, &outline, whole, usize::MAX)?;
            tables::write_rest(&mut out, outline.more, "branches")?;
        }
        Some(View::Table(tabulation)) => {
            let functions = functions()?;
            let table = Table::new(&functions, tabulation, presentation.frames.focus.as_ref())?;
            if matches!(tabulation, Tabulation::Callers | Tabulation::Callees) {
                tables::write_subject(&mut out, &table, whole)?;
            }
            tables::write_rows(
                &mut out,
                tables::heading(tabulation, profile),
                &table.rows(),
                rows,
                whole,
                usize::MAX,
            )?;
        }
    }
    Ok(out)
}

fn write_header(out: &mut String, profile: &Profile) -> fmt::Result {
    writeln!(out, "{}", profile.kind.title)?;
    let period = summary::period(profile).map(|period| ("Period".to_owned(), period));
    let coverage = [("Range".to_owned(), summary::range(profile.range))].into_iter().chain(period);
    coverage
        .chain(summary::completeness(profile))
        .try_for_each(|(heading, figures)| writeln!(out, "  {heading:<8} {figures}"))
}

/// The busiest programs with their shares, from the name and the weight of each of some `samples`.
pub(super) fn programs<'a>(samples: impl Iterator<Item = (&'a str, u64)>) -> String {
    let mut weights: BTreeMap<&str, u64> = BTreeMap::new();
    samples.for_each(|(comm, weight)| *weights.entry(comm).or_default() += weight);
    let (whole, mut programs): (u64, Vec<_>) = (weights.values().sum(), weights.into_iter().collect());
    programs.sort_by_key(|&(_, weight)| Reverse(weight));
    let top = programs.iter().take(TOP_PROGRAMS);
    let mut parts: Vec<_> =
        top.map(|&(comm, weight)| format!("{} {:.1}%", process_name(comm), percent(weight, whole))).collect();
    parts.extend(
        (programs.len() > TOP_PROGRAMS).then(|| format!("and {} more", programs.len() - TOP_PROGRAMS)),
    );
    parts.join(", ")
}

/// What shares are shares of.
#[derive(Clone, Copy)]
struct Whole {
    weight: u64,
    unit: Unit,
}

impl Whole {
    /// Two columns: the share of `weight`, and `weight` itself.
    fn share(self, weight: u64) -> String {
        let amount = match self.unit {
            Unit::Nanoseconds => format!("{:.3}s", weight as f64 / 1e9),
            Unit::Bytes => BinaryBytes(weight).to_string().replace(' ', ""),
            Unit::Count { .. } => weight.to_string(),
        };
        format!("{:6.2}% {amount:>10}", percent(weight, self.weight))
    }
}
