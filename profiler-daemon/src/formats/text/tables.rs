//! Tables and trees as text. All have the same four columns of figures.

use std::borrow::Cow;
use std::fmt::{self, Write};

use super::Whole;
use crate::analysis::{Functions, Outline, Row, Table, Tabulation};
use crate::model::{DataSource, Profile};

/// So many of the functions that a focus matches are named.
const MOST_SUBJECTS: usize = 5;
/// A deeper row of a tree is indented no further, and has its depth as a number.
const MOST_INDENT: usize = 40;

/// The heading of the column of names.
pub(super) fn heading(tabulation: Tabulation, profile: &Profile) -> &'static str {
    match (tabulation, profile.kind.source) {
        (Tabulation::Functions, DataSource::Scheduler(_)) => {
            "Function (a wait is the self time of the one that waits)"
        }
        (Tabulation::Functions, DataSource::Probe) => {
            "Function (a thread counts for the one that asked for it)"
        }
        (Tabulation::Functions, _) => "Function",
        (Tabulation::OwnCode, _) => "Your code (self includes the libraries that it calls)",
        (Tabulation::Callers, _) => "Caller",
        (Tabulation::Callees, _) => "Callee",
        (Tabulation::Lines, _) => "Line",
        (Tabulation::Binaries, _) => "Binary",
    }
}

fn write_heading(out: &mut String, title: &str) -> fmt::Result {
    writeln!(out, "\n{:>7} {:>10} {:>7} {:>10}  {title}", "Self%", "Self", "Total%", "Total")
}

/// Says how many rows are left out, if any are.
pub(super) fn write_rest(out: &mut String, count: usize, what: &str) -> fmt::Result {
    if count == 0 {
        Ok(())
    } else {
        writeln!(out, "{:39}{}", "", format!("... and {count} more {what}").trim_end())
    }
}

/// The first `most` of `rows`, with names of at most `width` characters.
pub(super) fn write_rows(
    out: &mut String,
    title: &str,
    rows: &[Row<'_, '_>],
    most: usize,
    whole: Whole,
    width: usize,
) -> fmt::Result {
    write_heading(out, title)?;
    for (key, sums) in rows.iter().take(most) {
        writeln!(
            out,
            "{} {}  {}",
            whole.share(sums.own.weight),
            whole.share(sums.total.weight),
            cut(&key.name, width)
        )?;
    }
    if rows.is_empty() {
        writeln!(out, "{:39}(none)", "")?;
    }
    write_rest(out, rows.len().saturating_sub(most), "")
}

/// A line of the header that says whose callers or callees follow.
pub(super) fn write_subject(out: &mut String, table: &Table<'_>, whole: Whole) -> fmt::Result {
    let ((names, sums), figures) =
        (table.subject(), |weight| Vec::from_iter(whole.share(weight).split_whitespace()).join(", "));
    let rest = names
        .len()
        .checked_sub(MOST_SUBJECTS)
        .filter(|rest| *rest > 0)
        .map(|rest| format!(", and {rest} more"));
    let (names, rest) = (names[..names.len().min(MOST_SUBJECTS)].join(", "), rest.unwrap_or_default());
    writeln!(
        out,
        "  Focus    {names}{rest} (self {}; total {})",
        figures(sums.own.weight),
        figures(sums.total.weight)
    )
}

pub(super) fn write_outline(
    out: &mut String,
    title: &str,
    functions: &Functions<'_>,
    outline: &Outline,
    whole: Whole,
    width: usize,
) -> fmt::Result {
    write_heading(out, title)?;
    for row in &outline.rows {
        write!(
            out,
            "{} {}  {}",
            whole.share(row.own),
            whole.share(row.total),
            " ".repeat(row.depth.min(MOST_INDENT))
        )?;
        if row.depth > MOST_INDENT {
            write!(out, "({}) ", row.depth)?;
        }
        if row.folded > 0 {
            write!(out, "[+{}] ", row.folded)?;
        }
        writeln!(out, "{}", cut(&functions.get(row.id).name, width))?;
    }
    if outline.rows.iter().any(|row| row.folded > 0) {
        writeln!(out, "{:39}[+N] stands for up to N folded callers", "")?;
    }
    Ok(())
}

/// `name` without its middle, if it has more than `width` characters.
fn cut(name: &str, width: usize) -> Cow<'_, str> {
    match name.chars().count() {
        length if length <= width => name.into(),
        length => name
            .chars()
            .take(width / 2)
            .chain(['…'])
            .chain(name.chars().skip(length - width / 2 + 1))
            .collect(),
    }
}
