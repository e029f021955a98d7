//! Credentials and TLS towards back ends, and who may read what through Connect and under `--push-only`.

use serde_json::{Value, json};

use super::Scene;
use super::peers::{Backend, Way, query};
use crate::support::{Scratch, Target, eventually};

/// The status and the JSON of a Connect call by `user`.
fn post(scene: &Scene, user: u32, method: &str, arguments: &str) -> (String, Value) {
    let reply = scene.scratch.sh(&format!(
        "setpriv --reuid {user} --regid {user} --clear-groups curl -qsS --noproxy '*' -m 60 -w '\\n%{{http_code}}' \
         {arguments} http://{}/querier.v1.QuerierService/{method}",
        scene.daemon.address
    ));
    let (body, status) = reply.rsplit_once('\n').expect("a status");
    (status.to_owned(), serde_json::from_str(body).expect(body))
}

#[test]
fn each_back_end_gets_its_own_credentials_and_the_log_gets_none() {
    for way in [Way::OtlpHttp, Way::OtlpGrpc] {
        let scratch = Scratch::new();
        for (name, text) in [
            ("password", "\u{feff}hunter2-password\r\n"),
            ("token", "hunter2-old\n"),
            ("headers", "\u{feff}# keys\r\nX-Api-Key: hunter2-key\r\n\r\n"),
        ] {
            std::fs::write(scratch.path(name), text).unwrap();
        }
        let basic = "bWU6aHVudGVyMi1wYXNzd29yZA==";
        let mut pyroscope = Backend::start(&scratch, &format!("require Basic {basic}"));
        let mut otlp = Backend::start(&scratch, "require Bearer hunter2-new");
        let flags = format!(
            "{} --pyroscope-tenant team --pyroscope-user me --pyroscope-password-file password \
             {} --otlp-token-file token --otlp-headers-file headers --push-interval 100ms",
            pyroscope.flags(Way::Pyroscope),
            otlp.flags(way)
        );
        let mut scene = Scene::start(scratch, &["shop"], &flags);
        scene.targets[0].ask("0.05");
        scene.await_all("otlp", &["refused"]);
        scene.await_log("who is Bearer (withheld)");
        let refused = scene.pushed("samples", "otlp", "refused");

        scene.scratch.sh("echo hunter2-new > token");
        scene.targets[0].ask("0.05");
        scene.await_all("pyroscope", &["sent"]);
        scene.await_all("otlp", &["sent", "refused"]);
        assert_eq!(scene.pushed("samples", "otlp", "refused"), refused);
        let (first, second) = (pyroscope.attempts().remove(0).headers, otlp.attempts().remove(0).headers);
        assert_eq!((&*first["x-scope-orgid"], first.get("x-api-key")), ("team", None));
        assert_eq!((&*second["x-api-key"], second.get("x-scope-orgid")), ("hunter2-key", None));
        let log = scene.log();
        assert!(!log.contains("hunter2") && !log.contains(basic));
    }
}

