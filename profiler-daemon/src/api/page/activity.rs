//! What the page's timeline draws: the series, and the gaps among them.

use axum::response::Response;
use serde::Serialize;

use crate::api::encode;
use crate::api::error::ApiError;
use crate::api::history::GapRow;
use crate::api::rows::reply_with;
use crate::api::series::Row;
use crate::budget::Budget;
use crate::model::{Listing, Series};

#[derive(Serialize)]
struct Activity {
    series: Vec<Row>,
    gaps: Vec<GapRow>,
}

pub(super) fn reply(budget: &Budget, listing: Listing<Series>) -> Result<Response, ApiError> {
    let gaps = listing.missing.0.iter().map(GapRow::from).collect();
    reply_with(budget, listing, |rows| {
        Ok(Activity { series: encode::rows(budget, rows, |row| Row::from(row), |_| 0)?, gaps })
    })
}
