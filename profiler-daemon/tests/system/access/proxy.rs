//! A proxy that root runs does not make root of its clients.

use super::{ALICE, Guarded, TOKEN, curl, run_as};
use crate::support::{Scratch, Target};

const CONNECT: &str = "/querier.v1.QuerierService/LabelNames";

#[test]
fn clients_of_roots_proxy_are_refused_and_told_of_the_token() {
    let guarded = Guarded::start(Scratch::new(), "", "--listen 0");
    let mut proxy = Target::start(&guarded.scratch, &format!("exec python-3.12 $W/proxy.py {}", guarded.url));
    let request = format!("http://127.0.0.1:{}/processes", proxy.hear());
    let (status, reply) = curl(&guarded.scratch, &run_as(ALICE), &request);
    assert!(status == 403 && reply.contains("--token-file"), "{status} {reply}");
}

#[test]
fn each_header_of_a_proxy_counts_in_every_protocol() {
    let guarded = Guarded::start(Scratch::new(), "", "--listen 0");
    for header in [
        "Forwarded: for=192.0.2.1",
        "X-Forwarded-For: 127.0.0.1",
        "X-Forwarded-Proto: https",
        "X-Real-IP: 192.0.2.1",
        "Via: 1.1 proxy",
    ] {
        let flag = format!("-H '{header}'");
        for path in ["/", "/profile", "/page/tree", "/processes"] {
            assert_eq!(guarded.curl(&flag, path).0, 403, "{header} {path}");
        }
        let (status, reply) = guarded.curl(&format!("{flag} --json {{}}"), CONNECT);
        assert!(status == 403 && reply.contains("permission_denied"), "{header}: {reply}");
        let reply = guarded.grpcurl(&format!("-plaintext -rpc-header '{header}'"));
        assert!(reply.contains("PermissionDenied") && reply.contains("--token-file"), "{header}: {reply}");
        assert_eq!(guarded.curl(&flag, "/metrics").0, 200);
    }
}

#[test]
fn token_passes_through_a_proxy() {
    let guarded = Guarded::start(Scratch::new(), "", "--listen 0 --token-file token");
    let (_, reply) = guarded.curl(&format!("-H 'Via: 1.1 proxy' -u :{TOKEN}"), "/processes");
    assert!(guarded.lists_target(&reply), "{reply}");
}
