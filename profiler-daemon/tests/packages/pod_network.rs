//! What the pod's address offers: the binary runs with the manifests' variables and Secrets, in a network of its own.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::manifests::{self, BASE, TOKEN, WITH_TLS, list, text};
use crate::support::{Scratch, Target, eventually};
use crate::{chart, in_own_network, scratch};

/// A daemon that listens on 127.0.0.1 alone does not answer here.
const POD_ADDRESS: &str = "127.0.0.2";

/// The daemon as `folder` describes it, but for one idle process, which comes second.
fn start(scratch: &Scratch, folder: &str) -> [Target; 2] {
    manifests::copy(scratch);
    let [sets, secrets] = ["DaemonSet", "Secret"].map(|kind| manifests::objects(scratch, folder, kind));
    start_set(scratch, &sets[0], &secrets, "read never")
}

/// The daemon of `set`, but for one process that runs `script`, which comes second.
fn start_set(scratch: &Scratch, set: &Value, secrets: &[Value], script: &str) -> [Target; 2] {
    let pod = &set["spec"]["template"]["spec"];
    let container = &pod["containers"][0];
    for mount in list(&container["volumeMounts"]) {
        let volume = list(&pod["volumes"]).find(|it| it["name"] == mount["name"]).expect("a volume");
        // With `--pid`, history stays in memory.
        if volume["hostPath"].is_object() {
            continue;
        }
        let secret = secrets.iter().find(|it| it["metadata"]["name"] == volume["secret"]["secretName"]);
        let mounted = scratch.path(format!(".{}", text(&mount["mountPath"])));
        fs::create_dir_all(&mounted).expect("a folder");
        for (key, value) in secret.expect("a Secret")["data"].as_object().expect("keys") {
            let bytes = BASE64_STANDARD.decode(text(value).replace('\n', "")).expect("base64");
            fs::write(mounted.join(key), bytes).expect("a file");
        }
    }
    let variables = list(&container["env"]).filter_map(|variable| {
        Some(format!("{}={} ", text(&variable["name"]), variable["value"].as_str()?).replace("=/", "=./"))
    });
    let target = Target::start(scratch, script);
    let script =
        format!("{} exec dist/profiler-daemon --pid {} 2>log", String::from_iter(variables), target.pid());
    let daemon = Target::start(scratch, &script);
    let probe = &container["readinessProbe"]["httpGet"];
    let port = list(&container["ports"]).find(|it| it["name"] == probe["port"]).expect("a port");
    let url = format!("http://{POD_ADDRESS}:{}{}", port["containerPort"], text(&probe["path"]));
    eventually("readiness", || (status(scratch, &url) == "200").then_some(()));
    [daemon, target]
}

/// The status of the reply to a client that has the token, or 000 if there is none.
fn status(scratch: &Scratch, request: &str) -> String {
    scratch.sh(&format!("curl -qs --noproxy '*' -o reply -w '%{{http_code}}' -u :{TOKEN} {request} || true"))
}

fn assert_no_profiles_in_the_clear(scratch: &Scratch) {
    let get = |port, path| status(scratch, &format!("http://{POD_ADDRESS}:{port}{path}"));
    assert_eq!(
        [get(6070, "/processes"), get(6071, "/processes"), get(6071, "/metrics")],
        ["000", "404", "200"]
    );
}

#[test]
fn base_has_profiles_only_on_loopback() {
    in_own_network(|| {
        let scratch = scratch();
        let _pod = start(&scratch, BASE);
        assert_no_profiles_in_the_clear(&scratch);
        assert_eq!(status(&scratch, "http://127.0.0.1:6070/processes"), "200");
    });
}

#[test]
fn overlay_has_profiles_over_tls() {
    in_own_network(|| {
        let scratch = scratch();
        let _pod = start(&scratch, WITH_TLS);
        assert_no_profiles_in_the_clear(&scratch);
        let request = format!(
            "--cacert {WITH_TLS}/tls.crt --resolve profiler-daemon:6070:{POD_ADDRESS} https://profiler-daemon:6070/processes"
        );
        assert_eq!(status(&scratch, &request), "200");
        assert_eq!(status(&scratch, &format!("-u :wrong {request}")), "401");
    });
}

#[test]
fn chart_pushes_with_the_login_from_its_secret() {
    in_own_network(|| {
        let (scratch, back_end) = (scratch(), TcpListener::bind("127.0.0.1:4040").unwrap());
        let values = "--set push.only=true,history.storage=memory,env.PROFILER_PUSH_INTERVAL=200ms \
            --set pyroscope.url=http://127.0.0.1:4040,pyroscope.tenant=shop,pyroscope.user=12345678 \
            --set pyroscope.passwordSecret.name=login,pyroscope.passwordSecret.key=word";
        let secret =
            json!({"metadata": {"name": "login"}, "data": {"word": BASE64_STANDARD.encode("sesame")}});
        let _pod =
            start_set(&scratch, &chart::objects(&scratch, values)[0], &[secret], "while :; do :; done");
        back_end.set_nonblocking(true).unwrap();
        let (push, _) = eventually("a push", || back_end.accept().ok());
        let head: Vec<_> =
            BufReader::new(push).lines().map(Result::unwrap).take_while(|it| !it.is_empty()).collect();
        let login = format!("authorization: Basic {}", BASE64_STANDARD.encode("12345678:sesame"));
        assert!(head.contains(&login) && head.contains(&"x-scope-orgid: shop".into()), "{head:?}");
        assert_eq!(status(&scratch, "http://127.0.0.1:6070/processes"), "404");
    });
}
