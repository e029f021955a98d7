//! HTTP and gRPC over TLS.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::{ALICE, Guarded, TOKEN, curl, make_certificate, run_as};
use crate::support::Scratch;

fn start(flags: &str) -> Guarded {
    let scratch = Scratch::new();
    make_certificate(&scratch);
    scratch.sh("sed -i 's/$/\\r/' key.pem; chmod a+rx . cert.pem");
    Guarded::start(scratch, "", &format!("--listen 0 --tls-cert cert.pem --tls-key key.pem {flags}"))
}

#[test]
fn both_protocols_work_over_tls_while_other_handshakes_stall() {
    let guarded = start("--token-file token");
    // One after another, their handshakes would outlast curl's patience.
    let stalled: Vec<_> = (0..20).map(|_| TcpStream::connect(&guarded.daemon.address).unwrap()).collect();
    stalled.iter().for_each(|mut socket| socket.write_all(&[0x16, 3]).unwrap());

    for (flag, version) in [("--http1.1", "HTTP/1.1 200"), ("--http2", "HTTP/2 200")] {
        let (_, reply) = guarded.curl(&format!("-i {flag} --cacert cert.pem -u :{TOKEN}"), "/processes");
        assert!(reply.starts_with(version) && guarded.lists_target(&reply), "{reply}");
    }
    assert_eq!(guarded.curl("--cacert cert.pem", "/processes").0, 401);
    let reply = guarded.grpcurl(&format!("-cacert cert.pem -H 'authorization: Bearer {TOKEN}'"));
    assert!(guarded.lists_target(&reply), "{reply}");
    let plain = format!("curl -qs --noproxy '*' http://{}/healthz", guarded.daemon.address);
    assert!(!guarded.scratch.shell(&plain).output().unwrap().status.success());

    for mut socket in stalled {
        socket.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
        socket.read_to_end(&mut Vec::new()).expect("the daemon to give up on the handshake");
    }
}

#[test]
fn users_are_told_apart_under_tls_too() {
    let guarded = start("");
    let request = format!("--cacert cert.pem {}/threads?pid={}", guarded.url, guarded.target.pid());
    assert_eq!(curl(&guarded.scratch, "", &request).0, 200);
    assert_eq!(curl(&guarded.scratch, &run_as(ALICE), &request).0, 403);
    assert!(guarded.scratch.sh("cat log").contains(&format!(" uid:{ALICE} 403 GET /threads?pid=")));
}
