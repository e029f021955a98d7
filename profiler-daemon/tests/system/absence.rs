//! Time without data never reads as idle, and an empty answer says why.

use std::io::Read;

use jiff::Timestamp;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::dialogue::{AT_TEST_RATE, WatchedSplit};
use crate::support::replies::{FORMATS, assert_within, figure_before, pprof_comments};
use crate::support::{Daemon, Scratch, Target, eventually};

const ROUTES: [&str; 5] = [
    "/profile?format=folded&",
    "/profile?type=threadcreate&",
    "/processes?",
    "/threads?comm=split&",
    "/series?",
];
const CPU: &str = "process_cpu:cpu:nanoseconds:cpu:nanoseconds";

/// What a reply says of the data that it lacks.
#[derive(Debug)]
struct Answer {
    status: u16,
    missing_seconds: Option<f64>,
    causes: String,
    empty: String,
    body: String,
}

fn ask(daemon: &Daemon, path: &str) -> Answer {
    let request = ureq::get(format!("http://{}{path}", daemon.address));
    let mut reply = request.config().http_status_as_error(false).proxy(None).build().call().expect("a reply");
    let header =
        |name| reply.headers().get(name).map_or(String::new(), |it| it.to_str().expect("ASCII").to_owned());
    let (causes, empty) = (header("x-profile-missing"), header("x-profile-empty"));
    let missing_seconds = header("x-profile-missing-ns").parse::<f64>().ok().map(|nanos| nanos / 1e9);
    let mut body = Vec::new();
    reply.body_mut().as_reader().read_to_end(&mut body).expect("a body");
    let body = String::from_utf8_lossy(&body).into_owned();
    Answer { status: reply.status().as_u16(), missing_seconds, causes, empty, body }
}

/// Grafana's question about the time between two instants in milliseconds.
fn connect(daemon: &Daemon, method: &str, start: i64, end: i64) -> Value {
    let mut message = json!({"profileTypeID": CPU, "labelSelector": "{}", "start": start, "end": end});
    if method == "SelectSeries" {
        message["step"] = json!(1);
    }
    let request = ureq::post(format!("http://{}/querier.v1.QuerierService/{method}", daemon.address));
    let request = request.config().proxy(None).build().content_type("application/json");
    let mut reply = request.send(message.to_string()).expect("an answer, and no error");
    assert!(reply.headers().contains_key("x-profile-missing-ns"));
    serde_json::from_reader(reply.body_mut().as_reader()).expect("JSON")
}

fn flame_graph_seconds(daemon: &Daemon, start: i64, end: i64) -> f64 {
    let total = &connect(daemon, "SelectMergeStacktraces", start, end)["flamegraph"]["total"];
    total.as_str().map_or(0.0, |nanos| nanos.parse::<f64>().expect("a number") / 1e9)
}

/// The seconds of each point of Grafana's one series.
fn points(daemon: &Daemon, start: i64, end: i64) -> Vec<f64> {
    let reply = connect(daemon, "SelectSeries", start, end);
    let points = reply["series"][0]["points"].as_array().into_iter().flatten();
    points.map(|point| point["value"].as_f64().expect("a number") / 1e9).collect()
}

fn now() -> i64 {
    Timestamp::now().as_millisecond()
}

