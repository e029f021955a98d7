//! Writes a [`Comparison`].

mod graphs;
mod json;
mod text;

use super::{Format, Presentation, View, tree};
use crate::analysis::{Change, Comparison, Functions, NoiseTest, Table, Tabulation, Verdict};

/// A comparison in its format.
pub struct RenderedDiff {
    /// The bytes.
    pub bytes: Vec<u8>,
    /// If there is a gate: `pass`, `fail` or `incomplete`, and a sentence that says why.
    pub verdict: Option<(&'static str, String)>,
}

/// What the tables say.
struct Findings<'c, 'a> {
    comparison: &'c Comparison,
    whole: &'c Change<'a>,
    rows: &'c [Change<'a>],
    test: NoiseTest,
    verdict: Option<Verdict<'c, 'a>>,
}

/// Writes `comparison`, whose sides have been filtered but not inverted. It blocks.
pub fn render_diff(mut comparison: Comparison, presentation: &Presentation) -> anyhow::Result<RenderedDiff> {
    let (mut bytes, mut verdict) = (Vec::new(), None);
    if presentation.format.has_tables() || comparison.terms.fail_above.is_some() {
        let tabulation = if let Some(View::Table(tabulation)) = presentation.view {
            tabulation
        } else {
            Tabulation::Functions
        };
        let functions = Functions::with_origins(&comparison.both, presentation.own.as_ref())?;
        let table = Table::new(&functions, tabulation, presentation.frames.focus.as_ref())?;
        let (whole, rows, test) = comparison.changes(&table);
        let findings = Findings {
            comparison: &comparison,
            whole: &whole,
            rows: &rows,
            test,
            verdict: comparison.verdict(&whole, &rows),
        };
        verdict = findings
            .verdict
            .as_ref()
            .map(|verdict| (verdict.name(), text::describe_verdict(&comparison, verdict)));
        bytes = match presentation.format {
            Format::Text => text::render(&findings, presentation.rows)?.into_bytes(),
            Format::Json => json::render(&findings, presentation.rows)?,
            _ => bytes,
        };
    }
    presentation.orient(&mut comparison.both);
    bytes = match presentation.format {
        Format::Svg => graphs::svg(&comparison)?,
        Format::Pprof => graphs::pprof(comparison)?,
        Format::Tree => tree::render_difference(&comparison)?,
        _ => bytes,
    };
    Ok(RenderedDiff { bytes, verdict })
}
