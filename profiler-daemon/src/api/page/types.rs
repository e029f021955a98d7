//! The table of profile types, as the page's menu reads it.

use serde::Serialize;

use crate::model::{ProfileType, Unit};

/// `ProfileType` in `scripts/types.js`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    /// Its name in the page's address.
    key: &'static str,
    title: &'static str,
    parameters: serde_json::Value,
    counts: Option<[&'static str; 2]>,
    timeless: bool,
    record_only: bool,
    sampled: bool,
}

/// A JSON array. It is the daemon's own text, and has nothing that could end a `script` element.
pub(super) fn json() -> String {
    let row = |key, kind: &ProfileType, parameters| Row {
        key,
        title: kind.menu_title,
        parameters,
        counts: match kind.unit {
            Unit::Nanoseconds => None,
            Unit::Bytes => Some(["byte", "bytes"]),
            Unit::Count { singular, plural, .. } => Some([singular, plural]),
        },
        timeless: !kind.adds_up,
        record_only: !kind.in_history,
        sampled: kind.is_sampled(),
    };
    let mut rows = Vec::new();
    for kind in ProfileType::ALL {
        rows.push(row(kind.name, kind, serde_json::json!({"type": kind.name})));
        rows.extend(
            kind.alive.map(|it| row("alive", it, serde_json::json!({"type": it.name, "alive": "true"}))),
        );
    }
    serde_json::json!(rows).to_string()
}
