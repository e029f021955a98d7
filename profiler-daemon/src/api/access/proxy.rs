//! Whether a request has come through an HTTP proxy.

use axum::http::{HeaderMap, HeaderName};

/// The two of the standards, and those by which common proxies name their client.
const NAMES: [&str; 6] =
    ["forwarded", "via", "x-real-ip", "x-client-ip", "true-client-ip", "cf-connecting-ip"];
const PREFIXES: [&str; 3] = ["x-forwarded-", "x-original-", "x-envoy-"];

/// A header that only a proxy sends. The connection is then the proxy's, and says nothing of who is asking.
pub fn proxy_header(headers: &HeaderMap) -> Option<&HeaderName> {
    headers.keys().find(|name| {
        NAMES.contains(&name.as_str()) || PREFIXES.iter().any(|prefix| name.as_str().starts_with(prefix))
    })
}
