//! `/history`: how far history reaches.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::Serialize;

use super::backend::Backend;
use super::error::ApiError;
use super::params::Params;
use crate::model::{Gap, HistoryLimit, HistoryStatus, printable};
use crate::units::format_instant;

#[derive(Serialize)]
pub(super) struct Reply {
    from: String,
    until: String,
    lines_from: String,
    bytes: u64,
    on_disk: bool,
    read_only: bool,
    limited_by: Option<&'static str>,
    trouble: Option<String>,
    gaps: Vec<GapRow>,
}

/// A time without data, in JSON.
#[derive(Serialize)]
pub(super) struct GapRow {
    from: String,
    until: String,
    reason: &'static str,
    seconds: f64,
}

impl From<&Gap> for GapRow {
    fn from(gap: &Gap) -> Self {
        let [from, until] = [gap.range.from, gap.range.until].map(format_instant);
        Self { from, until, reason: gap.cause.reason(), seconds: gap.missing.as_secs_f64() }
    }
}

pub(super) async fn status(backend: &Backend) -> Result<HistoryStatus, ApiError> {
    let (_place, source) = (backend.queries.claim()?, backend.source.for_client()?);
    backend.workers.run(move |_| Ok(source.history()?)).await
}

pub(super) async fn reply(
    State(backend): State<Arc<Backend>>,
    params: Params,
) -> Result<Json<Reply>, ApiError> {
    params.finish()?;
    let status = status(&backend).await?;
    Ok(Json(Reply {
        from: format_instant(status.range.from),
        until: format_instant(status.range.until),
        lines_from: format_instant(status.lines_from),
        bytes: status.bytes,
        on_disk: status.is_on_disk,
        read_only: status.is_read_only,
        limited_by: status.limit.map(HistoryLimit::flag),
        trouble: status.trouble.map(|words| printable(&words).into_owned()),
        gaps: status.gaps.iter().map(GapRow::from).collect(),
    }))
}
