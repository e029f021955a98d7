//! `query`, against a daemon and against files.

use serde_json::Value;

use super::{assert_refused, figure, first_name, json, run, with_stages};
use crate::support::dialogue::{AT_TEST_RATE, WatchedSplit};
use crate::support::replies::assert_within;
use crate::support::{Daemon, Scratch, Stacks, Target};

#[test]
fn daemon_and_its_file_give_the_same_answers_in_http_grpc_and_the_command() {
    let scratch = with_stages(&["api"]);
    let mut target = Target::start(&scratch, "exec ./api 1");
    let daemon = Daemon::for_pid(target.pid(), &AT_TEST_RATE);
    target.ask("250");
    target.run_to_end();
    let query = format!("$PROFILER query --url {}", daemon.address);
    scratch.sh(&format!("{query} --since 1h -o all.pb.gz"));

    let callers = json(&daemon, "/profile?view=callers&focus=^spin$&since=1h");
    assert_within(figure(&callers, "render", "total"), 0.75e9, 0.15);
    assert_within(figure(&callers, "parse", "total"), 0.25e9, 0.25);
    let request = r#"{"view": "callers", "focus": "^spin$", "since": "1h", "format": "json"}"#;
    let others = [
        scratch.sh(&format!("{query} --view callers --focus '^spin$' --from -1h --format json")),
        scratch.sh("$PROFILER query all.pb.gz --view=callers --focus '^spin$' --format json"),
        scratch.sh("gunzip <all.pb.gz | $PROFILER query - --view callers --focus '^spin$' --format json"),
        daemon.grpc_reply("profiler.v1.ProfilerService/GetProfile", request)["text"]
            .as_str()
            .unwrap()
            .to_owned(),
    ];
    others
        .iter()
        .for_each(|it| assert_eq!(serde_json::from_str::<Value>(it).unwrap()["rows"], callers["rows"]));

    assert_eq!(first_name(&scratch.sh(&query)), "spin");
    assert!(first_name(&scratch.sh(&format!("{query} --view lines"))).contains("spin.h:"));
    assert!(first_name(&scratch.sh(&format!("{query} --view binaries"))).ends_with("/api"));
    let inverted =
        Stacks::parse(&scratch.sh("$PROFILER query --invert true all.pb.gz --format folded --frames native"));
    assert!(inverted.share(&["spin", "render", "main", "api"]) > 0.6, "{inverted}");
    // pprof itself keeps the same samples.
    let kept = scratch.sh("go tool pprof -unit=ns -top -focus=render -ignore=libc.so.x all.pb.gz 2>&1");
    let ours = json(&daemon, "/profile?focus=render&since=1h");
    assert!(kept.contains(&format!("{}ns", figure(&ours, "main", "total"))), "{kept}\n{ours}");
}

#[test]
fn time_of_day_is_in_the_clients_zone() {
    let mut split = WatchedSplit::start(0, &AT_TEST_RATE);
    let zone = "export TZ='<+0545>-5:45'";
    let now = |split: &WatchedSplit| {
        split.scratch.sh(&format!("{zone}; sleep 1.1; date +%T; sleep 1")).trim().to_owned()
    };
    split.target.ask("0.6");
    let from = now(&split);
    split.target.ask("0.3");
    let until = now(&split);
    split.target.ask("0.5");
    let script = format!(
        "{zone}; $PROFILER query --url {} --from {from} --until {until} --format folded",
        split.daemon.address
    );
    Stacks::parse(&split.scratch.sh(&script)).assert_time(&["main"], 0.3);
}

