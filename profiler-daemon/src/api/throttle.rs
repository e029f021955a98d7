//! Refuses the requests that are too large, too frequent or too many, in any protocol.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use axum::body::{Body, HttpBody};
use axum::extract::{Extension, Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use http_body_util::{BodyExt, Limited};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::access::OPEN_PATHS;
use super::activity::Activity;
use super::clients::{Account, Accounts, Lane};
use super::error::ApiError;
use super::limits::{LONGEST_URL, MOST_BODY_BYTES, MOST_HEADER_BYTES, MOST_REQUESTS, MOST_UNREAD_BYTES};
use super::reply::Reply;
use crate::budget::Budget;

const HEALTH_CHECK: &str = "/grpc.health.v1.Health/Check";
/// Its client sends one message after another, each once it has the last one's answer.
const REFLECTION: &str = "/grpc.reflection.";

/// Stands before the access rules, so that strangers are held to the limits too.
pub(super) async fn admit(
    State((accounts, budget)): State<(Arc<Accounts>, Budget)>,
    Extension(connection): Extension<Arc<Activity>>,
    request: Request,
    next: Next,
) -> Response {
    let path = request.uri().path();
    let lane = if OPEN_PATHS.contains(&path) || path == HEALTH_CHECK { Lane::Probes } else { Lane::Queries };
    let account = accounts.of(connection.client, lane, Instant::now());
    let exchange = connection.begin();
    let (mut response, permit) = match check_head(&request).and_then(|()| enter(&account)) {
        Ok(permit) => {
            let headers = request.headers().clone();
            let response = account.clone().scope(next.run(request)).await;
            // A client can ask for many replies before it fails to read the first.
            (
                check_unread(&account).map_or_else(|it| it.in_protocol_of(&headers), |()| response),
                Some(permit),
            )
        }
        Err(error) => (error.in_protocol_of(request.headers()), None),
    };
    if response.status() == StatusCode::TOO_MANY_REQUESTS {
        response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response.map(|body| Body::new(Reply::new(body, exchange, account, permit, &budget)))
}

fn check_head(request: &Request) -> Result<(), ApiError> {
    let url = request.uri().path_and_query().map_or(0, |url| url.as_str().len());
    let headers: usize =
        request.headers().iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    if url > LONGEST_URL {
        let sentence = format!("the URL is over {} KiB: give fewer or shorter parameters", LONGEST_URL >> 10);
        Err(ApiError::beyond_limit(StatusCode::URI_TOO_LONG, sentence))
    } else if headers > MOST_HEADER_BYTES {
        let sentence =
            format!("the headers are over {} KiB: send fewer, or no cookies", MOST_HEADER_BYTES >> 10);
        Err(ApiError::beyond_limit(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, sentence))
    } else if request.body().size_hint().lower() > MOST_BODY_BYTES as u64 {
        Err(body_too_large())
    } else {
        Ok(())
    }
}

fn enter(account: &Account) -> Result<OwnedSemaphorePermit, ApiError> {
    account.charge(Instant::now())?;
    check_unread(account)?;
    account.requests.clone().try_acquire_owned().map_err(|_| {
        ApiError::busy(format!("you have {MOST_REQUESTS} requests in progress: try again when one has ended"))
    })
}

fn check_unread(account: &Account) -> Result<(), ApiError> {
    if account.unread.load(Relaxed) > MOST_UNREAD_BYTES {
        let most = MOST_UNREAD_BYTES >> 20;
        return Err(ApiError::busy(format!("you have over {most} MiB of replies to read: read them first")));
    }
    Ok(())
}

/// Reads a request's whole body before its handler starts. It stands behind the access rules, so that no
/// stranger's body is kept.
pub(super) async fn read_body(
    Extension(connection): Extension<Arc<Activity>>,
    request: Request,
    next: Next,
) -> Response {
    let path = request.uri().path();
    if request.method() != Method::POST || OPEN_PATHS.contains(&path) {
        return next.run(request).await;
    }
    if path.starts_with(REFLECTION) {
        return next.run(request.map(|body| Body::new(Limited::new(body, MOST_BODY_BYTES)))).await;
    }
    let (head, body) = request.into_parts();
    let patience = connection.limits.to_ask;
    match timeout(patience, collect(body)).await.unwrap_or_else(|_| Err(body_too_slow(patience))) {
        Ok(bytes) => next.run(Request::from_parts(head, bytes.into())).await,
        Err(error) => error.in_protocol_of(&head.headers),
    }
}

async fn collect(mut body: Body) -> Result<Vec<u8>, ApiError> {
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| ApiError::invalid("the request's body broke off: send it again"))?;
        let data = frame.into_data().unwrap_or_default();
        if bytes.len() + data.len() > MOST_BODY_BYTES {
            return Err(body_too_large());
        }
        bytes.extend_from_slice(&data);
    }
    Ok(bytes)
}

fn body_too_large() -> ApiError {
    let sentence = format!("the request's body is over {} KiB: send a shorter one", MOST_BODY_BYTES >> 10);
    ApiError::beyond_limit(StatusCode::PAYLOAD_TOO_LARGE, sentence)
}

fn body_too_slow(patience: Duration) -> ApiError {
    let sentence = format!("the request's body took over {patience:?}: send all of it at once");
    ApiError::beyond_limit(StatusCode::REQUEST_TIMEOUT, sentence)
}
