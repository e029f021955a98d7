//! `--metrics-listen` shows health and metrics, and nothing else.

use super::{Guarded, TOKEN, curl, make_certificate};
use crate::support::Scratch;

#[test]
fn second_address_has_only_the_open_routes_even_for_the_token() {
    let scratch = Scratch::new();
    make_certificate(&scratch);
    let flags = "--listen 0 --metrics-listen 0 --token-file token --tls-cert cert.pem --tls-key key.pem";
    let guarded = Guarded::start(scratch, "", flags);
    let address = guarded.second_line.strip_prefix("Metrics on http://").expect("the second address");
    let get = |flags: &str, path| curl(&guarded.scratch, "", &format!("{flags} http://{address}{path}"));
    assert_eq!(["/healthz", "/readyz"].map(|path| get("", path).0), [200; 2]);
    let login = format!("--oauth2-bearer {TOKEN}");
    for path in ["/", "/profile", "/processes", "/page/tree", "/querier.v1.QuerierService/LabelNames"] {
        let (status, reply) = get(&login, path);
        assert!(status == 404 && reply.contains("--listen"), "{path}: {status} {reply}");
    }
    let reply = guarded.scratch.sh(&format!("grpcurl -plaintext {address} list 2>&1 || true"));
    assert!(reply.contains("does not support the reflection API"), "{reply}");

    assert!(guarded.lists_target(&guarded.curl(&format!("--cacert cert.pem {login}"), "/processes").1));
    let metrics = get("", "/metrics").1;
    assert!(metrics.contains(r#"{route="/processes",status="200"} 1"#), "{metrics}");
}