#[test]
fn server_is_trusted_only_with_its_ca() {
    let certificates = Scratch::new();
    certificates.sh("new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
         $new -subj /CN=ca -keyout ca.key -out ca.pem
         $new -subj /CN=test -CA ca.pem -CAkey ca.key -keyout key.pem -out cert.pem \
              -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
         sed -i 's/$/\\r/' ca.pem");
    let start = |flags: String| {
        let mut scene = Scene::start(Scratch::new(), &["shop"], &format!("{flags} --push-interval 100ms"));
        scene.targets[0].ask("0.05");
        scene
    };
    for way in Way::ALL {
        let mut backend = Backend::with_tls(&certificates);
        let ca = certificates.path("ca.pem");
        let scene = start(format!("{} --push-ca-file {}", backend.flags(way), ca.display()));
        scene.await_all(way.backend(), &["sent"]);
        assert_eq!(backend.stacks(|_| true), scene.history(""));
    }
    let mut backend = Backend::with_tls(&certificates);
    start(backend.flags(Way::Pyroscope)).await_log("UnknownIssuer");
    assert!(backend.attempts().is_empty());
}

#[test]
fn push_only_serves_nothing_but_probes_and_metrics() {
    let scratch = Scratch::new();
    let mut backend = Backend::start(&scratch, "well");
    let flags = format!("{} --push-only --push-interval 100ms", backend.flags(Way::Pyroscope));
    let mut scene = Scene::start(scratch, &["shop"], &flags);
    scene.targets[0].ask("0.05");
    eventually("a profile", || backend.profiles().pop());

    assert!(["/healthz", "/readyz", "/metrics"].iter().all(|path| scene.daemon.get(path).0 == 200));
    for path in ["/", "/profile", "/processes", "/threads?pid=1", "/debug/pprof/profile?seconds=1"] {
        let (status, body) = scene.daemon.get(path);
        assert!(status == 404 && String::from_utf8_lossy(&body).contains("--push-only"), "{path}");
    }
    assert_eq!(query(&scene.daemon.address, &[], "LabelNames", &json!({}))["code"], "unimplemented");
    let protos = concat!(env!("CARGO_MANIFEST_DIR"), "/../proto/proto");
    let refusal = scene.scratch.sh(&format!(
        "grpcurl -plaintext -import-path '{protos}' -proto profiler/v1/profiler.proto {} \
         profiler.v1.ProfilerService/ListProcesses 2>&1 || true",
        scene.daemon.address
    ));
    assert!(refusal.contains("Unimplemented") && refusal.contains("--push-only"), "{refusal}");
}

#[test]
fn push_only_may_listen_beyond_loopback_without_a_token() {
    // In a network namespace of its own, nobody can reach it, and it reaches nobody.
    let flags = "--listen 0.0.0.0:6070 --push-only --otlp-url http://127.0.0.1:4318";
    let scratch = Scratch::new();
    let idle = Target::start(&scratch, "read line");
    let mut daemon =
        Target::start(&scratch, &format!("exec unshare -n $PROFILER --pid {} {flags} 2>log", idle.pid()));
    assert_eq!(daemon.hear(), "Listening on http://0.0.0.0:6070");
}

#[test]
fn bad_push_flags_get_one_sentence_before_anything_starts() {
    let scratch = Scratch::new();
    for (flags, words) in [
        ("--push-only", "add --pyroscope-url or --otlp-url"),
        ("--otlp-tenant a", "add --otlp-url"),
        ("--otlp-url http://me:hunter2@localhost:1", "use --otlp-user and --otlp-password-file"),
        ("--otlp-url http://localhost:1 --push-ca-file /dev/null", "holds no certificate"),
        (
            "--pyroscope-url http://localhost:1 --pyroscope-token-file none",
            "cannot read --pyroscope-token-file",
        ),
    ] {
        let error = scratch.sh(&format!("! timeout 60 $PROFILER --pid $$ --listen 0 {flags} 2>&1"));
        assert!(error.lines().count() == 1 && error.contains(words) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn connect_needs_the_token_and_is_logged() {
    let scratch = Scratch::new();
    scratch.sh("echo hunter2 > token");
    let mut scene = Scene::start(scratch, &["shop"], "--token-file token");
    scene.targets[0].ask("0.05");
    let ask =
        |flags: &[&str]| query(&scene.daemon.address, flags, "LabelValues", &json!({"name": "service_name"}));
    assert_eq!(ask(&[])["code"], "unauthenticated");
    assert_eq!(ask(&["-json", "-token", "wrong"])["code"], "unauthenticated");
    assert_eq!(ask(&["-token", "hunter2"])["names"], json!(["shop"]));
    scene.await_log(r#"token 200 POST /querier.v1.QuerierService/LabelValues?{"name":"service_name"}"#);
    assert!(!scene.log().contains("hunter2"));
}

#[test]
fn user_sees_only_own_processes_through_connect() {
    let scratch = Scratch::with_workloads(&["split"]);
    scratch.sh("cp split alices; cp split bobs; chmod -R a+rx .");
    let script = |user, name| format!("exec setpriv --reuid {user} --regid {user} --clear-groups ./{name}");
    let mut scene = Scene::of_scripts(scratch, &[script(60_001, "alices"), script(60_002, "bobs")], "");
    scene.targets.iter_mut().for_each(|target| drop(target.ask("0.05")));
    // Each method ignores the fields of the others.
    let one = json!({"name": "comm", "groupBy": ["comm"], "step": 1, "profileTypeID": super::query::CPU});
    let mut ask = one.clone();
    (ask["left"], ask["right"]) = (one.clone(), one);
    for method in
        ["LabelValues", "Series", "SelectSeries", "SelectMergeStacktraces", "SelectMergeProfile", "Diff"]
    {
        for (user, expected) in [(60_001, [true, false]), (60_002, [false, true]), (0, [true, true])] {
            let reply = post(&scene, user, method, &format!("--json '{ask}'")).1.to_string();
            assert_eq!(["alices", "bobs"].map(|name| reply.contains(name)), expected, "{method}: {reply}");
        }
    }
}

#[test]
fn bad_connect_request_gets_a_connect_error() {
    let scene = Scene::start(Scratch::new(), &["shop"], "");
    scene.scratch.sh("head -c 70000 /dev/zero > long; head -c 9000000 /dev/zero | gzip > bomb");
    let binary = "-H 'Content-Type: application/proto' --data-binary";
    for (arguments, status, code) in [
        ("--json '{'", "400", "invalid_argument"),
        (r#"--json '{"start": "x"}'"#, "400", "invalid_argument"),
        (&format!("{binary} '~'"), "400", "invalid_argument"),
        (&format!("{binary} x -H 'Content-Encoding: gzip'"), "400", "invalid_argument"),
        (&format!("{binary} x -H 'Content-Encoding: br'"), "501", "unimplemented"),
        (&format!("{binary} @long"), "429", "resource_exhausted"),
        (&format!("{binary} @bomb -H 'Content-Encoding: gzip'"), "429", "resource_exhausted"),
        ("--json {} -H 'Host: profiler.example'", "403", "permission_denied"),
        ("-d {}", "415", "invalid_argument"),
        ("", "405", "unimplemented"),
    ] {
        let (found, error) = post(&scene, 0, "LabelNames", arguments);
        assert_eq!((&*found, &error["code"]), (status, &json!(code)), "{arguments}: {error}");
    }
}
