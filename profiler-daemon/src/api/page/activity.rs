//! What the page's timeline draws: the series, and the gaps among them.

use axum::response::Response;
use serde::Serialize;

use crate::api::encode;
use crate::api::error::ApiError;
use crate::api::rows::reply_with;
use crate::api::series::Row;
use crate::budget::Budget;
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

pub(super) fn reply(budget: &Budget, listing: Listing<Series>) -> Result<Response, ApiError> {
    let gaps = listing.missing.0.iter().map(|gap| Gap {
        from: format_instant(gap.range.from),
        until: format_instant(gap.range.until),
        reason: gap.cause.reason(),
        seconds: gap.missing.as_secs_f64(),
    });
    let gaps = gaps.collect();
    reply_with(budget, listing, |rows| {
        Ok(Activity { series: encode::rows(budget, rows, |row| Row::from(row), |_| 0)?, gaps })
    })
}
