//! Refusals and failures, in the terms of each protocol.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use tonic::{Code, Status};

use super::rows::MISSING_HEADER;
use crate::model::QueryError;

/// Why a request has no answer: one sentence for the user, and its code in each protocol.
#[derive(Debug, PartialEq)]
pub(super) struct ApiError {
    status: StatusCode,
    code: Code,
    pub sentence: String,
    /// The time that was asked for, if the error is that none of it has data.
    missing: Option<Duration>,
}

impl ApiError {
    fn new(status: StatusCode, code: Code, sentence: impl Into<String>) -> Self {
        Self { status, code, sentence: sentence.into(), missing: None }
    }

    pub fn invalid(sentence: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, Code::InvalidArgument, sentence)
    }

    pub fn not_found(sentence: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, Code::NotFound, sentence)
    }

    /// For a failure to write a profile, which a client's pattern may have caused.
    pub fn of_rendering(error: anyhow::Error) -> Self {
        error.downcast::<QueryError>().map_or_else(Self::internal, Self::from)
    }

    /// The same error, said of one `side` of a comparison.
    pub fn about(self, side: &str) -> Self {
        Self { sentence: format!("for {side}, {}", self.sentence), ..self }
    }

    pub fn unauthenticated(sentence: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, Code::Unauthenticated, sentence)
    }

    pub fn forbidden(sentence: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, Code::PermissionDenied, sentence)
    }

    pub fn busy(sentence: impl Into<String>) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, Code::ResourceExhausted, sentence)
    }

    /// For a request that is too large or too slow, as `status` says.
    pub fn beyond_limit(status: StatusCode, sentence: String) -> Self {
        let is_late = status == StatusCode::REQUEST_TIMEOUT;
        Self::new(status, if is_late { Code::DeadlineExceeded } else { Code::ResourceExhausted }, sentence)
    }

    pub fn unavailable(sentence: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, Code::Unavailable, sentence)
    }

    pub fn no_route() -> Self {
        Self::new(StatusCode::NOT_FOUND, Code::Unimplemented, "no such route: GET / lists them")
    }

    pub fn push_only() -> Self {
        let sentence = "the daemon runs with --push-only: ask the back end that it pushes to";
        Self::new(StatusCode::NOT_FOUND, Code::Unimplemented, sentence)
    }

    pub fn unimplemented(sentence: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_IMPLEMENTED, Code::Unimplemented, sentence)
    }

    pub fn wrong_type(sentence: impl Into<String>) -> Self {
        Self::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, Code::InvalidArgument, sentence)
    }

    pub fn not_posted() -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, Code::Unimplemented, "this route takes only POST")
    }

    pub fn wrong_method() -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, Code::Unimplemented, "this route takes only GET and HEAD")
    }

    /// A fault of the daemon. Its cause may quote a target, so it goes to the log and not to the client.
    pub fn internal(cause: impl Into<anyhow::Error>) -> Self {
        tracing::error!("cannot answer a request: {:#}", cause.into());
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, Code::Internal, "the daemon failed: its log says why")
    }

    /// The reply for a client that sent `headers`, where the route does not tell which protocol it speaks.
    pub fn in_protocol_of(self, headers: &HeaderMap) -> Response {
        if is_grpc(headers) {
            Status::from(self).into_http::<Body>()
        } else if is_connect(headers) {
            self.for_connect()
        } else {
            self.into_response()
        }
    }

    /// The reply for a client of the Connect protocol.
    pub fn for_connect(self) -> Response {
        let (status, code) = match self.code {
            Code::InvalidArgument => (self.status, "invalid_argument"),
            Code::Unauthenticated => (self.status, "unauthenticated"),
            Code::PermissionDenied => (self.status, "permission_denied"),
            Code::NotFound => (self.status, "not_found"),
            Code::Unavailable => (self.status, "unavailable"),
            Code::ResourceExhausted => (StatusCode::TOO_MANY_REQUESTS, "resource_exhausted"),
            Code::DeadlineExceeded => (StatusCode::GATEWAY_TIMEOUT, "deadline_exceeded"),
            Code::Unimplemented => (self.status, "unimplemented"),
            _ => (self.status, "internal"),
        };
        (status, Json(json!({ "code": code, "message": self.sentence }))).into_response()
    }
}

/// Generated clients send the version, and hand-written ones at least one of Connect's two types.
fn is_connect(headers: &HeaderMap) -> bool {
    let kind = headers.get(header::CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
    headers.contains_key("connect-protocol-version")
        || kind.starts_with(b"application/proto")
        || kind.starts_with(b"application/json")
}

/// Whether `headers` are those of a gRPC request or reply.
pub(super) fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get(header::CONTENT_TYPE).is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

impl From<QueryError> for ApiError {
    fn from(error: QueryError) -> Self {
        match error {
            QueryError::Invalid(sentence) => Self::invalid(sentence),
            QueryError::NotFound(sentence) => Self::not_found(sentence),
            QueryError::Missing { sentence, time } => {
                Self { missing: Some(time), ..Self::not_found(sentence) }
            }
            QueryError::Forbidden(sentence) => Self::forbidden(sentence),
            QueryError::Busy(sentence) => Self::busy(sentence),
            QueryError::Unavailable(sentence) => Self::unavailable(sentence),
        }
    }
}

impl From<ApiError> for anyhow::Error {
    fn from(error: ApiError) -> Self {
        Self::msg(error.sentence)
    }
}

impl From<ApiError> for Status {
    fn from(error: ApiError) -> Self {
        let mut status = Self::new(error.code, error.sentence);
        if let Some(time) = error.missing {
            status.metadata_mut().insert(MISSING_HEADER, crate::time::nanos(time).into());
        }
        status
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        // `go tool pprof` shows the body of an error only if this header is set.
        let missing = self.missing.map(|time| [(MISSING_HEADER, time.as_nanos().to_string())]);
        (self.status, [("x-go-pprof", "1")], missing, self.sentence + "\n").into_response()
    }
}
