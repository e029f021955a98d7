//! The names that `threading` has for threads.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::dialogue::AT_TEST_RATE;
use crate::support::replies::decode_pprof;
use crate::support::{Daemon, Scratch, Stacks, Target, eventually, require_root};

const SPINNER: &str = "spinner-with-a-long-name";
const WAITER: &str = "waiter-with-a-long-name";

/// The names of the threads of `pid`, by id.
fn names(daemon: &Daemon, pid: u32) -> BTreeMap<String, String> {
    let rows: Vec<Value> = serde_json::from_str(&daemon.text(&format!("/threads?pid={pid}"))).expect("JSON");
    rows.iter().map(|it| (it["tid"].to_string(), it["name"].as_str().expect("a name").to_owned())).collect()
}

#[test]
fn threads_of_every_release_have_their_names_whether_they_work_or_wait() {
    let scratch = Scratch::new();
    let releases = (9..=14).map(|minor| format!("python-3.{minor}"));
    for python in releases.chain(["/usr/bin/python3", "python-3.13t", "python-3.14t"].map(String::from)) {
        let mut target = Target::start(&scratch, &format!("exec {python} $W/python/threads.py"));
        let truth: BTreeMap<String, String> = serde_json::from_str(&target.hear()).unwrap();
        let (pid, daemon) = (target.pid(), Daemon::for_pid(target.pid(), &AT_TEST_RATE));
        assert_eq!(names(&daemon, pid), truth, "{python}");
        for name in ["MainThread", "ThreadPoolExecutor-0_1", "replaced-dict"] {
            assert!(truth.values().any(|it| it == name), "{truth:?}");
        }

        let wall = daemon.folded("type=wall&seconds=0.3&thread=waiter-*&group=thread");
        assert!(
            wall.0.iter().all(|(stack, _)| stack.iter().any(|it| it.contains(WAITER))),
            "{python}\n{wall}"
        );
        assert!(!wall.0.is_empty(), "{python}");

        target.ask(SPINNER);
        assert!(daemon.folded(&format!("thread={SPINNER}")).count(&["spin"]) > 0, "{python}");
        eventually("the new name", || {
            target.ask("renamed-spinner-of-the-shop");
            (daemon.folded("thread=renamed-*-shop").count(&["spin"]) > 0).then_some(())
        });
        let profile = decode_pprof(&daemon.get("/profile").1);
        let text = |index: i64| &*profile.string_table[index as usize];
        let mut labels = profile.sample.iter().flat_map(|sample| &sample.label);
        assert!(labels.any(|it| (text(it.key), text(it.str)) == ("thread", SPINNER)), "{python}");
    }
}

#[test]
fn threads_in_a_pid_namespace_have_their_names() {
    let scratch = Scratch::new();
    let mut target =
        Target::start(&scratch, "exec unshare --pid --fork --kill-child python-3.12 $W/python/threads.py");
    let truth: BTreeMap<String, String> = serde_json::from_str(&target.hear()).unwrap();
    let pid = target.only_child();
    let own_id =
        |tid: &str| scratch.sh(&format!("awk '/^NSpid/ {{ printf $NF }}' /proc/{pid}/task/{tid}/status"));
    let found = names(&Daemon::for_pid(pid, &[]), pid);
    assert_eq!(BTreeMap::from_iter(found.into_iter().map(|(tid, name)| (own_id(&tid), name))), truth);
}

#[test]
fn recording_names_threads_that_start_within_it() {
    require_root();
    let scratch = Scratch::new();
    for (kind, thread, function) in [("cpu", SPINNER, "spin"), ("offcpu", WAITER, "Event.wait")] {
        let stacks = Stacks::parse(&scratch.sh(&format!(
            "$PROFILER record --type {kind} --group thread -o out.folded -- python-3.11 $W/python/threads.py brief >&2
             cat out.folded"
        )));
        let is_its =
            |stack: &[String]| [thread, function].iter().all(|name| stack.iter().any(|it| it.contains(name)));
        assert!(stacks.0.iter().any(|(stack, _)| is_its(stack)), "{stacks}");
    }
}
