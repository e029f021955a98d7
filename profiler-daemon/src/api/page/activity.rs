//! What the page's timeline draws: the series, and the gaps among them.

use axum::Json;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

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

pub(super) fn reply(listing: Listing<Series>) -> Response {
    let gaps = listing.missing.0.iter().map(|gap| Gap {
        from: format_instant(gap.range.from),
        until: format_instant(gap.range.until),
        reason: gap.cause.reason(),
        seconds: gap.missing.as_secs_f64(),
    });
    let activity = Activity { series: listing.rows.iter().map(Row::from).collect(), gaps: gaps.collect() };
    (coverage_headers(listing.range, &listing.missing, listing.empty.as_ref()), Json(activity))
        .into_response()
}