#[test]
fn pids_are_a_list_and_the_command_adds_their_descendants() {
    let scratch = Scratch::with_workloads(&["split"]);
    scratch.sh("cp split one; cp split two; cp split child");
    let mut targets =
        ["exec ./one", "exec ./two", "./child; true", "exec ./split"].map(|it| Target::start(&scratch, it));
    targets.iter_mut().for_each(|target| drop(target.ask("0")));
    let [one, two, parent, other] = targets.each_ref().map(Target::pid);
    let daemon = Daemon::for_pid(one, &["--pid", &format!("{two},{parent},{other}"), "--frequency", "997"]);
    targets.iter_mut().for_each(|target| drop(target.ask("0.2")));
    let busy =
        |stacks: Stacks| ["one", "two", "child", "split"].map(|name| stacks.count(&[name, "main"]) > 100);
    assert_eq!(busy(daemon.folded(&format!("pid={one},{two},{parent}"))), [true, true, false, false]);
    let script = format!(
        "$PROFILER query --url {} --pid \"{parent}\n{one}\" --pid {two} --format folded",
        daemon.address
    );
    assert_eq!(busy(Stacks::parse(&scratch.sh(&script))), [true, true, true, false]);
    assert_eq!(daemon.process_rows(&format!("pid={one},{other}")).len(), 2);
    daemon.folded("group=pid").assert_time(&["two", &two.to_string(), "main"], 0.2);
    let request = format!(r#"{{"pids": [{one}, {other}], "format": "folded"}}"#);
    let reply = daemon.grpc_reply("profiler.v1.ProfilerService/GetProfile", &request);
    assert_eq!(busy(Stacks::parse(reply["text"].as_str().unwrap())), [true, false, false, true]);
    assert_eq!(daemon.get(&format!("/profile?pid={one},{}", std::process::id())).0, 404);
}

#[test]
fn gos_own_files_are_read() {
    let scratch = Scratch::new();
    scratch.sh("go build -o own $W/asking/own_profile.go && ./own cpu.prof heap.prof");
    assert_eq!(first_name(&scratch.sh("$PROFILER query cpu.prof --frames go")), "main.crunch");
    let heap: Value =
        serde_json::from_str(&scratch.sh("$PROFILER query heap.prof --type alloc_space --format json"))
            .unwrap();
    assert_eq!(heap["unit"], "bytes");
    assert_within(figure(&heap, "main.hoard", "self"), f64::from(64 << 20), 0.05);
    assert_eq!(run(&scratch, "$PROFILER diff cpu.prof cpu.prof --fail-above 0").status, 0);
    assert_refused(&scratch, "$PROFILER diff cpu.prof heap.prof", "one type");
}

#[test]
fn bad_input_is_named_and_nothing_to_show_is_a_failure() {
    let scratch = Scratch::with_workloads(&["split"]);
    scratch.sh("echo secret-token >token; echo wrong >wrong; echo 'a;b 1' >a.folded; echo kept >old.txt; truncate -s 40G huge");
    let mut target = Target::start(&scratch, "exec ./split");
    let daemon = Daemon::for_pid(target.pid(), &["--token-file", scratch.path("token").to_str().unwrap()]);
    target.ask("0.2");
    let (query, url) = ("$PROFILER query", format!("--url http://{}/", daemon.address));
    scratch.sh(&format!("{query} {url} --token-file token -o a.pb.gz"));
    for (flags, words) in [
        ("--focus 'a('", "`focus` cannot be \"a(\""),
        ("--from 25:61", "--from cannot be \"25:61\""),
        ("--from -2d --until -1d", "no data for that time"),
        ("--comm splat -o old.txt", "near names are split"),
        ("--focus heavvy", "near names are heavy"),
        ("--view callers", "needs `focus`"),
    ] {
        assert_refused(&scratch, &format!("{query} {url} --token-file token {flags}"), words);
    }
    for (flags, words) in [
        (&*url, "--token-file"),
        (&format!("{url} --token-file wrong"), "--token-file"),
        ("--url ftp://x", "--url"),
        ("absent.pb.gz", "cannot read absent.pb.gz"),
        (".", ". cannot be read"),
        ("a.folded", "a.folded is not a pprof profile"),
        ("huge", "huge is too large"),
        ("a.pb.gz --since 5m", "--since needs a daemon"),
        ("a.pb.gz --thread nobody", "nothing to show"),
    ] {
        assert_refused(&scratch, &format!("{query} {flags}"), words);
    }
    assert_eq!(scratch.sh("cat old.txt"), "kept\n");
    drop(daemon);
    assert_refused(
        &scratch,
        &format!("unshare --net {query}"),
        "no daemon answers at http://localhost:6070/",
    );
}
