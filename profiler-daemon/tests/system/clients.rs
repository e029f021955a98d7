//! The tools that people really use, on a split of 70 to 30.

use std::os::unix::process::CommandExt;
use std::process::Stdio;

use serde_json::Value;

use crate::support::dialogue::{AT_TEST_RATE, WatchedSplit};
use crate::support::replies::{FORMATS, assert_within, shares_by_name};
use crate::support::{Stacks, Target, eventually};

const GET_PROFILE: &str = "profiler.v1.ProfilerService/GetProfile";

#[track_caller]
fn assert_split(reader: &str, heavy: f64, light: f64) {
    println!("{reader}: {:.1}/{:.1}", heavy * 100.0, light * 100.0);
    assert!((heavy - 0.7).abs() < 0.04 && (light - 0.3).abs() < 0.04, "{reader}: {heavy} to {light}");
}

fn after_a_second() -> WatchedSplit {
    let mut split = WatchedSplit::start(0, &AT_TEST_RATE);
    split.target.ask("1");
    split
}

/// The cumulative share of `function` by `go tool pprof -top`.
fn go_share(table: &str, function: &str) -> f64 {
    let row = table.lines().find(|row| row.ends_with(&format!(" {function}"))).expect(table);
    row.split_whitespace()
        .nth(4)
        .expect("a column")
        .trim_end_matches('%')
        .parse::<f64>()
        .expect("a percentage")
        / 100.0
}

fn go_pprof(split: &WatchedSplit, path: &str) -> String {
    split.scratch.sh(&format!("PPROF_TMPDIR=. go tool pprof -top 'http://{}{path}'", split.daemon.address))
}

#[test]
fn curl_reads_the_split_in_every_format() {
    let split = after_a_second();
    for (format, _) in FORMATS {
        let url = format!("http://{}/profile?pid={}&format={format}", split.daemon.address, split.pid);
        split.scratch.sh(&format!("curl -fsS --noproxy '*' -o reply '{url}'"));
        let shares = shares_by_name(format, &std::fs::read(split.scratch.path("reply")).unwrap());
        assert_split(format, shares["heavy"], shares["light"]);
    }
}

#[test]
fn go_tool_pprof_reads_the_past_and_the_future() {
    let mut split = after_a_second();
    let table = go_pprof(&split, &format!("/profile?pid={}", split.pid));
    assert_split("go tool pprof", go_share(&table, "heavy"), go_share(&table, "light"));

    split.target.tell("1000");
    let table = go_pprof(&split, &format!("/debug/pprof/profile?pid={}&seconds=1", split.pid));
    assert!(go_share(&table, "heavy") > 0.98 && !table.contains("light"), "{table}");
}

#[test]
fn grpcurl_finds_the_services_and_reads_the_split() {
    let split = after_a_second();
    let services = split.scratch.sh(&format!("grpcurl -plaintext {} list", split.daemon.address));
    assert!(services.contains("profiler.v1.ProfilerService\n"), "{services}");
    assert_eq!(split.daemon.grpc_reply("grpc.health.v1.Health/Check", "{}")["status"], "SERVING");
    let list = split.daemon.grpc_reply("profiler.v1.ProfilerService/ListProcesses", "{}");
    assert_eq!(list["processes"][0]["pid"], split.pid);

    let request = format!(r#"{{"pid": {}, "format": "folded"}}"#, split.pid);
    let stacks = Stacks::parse(split.daemon.grpc_reply(GET_PROFILE, &request)["text"].as_str().unwrap());
    assert_split("grpcurl", stacks.share(&["heavy"]), stacks.share(&["light"]));
    let refusal = split.daemon.grpcurl(GET_PROFILE, r#"{"pid": 4194305}"#).output().unwrap();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("NotFound"), "{refusal:?}");
}

#[test]
fn stream_has_every_sample_once() {
    let mut split = WatchedSplit::start(0, &AT_TEST_RATE);
    let request = r#"{"seconds": 0.2, "format": "folded"}"#;
    let mut grpcurl = split.daemon.grpcurl("profiler.v1.ProfilerService/StreamProfiles", request);
    let mut client = Target(grpcurl.process_group(0).stdout(Stdio::piped()).spawn().unwrap());
    eventually("the stream", || (split.daemon.metric_value("profiler_recordings") == 1.0).then_some(()));
    split.target.ask("0.7");
    let done = jiff::Timestamp::now();

    let instant = |value: &Value| value.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let (mut samples, mut reached) = (0, None);
    for reply in serde_json::Deserializer::from_reader(client.0.stdout.take().unwrap()).into_iter::<Value>() {
        let reply = reply.unwrap();
        let (from, until) = (instant(&reply["range"]["from"]), instant(&reply["range"]["until"]));
        let gap = from.duration_since(reached.replace(until).unwrap_or(from));
        assert!(gap.abs().as_millis() < 20, "a gap of {gap:?}");
        samples += Stacks::parse(reply["text"].as_str().unwrap()).count(&["spin"]);
        if until > done {
            break;
        }
    }
    assert_eq!(samples, split.daemon.folded("since=1h").count(&["spin"]));
    assert_within(samples as f64, 700.0, 0.15);
}
