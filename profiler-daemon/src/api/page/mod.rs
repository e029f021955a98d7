//! The web page: its files, and the routes that only it uses. `docs/tasks/web-page.md` is its manual.
//!
//! The browser fetches a profile or a comparison as a tree, which it zooms and searches. Filtering, tables and comparing
//! are the daemon's.

mod activity;
mod drawing;
mod files;
mod types;

use std::sync::Arc;
use std::time::SystemTime;

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};

use self::drawing::Outline;
use super::backend::{Backend, Rendered};
use super::diff::{self, Compared};
use super::diff_request::DiffRequest;
use super::error::ApiError;
use super::params::Params;
use super::request::ProfileRequest;
use crate::budget::Budget;
use crate::formats::{Format, Product};

/// Only the daemon's own files run or load, and no other page may frame this one.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// Everything under `/page/`.
pub(super) fn routes() -> Router<Arc<Backend>> {
    let routes = Router::new()
        .route("/page/tree", get(tree))
        .route("/page/difference", get(difference))
        .route("/page/series", get(cpu_series))
        .route("/page/drawing", post(drawing));
    files::ALL.iter().fold(routes, |routes, file| {
        routes.route(file.route, get(([(header::CONTENT_TYPE, file.content_type())], file.text)))
    })
}

/// The page, if the client names HTML among what it accepts, as browsers do and curl does not.
pub(super) fn for_browser(headers: &HeaderMap) -> Option<Response> {
    let accepted = headers.get_all(header::ACCEPT).iter().filter_map(|value| value.to_str().ok());
    let mut types = accepted.flat_map(|list| list.split(',')).filter_map(|item| item.split(';').next());
    types.any(|name| name.trim().eq_ignore_ascii_case("text/html")).then(|| {
        let headers = [
            (header::CONTENT_TYPE, "text/html; charset=utf-8"),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::REFERRER_POLICY, "no-referrer"),
        ];
        (headers, files::INDEX.replace("{types}", &types::json())).into_response()
    })
}

/// As `/profile`, in the page's own format.
async fn tree(State(backend): State<Arc<Backend>>, params: Params) -> Result<Rendered, ApiError> {
    let mut request = ProfileRequest::parse(params, SystemTime::now())?;
    request.presentation.format = Format::Tree;
    backend.profile(request, Product::Rendering).await
}

/// As `/diff`, likewise.
async fn difference(State(backend): State<Arc<Backend>>, params: Params) -> Result<Compared, ApiError> {
    let mut request = DiffRequest::parse(params, SystemTime::now())?;
    request.sides[1].presentation.format = Format::Tree;
    diff::answer(&backend, request, Product::Rendering).await
}

/// As `/series`, with the gaps.
async fn cpu_series(State(backend): State<Arc<Backend>>, params: Params) -> Result<Response, ApiError> {
    super::series::answer(&backend, params, activity::reply).await
}

async fn drawing(State(backend): State<Arc<Backend>>, body: Bytes) -> Result<Response, ApiError> {
    let _place = backend.queries.claim()?;
    let draw = move |budget: &Budget| {
        let outline = Outline::parse(&body)?;
        budget.replies().reserve(outline.drawing_bytes())?;
        outline.draw().map_err(ApiError::internal)
    };
    let svg = backend.workers.run(draw).await?;
    Ok(([(header::CONTENT_TYPE, "image/svg+xml")], svg).into_response())
}
