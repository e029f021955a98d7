//! Who may ask, and what each client may see. `docs/operating/security.md` has the rules.
//!
//! [`guard`] stands before every route. A handler reaches profiles only through [`GuardedSource`], which
//! confines them to the client that the guard let in, so a new route needs no check of its own.

mod host;
mod log;
mod proxy;
mod secrets;
mod source;
mod token;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;

use self::log::Entry;
pub use self::secrets::Secrets;
pub(super) use self::source::GuardedSource;
pub use self::token::Token;
use super::connections::Peer;
use super::error::ApiError;
use crate::model::Uid;

/// These name no process, and supervisors ask for them every few seconds.
pub(super) const OPEN_PATHS: [&str; 3] = ["/healthz", "/readyz", "/metrics"];
/// Browsers ask for a password only if they are offered Basic.
const CHALLENGES: [&str; 2] = [r#"Basic realm="profiler-daemon""#, r#"Bearer realm="profiler-daemon""#];

/// The request that a task is answering.
struct RequestContext {
    /// The user to whose processes it is confined, if any.
    confined_to: Option<Uid>,
    entry: Entry,
}

tokio::task_local! {
    static VISIT: RequestContext;
}

/// Lets a request in or refuses it, and logs it either way. The `reader` sees all that root does.
pub(super) async fn guard(
    State((secrets, reader)): State<(Secrets, Option<Uid>)>,
    ConnectInfo(peer): ConnectInfo<Peer>,
    request: Request,
    next: Next,
) -> Response {
    if OPEN_PATHS.contains(&request.uri().path()) {
        return next.run(request).await;
    }
    let token = secrets.token();
    match admit(token.as_deref(), peer, &request) {
        Ok(confined_to) => {
            let confined_to = confined_to.filter(|&user| Some(user) != reader);
            let visit = RequestContext { confined_to, entry: Entry::admitted(peer, &request, token) };
            let answer = async {
                let response = next.run(request).await;
                VISIT.with(|visit| visit.entry.note_reply(&response));
                response
            };
            VISIT.scope(visit, answer).await
        }
        Err(error) => {
            let mut response = error.in_protocol_of(request.headers());
            if response.status() == StatusCode::UNAUTHORIZED {
                let challenge = |text| (header::WWW_AUTHENTICATE, HeaderValue::from_static(text));
                response.headers_mut().extend(CHALLENGES.map(challenge));
            }
            Entry::refused(peer, &request).note_reply(&response);
            response
        }
    }
}

/// Gives the access log the parameters of a request that has them in its body.
pub(super) fn note_query(query: String) {
    // Outside a visit there is no entry to add to.
    let _ = VISIT.try_with(|visit| visit.entry.note_query(query));
}

/// The user to whose processes the request is confined, if any.
fn admit(token: Option<&Token>, peer: Peer, request: &Request) -> Result<Option<Uid>, ApiError> {
    match (token, peer.user) {
        (Some(token), _) if token.is_presented_in(request.headers()) => Ok(None),
        (Some(_), _) => Err(ApiError::unauthenticated(
            "the token is missing or wrong: send it as a bearer token, or as the password of any user name",
        )),
        (None, _) if let Some(name) = proxy::proxy_header(request.headers()) => {
            Err(ApiError::forbidden(format!(
                "the header {name} shows a proxy, whose clients would all count as its user: give the daemon --token-file, or connect directly"
            )))
        }
        (None, _) if !host::names_only_local_hosts(request) => Err(ApiError::forbidden(
            "the request's Host is not local: address the daemon as localhost, 127.0.0.1 or [::1]",
        )),
        (None, Some(Uid::ROOT)) => Ok(None),
        (None, Some(user)) => Ok(Some(user)),
        (None, None) => Err(ApiError::forbidden(
            "cannot tell whose connection this is: connect over loopback and keep both directions open, or give the daemon --token-file",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn client_of_unknown_user_is_refused() {
        let request = Request::get("http://localhost/profile").body(Default::default()).unwrap();
        let admit = |user| admit(None, Peer { address: ([127, 0, 0, 1], 1).into(), user }, &request).ok();
        assert_eq!(admit(None), None);
        assert_eq!(admit(Some(Uid(7))), Some(Some(Uid(7))));
        assert_eq!(admit(Some(Uid::ROOT)), Some(None));
    }
}