#[test]
fn time_before_the_daemon_is_not_found_if_it_is_all_and_stated_if_it_is_part() {
    let mut split = WatchedSplit::start(0, &AT_TEST_RATE);
    let running = now();
    split.target.ask("0.3");
    let daemon = &split.daemon;
    for route in ROUTES {
        let answer = ask(daemon, &format!("{route}from={}&until={}", running - 600_000, running - 300_000));
        assert_eq!((answer.status, answer.missing_seconds), (404, Some(300.0)), "{route}: {answer:?}");
        assert!(
            answer.body.contains("not running") && answer.body.contains("history covers 20"),
            "{answer:?}"
        );
        assert_eq!(
            ask(daemon, &format!("{route}from={}&until={}", running + 600_000, running + 700_000)).status,
            404
        );

        let answer = ask(daemon, &format!("{route}from={}", running - 100_000));
        assert!(
            answer.status == 200 && answer.causes.ends_with("s before history (not running)"),
            "{answer:?}"
        );
        assert_within(answer.missing_seconds.unwrap(), 100.0, 0.05);
        let whole = ask(daemon, &format!("{route}from={running}"));
        assert!(whole.status == 200 && !whole.causes.contains("history"), "{whole:?}");
    }
    for (format, _) in FORMATS.into_iter().filter(|(format, _)| *format != "folded") {
        let body = daemon.get(&format!("/profile?format={format}&from={}", running - 100_000)).1;
        let words = if format == "pprof" { pprof_comments(&body) } else { String::from_utf8(body).unwrap() };
        assert_within(figure_before(&words, "s before history (not running)"), 100.0, 0.05);
    }

    let partly = format!(r#"{{"from": "{}"}}"#, running - 100_000);
    for method in ["GetProfile", "ListProcesses", "ListSeries"] {
        let method = format!("profiler.v1.ProfilerService/{method}");
        let reply = daemon.grpc_reply(&method, &partly);
        let gap = &reply.get("completeness").unwrap_or(&reply)["missing"]["gaps"][0];
        assert_eq!(gap["reason"], "before history (not running)", "{reply}");
        let refusal = daemon.grpcurl(&method, r#"{"from": "now-2h", "until": "now-1h"}"#).output().unwrap();
        assert!(String::from_utf8_lossy(&refusal.stderr).contains("NotFound"), "{refusal:?}");
    }
    assert_eq!(flame_graph_seconds(daemon, running - 600_000, running - 300_000), 0.0);
    assert!(points(daemon, running - 600_000, running - 300_000).is_empty());
    let side =
        |end: i64| json!({"profileTypeID": CPU, "labelSelector": "{}", "start": end - 9000, "end": end});
    let request = ureq::post(format!("http://{}/querier.v1.QuerierService/Diff", daemon.address));
    let request = request.config().proxy(None).build().content_type("application/json");
    let diff = request.send(json!({"left": side(running - 300_000), "right": side(now())}).to_string());
    assert!(matches!(diff, Err(ureq::Error::StatusCode(404))), "{diff:?}");
}

#[test]
fn time_that_history_has_dropped_is_not_found() {
    let mut split = WatchedSplit::start(0, &["--history", "1s"]);
    let from = now();
    split.target.ask("0.3");
    let times = format!("from={from}&until={}", now());
    eventually("the time to be dropped", || {
        (ask(&split.daemon, &format!("/series?{times}")).status == 404).then_some(())
    });
    for route in ROUTES {
        let answer = ask(&split.daemon, &format!("{route}{times}"));
        assert!(answer.status == 404 && answer.body.contains("(dropped)"), "{answer:?}");
        let answer = ask(&split.daemon, &format!("{route}from={from}"));
        assert!(answer.status == 200 && answer.causes.contains("s before history (dropped)"), "{answer:?}");
    }
}

#[test]
fn time_whose_samples_were_lost_is_missing_in_every_reply() {
    let mut split = WatchedSplit::start(16, &["--frequency", "9973"]);
    let from = now();
    split.daemon.send_signal(Signal::STOP);
    split.target.ask("2");
    // The ring is long full, and the target is busy for all of the next whole second.
    let second = (now() / 1000 + 1) * 1000;
    split.target.ask("2.1");
    split.daemon.send_signal(Signal::CONT);

    let daemon = &split.daemon;
    for route in ["/profile?format=text&", "/processes?", "/series?"] {
        let answer = ask(daemon, &format!("{route}from={from}"));
        assert!(answer.status == 200 && answer.causes.ends_with("s lost"), "{answer:?}");
        let sampled = figure_before(&daemon.text("/profile?format=text"), "s sampled");
        let (accounted, elapsed) = (answer.missing_seconds.unwrap() + sampled, (now() - from) as f64 / 1e3);
        // Each edge of the loss may count for the whole of its second.
        assert!((4.1 * 0.8..elapsed + 2.0).contains(&accounted), "{sampled} s sampled: {answer:?}");
        let answer = ask(daemon, &format!("{route}from={second}&until={}", second + 1000));
        assert!(answer.status == 404 && answer.body.contains("which is lost"), "{answer:?}");
    }
    assert!(points(daemon, second, second + 1000).is_empty());
}

#[test]
fn grafana_gets_the_edges_of_its_range_by_their_overlap() {
    let mut split = WatchedSplit::start(0, &AT_TEST_RATE);
    let second = (now() / 1000 + 1) * 1000;
    split.target.ask("2.1");
    let whole = flame_graph_seconds(&split.daemon, second, second + 1000);
    assert!(whole > 0.1, "{whole}");
    for millis in [10, 250] {
        let (start, end) = (second + 400, second + 400 + millis);
        assert_within(flame_graph_seconds(&split.daemon, start, end), whole * millis as f64 / 1e3, 0.01);
        assert_within(points(&split.daemon, start, end).iter().sum(), whole * millis as f64 / 1e3, 0.01);
    }
}

#[test]
fn empty_answer_says_whether_it_is_idle_or_a_slip() {
    let split = WatchedSplit::start(0, &["--label", "zone=eastern"]);
    let (daemon, pid) = (&split.daemon, split.pid);
    let why = |path: &str| ask(daemon, path).empty;
    for route in ["/profile?format=folded&", "/profile?seconds=0.1&", "/series?"] {
        assert!(why(&format!("{route}pid={pid}")).starts_with("idle: "), "{route}");
    }
    for route in ["/profile?", "/profile?type=wall&seconds=0.1&", "/series?", "/processes?", "/threads?"] {
        for (filter, near) in [
            ("comm=splitt", "split"),
            ("service=Split", "split"),
            ("thread=spilt*", "split"),
            ("label=zone=east", "eastern"),
        ] {
            let reason = why(&format!("{route}{filter}"));
            assert!(
                reason.starts_with("no match: ") && reason.ends_with(&format!("are {near}")),
                "{route}{reason}"
            );
        }
    }
    assert!(why("/profile?comm=qqq").ends_with("/processes lists what there is"));
    assert!(why("/profile?comm=a%0d%0aX-Evil:%C3%A9").contains(r"comm=a\r\nX-Evil:\u{e9} "));
    assert_eq!(why("/processes"), "");
    assert!(daemon.text("/profile?comm=splitt&format=text").contains("near names are split\n"));
    let reply = daemon.grpc_reply("profiler.v1.ProfilerService/GetProfile", r#"{"comm": "splitt"}"#);
    assert!(reply["completeness"]["empty"].as_str().unwrap().ends_with("near names are split"), "{reply}");
}

#[test]
fn tree_has_the_descendants_that_an_idle_parent_points_to() {
    let scratch = Scratch::with_workloads(&["split", "chain"]);
    // One child is older than the daemon. The others' parents end at once, and leave them to init.
    let script = "exec 3<&0; ./split <&3 & wait; exit";
    let mut old = Target::start(&scratch, script);
    old.ask("0");
    let mut young =
        Target::start(&scratch, "while read seconds; do sh -c \"./chain $seconds &\" | cat; echo done; done");
    let daemon = Daemon::for_pid(old.pid(), &["--pid", &young.pid().to_string(), "--frequency", "997"]);
    old.ask("0.3");
    young.ask("0.2");

    let (parent, launcher) = (old.pid(), young.pid());
    for route in ["/profile?", "/series?"] {
        let reason = ask(&daemon, &format!("{route}pid={parent}")).empty;
        assert!(reason.starts_with("descendants: ") && reason.ends_with("add tree=true"), "{reason}");
        assert_within(figure_before(&reason, "; add"), 299.0, 0.15);
    }
    let stacks = daemon.folded(&format!("pid={parent}&tree=true"));
    stacks.assert_time(&["split", "spin"], 0.3);
    assert_eq!(stacks.count(&["chain"]), 0);
    daemon.folded(&format!("pid={launcher}&tree=true")).assert_time(&["chain", "spin"], 0.2);
    assert_eq!(daemon.process_rows(&format!("pid={parent}&tree=true")).len(), 2);
    let request = format!(r#"{{"pid": {parent}, "tree": true}}"#);
    let reply = daemon.grpc_reply("profiler.v1.ProfilerService/ListThreads", &request);
    assert_eq!(reply["threads"].as_array().unwrap().len(), 2);
    assert_eq!(daemon.get("/profile?tree=true").0, 400);

    std::thread::scope(|scope| {
        let live =
            scope.spawn(|| daemon.folded(&format!("pid={launcher}&tree=true&seconds=100&frequency=499")));
        eventually("the recording", || (daemon.metric_value("profiler_recordings") == 1.0).then_some(()));
        young.ask("0.4");
        old.ask("0.1");
        daemon.send_signal(Signal::TERM);
        let stacks = live.join().unwrap();
        assert_within(stacks.count(&["chain", "spin"]) as f64, 200.0, 0.15);
        assert_eq!(stacks.count(&["split"]), 0);
    });
}

#[test]
fn threads_that_are_older_than_the_daemon_count_without_a_creator() {
    let scratch = Scratch::new();
    scratch.sh("javac --release 8 -d . $W/hooks/Starter.java 2>&1");
    let mut target = Target::start(&scratch, "exec java-21 -Xint -XX:+UseSerialGC -cp . Starter");
    assert_eq!([target.hear(), target.ask("start")], ["ready", "done"]);
    let daemon = Daemon::for_pid(target.pid(), &[]);
    let threads = || std::fs::read_dir(format!("/proc/{}/task", target.pid())).unwrap().count() as u64;
    assert!(threads() > 100);
    for group in ["", "&group=thread", "&group=creator"] {
        // The last of the brief threads may still be ending. Nobody creates a main thread.
        eventually("all threads", || {
            let stacks = daemon.folded(&format!("type=threadcreate&alive=true{group}"));
            (stacks.0.len() == 1 && stacks.count(&["[no creator seen]"]) == threads() - 1).then_some(())
        });
    }
}

#[test]
fn stalled_sampling_is_an_error_and_fails_readiness() {
    let mut split = WatchedSplit::start(0, &AT_TEST_RATE);
    split.target.ask("0.2");
    let (daemon, before) = (&split.daemon, now());
    daemon.folded("");
    let tasks = std::fs::read_dir(format!("/proc/{}/task", daemon.child.id())).unwrap().flatten();
    let mut unwinders = tasks.filter(|task| std::fs::read(task.path().join("comm")).unwrap() == b"unwind\n");
    let tid: libc::pid_t = unwinders.next().unwrap().file_name().to_str().unwrap().parse().unwrap();
    // The unwinder stays stopped for as long as this thread lives.
    let while_stopped = || {
        for request in [libc::PTRACE_SEIZE, libc::PTRACE_INTERRUPT] {
            // SAFETY: these requests take no pointers.
            assert_eq!(unsafe { libc::ptrace(request, tid, 0_usize, 0_usize) }, 0);
        }
        // SAFETY: it takes a null pointer for no status.
        assert_eq!(unsafe { libc::waitpid(tid, std::ptr::null_mut(), libc::__WALL) }, tid);
        let answers = ROUTES.map(|route| ask(daemon, route));
        (answers, daemon.get("/readyz").0, ask(daemon, &format!("/profile?format=folded&until={before}")))
    };
    let (answers, ready, past) = std::thread::scope(|scope| scope.spawn(while_stopped).join().unwrap());
    assert!(answers.iter().all(|it| it.status == 503 && it.body.contains("stalled")), "{answers:?}");
    assert!(ready == 503 && past.status == 200 && past.body.contains("spin"), "{ready}, {past:?}");
    eventually("sampling to resume", || (daemon.get("/readyz").0 == 200).then_some(()));
    assert!(daemon.folded("").count(&["spin"]) > 0);
}

#[test]
fn record_of_a_command_that_daemonizes_names_what_it_left_running() {
    let scratch = Scratch::new();
    // The survivor ends with the shell that has the pipe open.
    for output in ["-o out.folded", "--format folded"] {
        let said = scratch.sh(&format!(
            "rm -f hold; mkfifo hold; exec 3<>hold
             $PROFILER record {output} -- sh -c '(read end <hold) >/dev/null 2>&1 &' 3>&- 2>&1"
        ));
        assert!(said.contains("the command has ended, but left sh (") && said.contains("--pid"), "{said}");
    }
}

#[test]
fn time_of_a_process_that_is_chosen_too_late_is_stated_as_untimed() {
    let scratch = Scratch::new();
    let mut target =
        Target::start(&scratch, "echo ready; read go; printf chosen >/proc/$$/comm; echo done; read end");
    target.hear();
    let daemon = Daemon::for_pid(target.pid(), &[]);
    let path = "/profile?type=wall&format=text&comm=";
    assert!(!daemon.text(&format!("{path}sh&seconds=0.3")).contains("Untimed"));
    let text = std::thread::scope(|scope| {
        let live = scope.spawn(|| daemon.text(&format!("{path}chosen&seconds=100")));
        eventually("the recording", || (daemon.metric_value("profiler_recordings") == 1.0).then_some(()));
        std::thread::sleep(std::time::Duration::from_secs(1));
        target.ask("go");
        // A new name makes no event, but a sample or the end of the process brings it.
        target.tell("end");
        target.run_to_end();
        daemon.send_signal(Signal::TERM);
        live.join().unwrap()
    });
    assert!(figure_before(&text, "s of the chosen threads' time was not measured") >= 0.9, "{text}");
}
