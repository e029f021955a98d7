//! With a token, every client needs it, and sees everything.

use super::{ALICE, Guarded, TOKEN, curl, run_as};
use crate::support::Scratch;

fn start() -> Guarded {
    Guarded::start(Scratch::new(), "", "--listen 0 --token-file token")
}

#[test]
fn even_root_needs_the_token_on_all_but_the_open_routes() {
    let guarded = start();
    for path in ["/", "/profile", "/debug/pprof/profile", "/processes", "/threads?pid=1", "/nowhere"] {
        for flags in ["-i", "-i -X POST", "-i --oauth2-bearer wrong", &format!("-i -u {TOKEN}:")] {
            let (status, reply) = guarded.curl(flags, path);
            assert!(status == 401 && reply.contains("www-authenticate: Basic"), "{flags} {path}: {reply}");
        }
    }
    for path in ["/healthz", "/readyz", "/metrics"] {
        assert_eq!(guarded.curl("", path).0, 200, "{path}");
    }
    let refusal = guarded.grpcurl("-plaintext");
    assert!(refusal.contains("Unauthenticated"), "{refusal}");
}

#[test]
fn token_shows_everything_to_anyone_and_stays_out_of_the_log() {
    let guarded = start();
    let bearer = format!("--oauth2-bearer {TOKEN}");
    for flags in [&bearer, &format!("-u anyone:{TOKEN}"), &format!("{bearer} -H 'Host: node.example'")] {
        let (_, reply) =
            curl(&guarded.scratch, &run_as(ALICE), &format!("{flags} {}/processes", guarded.url));
        assert!(guarded.lists_target(&reply), "{flags}: {reply}");
    }
    let reply = guarded.grpcurl(&format!("-plaintext -H 'authorization: Bearer {TOKEN}'"));
    assert!(guarded.lists_target(&reply), "{reply}");
    assert_eq!(guarded.curl("", &format!("/profile?token={TOKEN}")).0, 401);
    assert_eq!(guarded.curl(&bearer, &format!("/profile?token={TOKEN}")).0, 400);
    guarded.curl(&format!("{bearer} --request-target '/processes?comm=a\u{202e}b'"), "");

    let log = guarded.scratch.sh("cat log");
    for words in [
        " token 200 GET /processes\n",
        " token Ok POST /profiler.v1.ProfilerService/ListProcesses?since=1h\n",
        " unknown 401 GET /profile\n",
        " token 400 (withheld",
        r"GET /processes?comm=a\u{202e}b",
    ] {
        assert!(log.contains(words), "{words}: {}", guarded.scratch.sh("grep ' access ' log"));
    }
    assert!(!log.contains(TOKEN));
}

#[test]
fn token_allows_an_address_other_than_loopback() {
    // The namespace has no interface but its own loopback, so nothing else can reach the port.
    let guarded = Guarded::start(Scratch::new(), "unshare --net", "--listen 0.0.0.0:6070 --token-file token");
    let inside = format!("nsenter --net=/proc/{}/ns/net", guarded.daemon.child.id());
    guarded.scratch.sh(&format!("{inside} ip link set lo up; {inside} ip address add 192.0.2.1/32 dev lo"));
    let get =
        |flags: &str| curl(&guarded.scratch, &inside, &format!("{flags} http://192.0.2.1:6070/processes"));
    assert_eq!(get("").0, 401);
    assert!(guarded.lists_target(&get(&format!("--oauth2-bearer {TOKEN}")).1));
    assert!(guarded.scratch.sh("cat log").contains("in the clear"));
}
