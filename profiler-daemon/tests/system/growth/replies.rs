//! No reply, in any protocol or encoding, breaks the default budget or costs history.

use std::net::TcpListener;

use serde_json::{Value, json};

use super::meter::Metered;
use super::{EVER, MIB, command};
use crate::support::replies::assert_within;
use crate::support::{Scratch, Stacks, Target};

const CPU: &str = "process_cpu:cpu:nanoseconds:cpu:nanoseconds";
const SECONDS: f64 = 4.0;

/// A daemon with about 25,000 distinct stacks of 110 frames. Unthinned, they are 150 MB of folded text.
struct Scene {
    daemon: Metered,
    _target: Target,
    scratch: Scratch,
}

impl Scene {
    fn start(flags: &str) -> Self {
        let scratch = Scratch::new();
        scratch.sh("gcc -O2 -fno-ipa-icf $W/growth/wide.c -o wide");
        let mut target = Target::start(&scratch, "exec ./wide");
        let daemon = Metered::start(&scratch, &target, &format!("--frequency 9973 {flags}"));
        command(&mut target, SECONDS);
        Self { daemon, _target: target, scratch }
    }

    fn connect(&self, method: &str, request: &Value) -> Value {
        let url = format!("http://{}/querier.v1.QuerierService/{method}", self.daemon.address);
        let reply =
            self.scratch.sh(&format!("curl -qsS --noproxy '*' --fail-with-body --json '{request}' {url}"));
        self.assert_unharmed(method);
        serde_json::from_str(&reply).expect("JSON")
    }

    #[track_caller]
    fn assert_unharmed(&self, cause: &str) {
        let (peak, budget) = (self.daemon.peak(), self.daemon.budget());
        assert!(peak < budget, "{cause} took {} of {} MiB", peak / MIB, budget / MIB);
        assert_eq!(self.daemon.shed("history"), 0.0, "{cause}");
    }

    fn assert_history_is_whole(&self) {
        let rows = self.daemon.process_rows(EVER);
        assert_within(rows[0]["cpu_seconds"].as_f64().expect("seconds"), SECONDS, TOLERANCE);
        self.assert_unharmed("the list");
    }
}

/// Under load samples are thinned, and the workload overshoots each of its rounds.
const TOLERANCE: f64 = 0.2;

/// JSON has nanoseconds as text.
fn seconds(nanos: &Value) -> f64 {
    nanos.as_str().and_then(|text| text.parse::<f64>().ok()).expect("a number in quotes") / 1e9
}

#[test]
fn connect_as_json_fits_beside_pushes_and_has_all_the_time() {
    // It never answers, so the pushes stay in their queues.
    let backend = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", backend.local_addr().unwrap());
    let scene = Scene::start(&format!("--pyroscope-url {url} --otlp-url {url} --push-interval 5s"));
    let all = json!({"profileTypeID": CPU, "labelSelector": "{}"});

    let pprof = scene.connect("SelectMergeProfile", &all);
    let samples = pprof["sample"].as_array().unwrap();
    assert!(samples.len() > 5000, "only {} stacks", samples.len());
    let total: f64 = samples.iter().map(|sample| seconds(&sample["value"][1])).sum();
    assert_within(total, SECONDS, TOLERANCE);

    let widest = json!({"profileTypeID": CPU, "maxNodes": -1});
    assert_within(
        seconds(&scene.connect("SelectMergeStacktraces", &widest)["flamegraph"]["total"]),
        total,
        0.01,
    );
    let both = scene.connect("Diff", &json!({"left": widest, "right": widest}));
    assert_within(seconds(&both["flamegraph"]["total"]), 2.0 * total, 0.01);
    crate::support::eventually("both pushes", || {
        let queued =
            |name| scene.daemon.metric_value(&format!("profiler_push_queue_bytes{{backend=\"{name}\"}}"));
        (queued("pyroscope") > 0.0 && queued("otlp") > 0.0).then_some(())
    });
    scene.assert_history_is_whole();
}

#[test]
fn grpc_has_room_for_its_copy_and_the_page_for_its_tree() {
    let scene = Scene::start("");
    let reply = scene.scratch.sh(&format!(
        r#"grpcurl -plaintext -max-msg-sz 999999999 -d '{{"format": "folded", "since": "1h"}}' {} \
           profiler.v1.ProfilerService/GetProfile"#,
        scene.daemon.address
    ));
    scene.assert_unharmed("GetProfile");
    let stacks = Stacks::parse(serde_json::from_str::<Value>(&reply).unwrap()["text"].as_str().unwrap());
    assert!(stacks.0.len() > 1000, "only {} stacks", stacks.0.len());
    assert_within(stacks.share(&["main", "hot"]), 0.2, TOLERANCE);

    for path in ["/page/tree?", "/profile?format=svg&", "/profile?format=speedscope&"] {
        assert_eq!(scene.daemon.get(&format!("{path}{EVER}")).0, 200, "{path}");
        scene.assert_unharmed(path);
    }
    scene.assert_history_is_whole();
}
