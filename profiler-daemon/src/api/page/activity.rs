//! What the page's timeline draws: the series, and the gaps among them.

use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use crate::api::encode;
use crate::api::error::ApiError;
use crate::api::rows::coverage_headers;
use crate::api::series::Row;
use crate::model::{Listing, Series};
use crate::units::format_instant;

#[derive(Serialize)]
struct Activity {
    series: Vec<Row>,
    gaps: Vec<Gap>,
}

#[derive(Serialize)]
struct Gap {
    from: String,
    until: String,
    reason: &'static str,
    seconds: f64,
}

pub(super) fn reply(listing: Listing<Series>) -> Result<Response, ApiError> {
    let gaps = listing.missing.0.iter().map(|gap| Gap {
        from: format_instant(gap.range.from),
        until: format_instant(gap.range.until),
        reason: gap.cause.reason(),
        seconds: gap.missing.as_secs_f64(),
    });
    let series = encode::rows(listing.rows, |row| Row::from(row), |_| 0)?;
    let json = encode::json(&Activity { series, gaps: gaps.collect() })?;
    let headers =
        coverage_headers(listing.range, &listing.missing, listing.empty.as_ref(), &listing.cpus_left_out);
    Ok(([(header::CONTENT_TYPE, "application/json")], headers, json).into_response())
}
