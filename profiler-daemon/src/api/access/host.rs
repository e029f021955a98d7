//! Whether a request is addressed to this host.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::header;
use axum::http::uri::Authority;

/// Listening on loopback does not keep out a web page whose DNS name has been pointed at 127.0.0.1.
/// Its requests still carry that name.
pub fn names_only_local_hosts(request: &Request) -> bool {
    let authority = request.uri().authority().map(|authority| authority.as_str().as_bytes());
    let headers = request.headers().get_all(header::HOST).iter().map(|value| value.as_bytes());
    let mut hosts = authority.into_iter().chain(headers).peekable();
    hosts.peek().is_some() && hosts.all(is_local)
}

fn is_local(authority: &[u8]) -> bool {
    let Ok(authority) = Authority::try_from(authority) else { return false };
    let host = authority.host();
    let literal = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    host.strip_suffix('.').unwrap_or(host).eq_ignore_ascii_case("localhost")
        || literal.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn localhost_and_loopback_literals_are_local() {
        for host in
            ["localhost", "LocalHost.:6070", "127.0.0.1:1", "127.8.9.1", "[::1]:6070", "[::ffff:127.0.0.1]"]
        {
            assert!(is_local(host.as_bytes()), "{host}");
        }
    }

    #[test]
    fn names_that_only_look_local_are_not() {
        for host in ["", "localhost.example", "127.0.0.1.example", "localhost@a.example", "192.0.2.1", "[::]"]
        {
            assert!(!is_local(host.as_bytes()), "{host}");
        }
    }
}
