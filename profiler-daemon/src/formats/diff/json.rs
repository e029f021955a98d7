//! A comparison as JSON.

use serde::Serialize;

use super::Findings;
use crate::analysis::{Change, Side};
use crate::formats::summary;
use crate::units::format_instant;

#[derive(Serialize)]
struct Reply<'a> {
    r#type: &'static str,
    by: &'static str,
    unit: &'static str,
    base: Coverage,
    new: Coverage,
    verdict: Option<&'static str>,
    whole: Row<'a>,
    rows: Vec<Row<'a>>,
    more: usize,
}

#[derive(Serialize)]
struct Coverage {
    from: String,
    until: String,
    lived_seconds: Option<f64>,
    completeness: Vec<(String, String)>,
}

/// A figure that is not finite is written as `null`.
#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    kind: Option<&'static str>,
    significant: bool,
    factor: f64,
    seconds: f64,
    cores: f64,
    share: f64,
    self_seconds: f64,
    self_cores: f64,
    self_share: f64,
    base_seconds: f64,
    base_cores: f64,
    base_share: f64,
    base_self_seconds: f64,
    base_self_cores: f64,
    base_self_share: f64,
}

impl<'a> From<&Change<'a>> for Row<'a> {
    fn from(change: &Change<'a>) -> Self {
        let Change { key, total: [base, new], own: [base_own, own], factor, is_significant, .. } = *change;
        Self {
            name: key.map_or("all", |key| &key.name),
            kind: key.map(|key| key.kind.name()),
            significant: is_significant,
            factor,
            seconds: new.seconds,
            cores: new.cores,
            share: new.share,
            self_seconds: own.seconds,
            self_cores: own.cores,
            self_share: own.share,
            base_seconds: base.seconds,
            base_cores: base.cores,
            base_share: base.share,
            base_self_seconds: base_own.seconds,
            base_self_cores: base_own.cores,
            base_self_share: base_own.share,
        }
    }
}

pub(super) fn render(findings: &Findings<'_, '_>, rows: Option<usize>) -> anyhow::Result<Vec<u8>> {
    let (comparison, most) = (findings.comparison, rows.unwrap_or(usize::MAX));
    let kind = comparison.both.kind;
    let [base, new] = comparison.sides.each_ref().map(|side: &Side| Coverage {
        from: format_instant(side.range.from),
        until: format_instant(side.range.until),
        lived_seconds: side.lived,
        completeness: summary::of_side(kind, side),
    });
    Ok(serde_json::to_vec(&Reply {
        r#type: kind.name,
        by: comparison.terms.by.name(),
        unit: kind.unit.name(),
        base,
        new,
        verdict: findings.verdict.as_ref().map(|verdict| verdict.name()),
        whole: findings.whole.into(),
        rows: findings.rows.iter().take(most).map(Row::from).collect(),
        more: findings.rows.len().saturating_sub(most),
    })?)
}
