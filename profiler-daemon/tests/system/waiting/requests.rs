//! What requests for waits get, whom they see, and what they leave behind.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use serde_json::Value;

use super::{built, elapsed, started};
use crate::support::replies::{FORMATS, decode_pprof, figure_before, shares_by_name};
use crate::support::{Daemon, Stacks, Target, eventually};

/// How many BPF programs and links the daemon holds.
fn programs(daemon: &Daemon) -> usize {
    let entries = fs::read_dir(format!("/proc/{}/fdinfo", daemon.child.id())).expect("descriptors").flatten();
    entries.filter(|it| fs::read_to_string(it.path()).is_ok_and(|text| text.contains("prog_id"))).count()
}

#[test]
fn idle_process_has_all_its_time_in_every_format_and_programs_go_with_the_request() {
    let scratch = built();
    let target = started(&scratch, "./shares");
    let daemon = Daemon::for_pid(target.pid(), &[]);
    // The first drain after a second loads the program that logs, and a query waits for a drain.
    std::thread::sleep(std::time::Duration::from_secs(1));
    daemon.text("/processes");
    let before = programs(&daemon);
    let url = format!("http://{}/profile?type=offcpu&seconds=100", daemon.address);
    let client = Target::start(&scratch, &format!("exec curl -s --noproxy '*' '{url}'"));
    eventually("the recording", || (daemon.metric_value("profiler_recordings") == 1.0).then_some(()));
    assert!(programs(&daemon) > before);

    // These join waits that are being followed already.
    for (format, _) in FORMATS {
        let table = if format == "text" { "&view=functions&rows=1000" } else { "" };
        let path = format!("/profile?type=wall&seconds=0.2&frequency=997&format={format}{table}");
        let shares = shares_by_name(format, &daemon.get(&path).1);
        for (name, share) in [("idle_forever", 1.0 / 3.0), ("main", 1.0 / 3.0), ("[blocked]", 1.0)] {
            assert!((shares[name] - share).abs() < 0.01, "{format}: {shares:?}");
        }
    }
    drop(client);
    eventually("the programs to go", || (programs(&daemon) == before).then_some(()));

    let request = r#"{"type": "wall", "state": "blocked", "seconds": 0.2, "format": "text"}"#;
    let reply = daemon.grpc_reply("profiler.v1.ProfilerService/GetProfile", request);
    let text = reply["text"].as_str().unwrap();
    assert!((figure_before(text, "s blocked") - 3.0 * elapsed(text)).abs() < 0.005, "{text}");
    assert_eq!(reply["completeness"]["running"], "0s");
    assert_ne!(reply["completeness"]["blocked"], "0s");
}

#[test]
fn each_profile_of_a_stream_has_its_own_part_of_a_long_wait() {
    let scratch = built();
    let target = started(&scratch, "./shares");
    let daemon = Daemon::for_pid(target.pid(), &[]);
    let request = r#"{"type": "offcpu", "thread": "idl*", "seconds": 0.2, "format": "text"}"#;
    let mut grpcurl = daemon.grpcurl("profiler.v1.ProfilerService/StreamProfiles", request);
    let mut client = Target(grpcurl.process_group(0).stdout(Stdio::piped()).spawn().unwrap());
    let mut replies =
        serde_json::Deserializer::from_reader(client.0.stdout.take().unwrap()).into_iter::<Value>();
    for _ in 0..3 {
        let reply = replies.next().unwrap().unwrap();
        let text = reply["text"].as_str().unwrap();
        assert!((figure_before(text, "s blocked") - elapsed(text)).abs() < 0.005, "{text}");
        assert!(text.contains("idle_forever") && !text.contains("[no stack sampled]"), "{text}");
    }
}

#[test]
fn pprof_samples_are_labelled_with_their_state() {
    let scratch = built();
    let target = started(&scratch, "./shares");
    let daemon = Daemon::for_pid(target.pid(), &[]);
    let profile = decode_pprof(&daemon.get("/profile?type=wall&thread=idler&seconds=0.2").1);
    let string = |index: i64| profile.string_table[index as usize].clone();
    assert_eq!(string(profile.default_sample_type), "wall");
    assert!(!profile.sample.is_empty());
    for sample in &profile.sample {
        let state = sample.label.iter().find(|label| string(label.key) == "state").unwrap();
        assert_eq!(string(state.str), "blocked");
    }
}

#[test]
fn waits_are_those_of_the_scope_and_of_whoever_asks() {
    const NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    let scratch = built();
    scratch.sh("chmod 755 . && cp shares theirs && cp shares outside");
    let [roots, theirs, _outside] =
        ["./shares", &format!("{NOBODY} ./theirs"), "./outside"].map(|command| started(&scratch, command));
    let daemon = Daemon::for_pid(roots.pid(), &["--pid", &theirs.pid().to_string()]);
    let url = format!("http://{}/profile?type=wall&seconds=0.2&format=folded", daemon.address);
    let seen_by = |user: &str| {
        let stacks = Stacks::parse(&scratch.sh(&format!("{user} curl -sf --noproxy '*' '{url}'")));
        ["shares", "theirs", "outside"].map(|name| stacks.count(&[name, "idle_forever"]) > 0)
    };
    assert_eq!([seen_by(""), seen_by(NOBODY)], [[true, true, false], [false, true, false]]);
}
