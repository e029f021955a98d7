//! The access log: one line for each request, with who asked for what.

use std::sync::{Arc, OnceLock};

use axum::extract::{MatchedPath, Request};
use axum::response::Response;
use tonic::{Code, Status};

use super::Token;
use crate::api::connections::Peer;
use crate::api::error::is_grpc;
use crate::model::printable;

/// A body may be far longer than a line should be.
const LONGEST_LINE: usize = 8 << 10;

/// A line that is written when it is dropped, so that a client that leaves early has one too.
pub struct Entry {
    who: String,
    what: String,
    url_query: String,
    /// What the body asked for. Where there is one, the URL's query is only the client's decoration.
    query: OnceLock<String>,
    outcome: OnceLock<String>,
    token: Option<Arc<Token>>,
}

impl Entry {
    /// For a request that was let in, by `token` if there is one.
    pub fn admitted(peer: Peer, request: &Request, token: Option<Arc<Token>>) -> Self {
        let uri = request.uri();
        let mut entry =
            Self::new(peer, if token.is_some() { "token" } else { "unknown" }, request, uri.path());
        entry.url_query = uri.query().unwrap_or_default().to_owned();
        entry.token = token;
        entry
    }

    /// For a request that was not. Only its route is told: a client may have put the token in the URL, and
    /// to look for it there would let a stranger time the comparison.
    pub fn refused(peer: Peer, request: &Request) -> Self {
        let route = request.extensions().get::<MatchedPath>().map_or("(no route)", MatchedPath::as_str);
        Self::new(peer, "unknown", request, route)
    }

    fn new(peer: Peer, otherwise: &str, request: &Request, target: &str) -> Self {
        let client = peer.user.map_or_else(|| otherwise.to_owned(), |user| format!("uid:{}", user.0));
        Self {
            who: format!("{} {client}", peer.address),
            what: format!("{} {target}", request.method()),
            url_query: String::new(),
            query: OnceLock::new(),
            outcome: OnceLock::new(),
            token: None,
        }
    }

    pub fn note_query(&self, query: String) {
        self.query.get_or_init(|| query);
    }

    pub fn note_reply(&self, response: &Response) {
        self.outcome.get_or_init(|| {
            if !is_grpc(response.headers()) {
                return response.status().as_str().to_owned();
            }
            // A call that fails at once has its status among the headers.
            format!("{:?}", Status::from_header_map(response.headers()).map_or(Code::Ok, |it| it.code()))
        });
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let mut what = std::mem::take(&mut self.what);
        if let Some(query) = self.query.get().or(Some(&self.url_query)).filter(|query| !query.is_empty()) {
            what = format!("{what}?{query}");
        }
        if self.token.as_ref().is_some_and(|token| token.occurs_in(&what)) {
            what = "(withheld: it holds the token)".to_owned();
        }
        if what.len() > LONGEST_LINE {
            what = format!("{} (cut)", &what[..what.floor_char_boundary(LONGEST_LINE)]);
        }
        let outcome = self.outcome.get().map_or("abandoned", String::as_str);
        tracing::info!("access {} {outcome} {}", self.who, printable(&what));
    }
}
