//! The default report. It fits a screen or two, and leads with the user's own code.

use std::cmp::Reverse;

use super::Whole;
use super::tables::{heading, write_outline, write_rows};
use crate::analysis::{Folding, Functions, Outline, Row, Table, Tabulation};
use crate::model::Sample;

const OWN_ROWS: usize = 6;
/// Functions by their self time, and further ones of the user's by their total.
const FUNCTION_ROWS: [usize; 2] = [10, 8];
/// Of the hot path through the user's code, and of that through the rest.
const PATH_ROWS: [usize; 2] = [14, 8];
/// A template's name can fill a screen by itself.
const NAME_WIDTH: usize = 120;
/// A part with less than this share of the samples is not worth a table of its own.
const MINOR_SHARE: f64 = 0.1;

pub(super) fn write(
    out: &mut String,
    functions: &Functions<'_>,
    whole: Whole,
    rows: Option<usize>,
) -> anyhow::Result<()> {
    let (profile, most) = (functions.profile, |usual: usize| rows.unwrap_or(usual));
    let is_minor = |weight: u64| (weight as f64) < MINOR_SHARE * profile.total() as f64;
    let (own_table, table) = (
        Table::new(functions, Tabulation::OwnCode, None)?,
        Table::new(functions, Tabulation::Functions, None)?,
    );
    let (mut own_rows, mut function_rows) = (own_table.rows(), table.rows());
    own_rows.retain(|(_, sums)| sums.own.weight > 0);
    let shown = match rows {
        Some(rows) => rows,
        None => bring_forward(&mut function_rows),
    };
    let write_table = |out: &mut String, tabulation, rows: &[Row<'_, '_>], usual| {
        write_rows(out, heading(tabulation, profile), rows, most(usual), whole, NAME_WIDTH)
    };
    let write_path = |out: &mut String, title, samples: &[&Sample], usual| {
        let outline = Outline::new(functions, samples.iter().copied(), Folding::HotPath, most(usual));
        write_outline(out, title, functions, &outline, whole, NAME_WIDTH)
    };
    let (through, outside): (Vec<&Sample>, Vec<&Sample>) =
        profile.samples.iter().partition(|sample| functions.ids(sample).any(|id| functions.is_own(id)));

    // Where nearly all self time is in the user's code, the table of all functions says the same.
    let elsewhere = profile.samples.iter().filter(|sample| !functions.is_charged_to_own(sample));
    let leads_with_own = !through.is_empty() && !is_minor(elsewhere.map(|sample| sample.weight).sum());
    if leads_with_own {
        write_table(out, Tabulation::OwnCode, &own_rows, OWN_ROWS)?;
    } else {
        write_table(out, Tabulation::Functions, &function_rows, shown)?;
    }
    if through.is_empty() {
        write_path(out, "Hot path", &outside, PATH_ROWS[0] + PATH_ROWS[1])?;
        return Ok(());
    }
    write_path(out, "Hot path through your code", &through, PATH_ROWS[0])?;
    if leads_with_own {
        write_table(out, Tabulation::Functions, &function_rows, shown)?;
    }
    if !is_minor(outside.iter().map(|sample| sample.weight).sum()) {
        write_path(out, "Hot path outside your code", &outside, PATH_ROWS[1])?;
    }
    Ok(())
}

/// Puts the rows that the report shows first, and returns how many they are.
fn bring_forward(rows: &mut [Row<'_, '_>]) -> usize {
    let by_self = rows.iter().take(FUNCTION_ROWS[0]).filter(|(_, sums)| sums.own.weight > 0).count();
    let rest = &mut rows[by_self..];
    rest.sort_by_key(|(key, sums)| Reverse((key.is_own, sums.total.weight)));
    by_self + rest.iter().take(FUNCTION_ROWS[1]).filter(|(key, _)| key.is_own).count()
}
