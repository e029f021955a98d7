//! A comparison for a terminal, or for the log of a build.

use std::fmt::{self, Write};

use super::Findings;
use crate::analysis::{By, Change, Comparison, Verdict};
use crate::formats::text::programs;
use crate::formats::{caveats, summary};
use crate::model::{Unit, process_name};

/// Significant changes, and the largest of the others.
const DEFAULT_ROWS: [usize; 2] = [25, 5];
const MOST_PAIRS: usize = 10;

pub(super) fn render(findings: &Findings<'_, '_>, rows: Option<usize>) -> Result<String, fmt::Error> {
    let Findings { comparison, whole, test, .. } = *findings;
    let mut out = format!("{}\n", title(comparison));
    for (index, name) in ["Base", "New"].into_iter().enumerate() {
        let (side, samples) = (&comparison.sides[index], comparison.samples()[index]);
        writeln!(out, "  {name:<8} {}", summary::range(side.range))?;
        let lived = side.lived.filter(|_| comparison.terms.by == By::Cores);
        let lived = lived.map(|seconds| format!(" in {seconds:.1} s of life")).unwrap_or_default();
        let renames = (index == 0).then_some(&comparison.base_names);
        let own_name = |comm| renames.and_then(|it| it.get(comm)).unwrap_or(comm);
        writeln!(
            out,
            "{:11}{} samples{lived}: {}",
            "",
            side.completeness.samples,
            programs(samples.iter().map(|sample| (&**own_name(&sample.task.comm), sample.weight)))
        )?;
        for (new, old) in renames.into_iter().flatten().take(MOST_PAIRS) {
            writeln!(out, "{:11}{} is compared as {}", "", process_name(old), process_name(new))?;
        }
        caveats(&side.completeness)
            .iter()
            .try_for_each(|(heading, words)| writeln!(out, "{:11}{heading}: {words}", ""))?;
    }
    let judgement = match (whole.is_tested, whole.is_significant) {
        (false, _) => "with too few samples to tell",
        (true, false) => "within noise",
        (true, true) => "significant",
    };
    writeln!(out, "  Whole    {}, {judgement}", describe_change(comparison, whole))?;
    if let Some(verdict) = &findings.verdict {
        writeln!(out, "  Verdict  {}: {}", verdict.name(), describe_verdict(comparison, verdict))?;
    }

    let (significant, noise) = findings.rows.split_at(findings.rows.partition_point(|it| it.is_significant));
    let most = rows.map_or(DEFAULT_ROWS, |rows| [rows, rows.saturating_sub(significant.len())]);
    if significant.is_empty() && whole.is_tested {
        writeln!(out, "\nNothing has changed by more than sampling noise, in {} tests.", test.tests)?;
    }
    write_table(&mut out, comparison, "More than noise", significant, most[0])?;
    let heading = if whole.is_tested { "Within noise" } else { "Untested" };
    write_table(&mut out, comparison, heading, noise, most[1])?;
    Ok(out)
}

/// What is compared.
pub(super) fn title(comparison: &Comparison) -> String {
    let (kind, terms) = (comparison.both.kind, comparison.terms);
    let measure = match (terms.by, kind.unit) {
        (By::Seconds, Unit::Bytes | Unit::Count { .. }) => kind.unit.plural().to_owned(),
        (By::Cores, Unit::Bytes | Unit::Count { .. }) => format!("{} a second", kind.unit.plural()),
        (by, _) => by.name().to_owned(),
    };
    let per = if terms.per.is_some() && terms.by != By::Share { " per request" } else { "" };
    format!("{}, compared by {measure}{per}", kind.title)
}

/// Why the gate says what it does.
pub(super) fn describe_verdict(comparison: &Comparison, verdict: &Verdict<'_, '_>) -> String {
    let limit = comparison.terms.fail_above.unwrap_or_default();
    match verdict {
        Verdict::Pass => format!("nothing has grown significantly by over {limit}%"),
        Verdict::Fail(change) => {
            let name = change.key.map_or("the whole", |key| &key.name);
            format!("{name:.200} has grown by over {limit}%: {}", describe_change(comparison, change))
        }
        Verdict::TooFew => "there are too few samples to judge; record for longer".to_owned(),
        Verdict::Incomplete => {
            "a side lacks some of the time that was asked for; choose times that have data".to_owned()
        }
    }
}

/// Such as `200ms to 304ms, 1.52 times`.
pub(super) fn describe_change(comparison: &Comparison, change: &Change<'_>) -> String {
    let [before, after] = change.total.map(|it| measure(comparison, it.get(comparison.terms.by)));
    let factor =
        if change.factor.is_finite() { format!("{:.2} times", change.factor) } else { "new".to_owned() };
    format!("{before} to {after}, {factor}")
}

fn write_table(
    out: &mut String,
    comparison: &Comparison,
    title: &str,
    rows: &[Change<'_>],
    most: usize,
) -> fmt::Result {
    if rows.is_empty() || most == 0 {
        return Ok(());
    }
    writeln!(
        out,
        "\n{:>7} {:>9} {:>9} {:>10} {:>10}  {title}",
        "Factor", "Base", "New", "Change", "In itself"
    )?;
    for change in rows.iter().take(most) {
        let factor = match change.factor {
            0.0 => "gone".to_owned(),
            f64::INFINITY => "new".to_owned(),
            factor => format!("{factor:.2}x"),
        };
        let [before, after] = change.total.map(|it| measure(comparison, it.get(comparison.terms.by)));
        let [total, own] = [change.total, change.own].map(|[before, after]| {
            let difference = after.get(comparison.terms.by) - before.get(comparison.terms.by);
            let sign = if difference > 0.0 {
                "+"
            } else if difference < 0.0 {
                "-"
            } else {
                ""
            };
            format!("{sign}{}", measure(comparison, difference.abs()))
        });
        let name = change.key.map_or("", |key| &key.name);
        writeln!(out, "{factor:>7} {before:>9} {after:>9} {total:>10} {own:>10}  {name}")?;
    }
    if rows.len() > most { writeln!(out, "{:51}... and {} more", "", rows.len() - most) } else { Ok(()) }
}

/// `value` to three digits or so, with its unit.
fn measure(comparison: &Comparison, value: f64) -> String {
    let (value, unit) = match (comparison.terms.by, comparison.both.kind.unit) {
        _ if value == 0.0 => return "0".to_owned(),
        (By::Share, _) => (value * 100.0, "%"),
        (By::Seconds, Unit::Nanoseconds) if value < 1e-3 => (value * 1e6, "us"),
        (By::Seconds, Unit::Nanoseconds) if value < 1.0 => (value * 1e3, "ms"),
        (By::Seconds, Unit::Nanoseconds) => (value, "s"),
        _ => (value, ""),
    };
    format!("{value:.*}{unit}", (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize)
}
