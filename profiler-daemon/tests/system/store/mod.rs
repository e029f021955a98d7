//! History on disk, with the real daemon.

mod copies;
mod kills;
mod trouble;

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::time::SystemTime;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::{Cgroup, Daemon, Scratch, Target};

/// A daemon for `target` whose history is in the folder `history` of `scratch`, and its log in `log`.
fn serve(scratch: &Scratch, target: &Target, flags: &str) -> Daemon {
    let script =
        format!(r#"exec $PROFILER serve --pid {} --data-dir history {flags} "$@" 2>>log"#, target.pid());
    Daemon::start(scratch.shell(&script).arg("sh"))
}

pub fn stop(mut daemon: Daemon) {
    daemon.send_signal(Signal::TERM);
    assert!(daemon.child.wait().expect("a status").success());
}

fn json(daemon: &Daemon, path: &str) -> Value {
    serde_json::from_str(&daemon.text(path)).expect("JSON")
}

/// The present in Unix milliseconds.
fn now() -> u128 {
    SystemTime::UNIX_EPOCH.elapsed().expect("a clock").as_millis()
}

fn files(scratch: &Scratch) -> BTreeMap<String, Vec<u8>> {
    let entries = scratch.path("history").read_dir().expect("a folder").map(Result::unwrap);
    entries
        .map(|it| (it.file_name().into_string().expect("UTF-8"), std::fs::read(it.path()).expect("a file")))
        .collect()
}

/// A shell that runs `split` for as long as each line says, and prints that one's pid.
fn splitter(scratch: &Scratch) -> Target {
    scratch.sh("gcc -O2 -g $W/split.c -o split");
    Target::start(scratch, "while read seconds; do echo $seconds | ./split; done")
}

#[test]
fn process_that_is_gone_has_the_same_profile_after_a_restart_and_the_time_between_is_a_gap() {
    let scratch = Scratch::new();
    let mut target = splitter(&scratch);
    let daemon = serve(&scratch, &target, "--frequency 997");
    let pid = target.ask("0.5");
    std::thread::sleep(std::time::Duration::from_millis(1300));
    let answers = |daemon: &Daemon| {
        let profile = |format| daemon.get(&format!("/profile?pid={pid}&format={format}"));
        let lists = ["processes", "threads", "series"].map(|list| daemon.text(&format!("/{list}?pid={pid}")));
        (["pprof", "text", "speedscope"].map(profile), lists)
    };
    let before = answers(&daemon);
    // Nothing asks for this one before the daemon is told to stop.
    let last = target.ask("0.3");
    stop(daemon);
    scratch.sh("rm split; sleep 1");

    let daemon = serve(&scratch, &target, "--frequency 199");
    assert!(answers(&daemon) == before, "{}", String::from_utf8_lossy(&answers(&daemon).0[1].1));
    daemon.folded(&format!("pid={pid}")).assert_time(&["split", "main", "spin"], 0.5);
    daemon.folded(&format!("pid={last}")).assert_time(&["split", "main", "spin"], 0.3);
    let history = json(&daemon, "/history");
    let [gap] = &history["gaps"].as_array().unwrap()[..] else { panic!("{history}") };
    assert!(gap["reason"] == "not running" && gap["seconds"].as_f64().unwrap() > 1.0, "{history}");
    assert!(
        history["on_disk"] == true && history["limited_by"].is_null() && history["bytes"].as_u64() > Some(0)
    );
    assert_eq!(
        daemon.grpc_reply("profiler.v1.ProfilerService/GetHistory", "{}")["gaps"][0]["reason"],
        "not running"
    );
    let (from, until) = (gap["from"].as_str().unwrap(), gap["until"].as_str().unwrap());
    assert_eq!(daemon.get(&format!("/profile?from={from}&until={until}")).0, 404);
    assert!(daemon.text("/profile?since=1h&format=text").contains(" s not running"));
    assert!(daemon.metric_value("profiler_history_seconds") >= 2.0);

    let mode =
        |name: &str| scratch.path("history").join(name).metadata().unwrap().permissions().mode() & 0o777;
    assert!(mode("") == 0o700 && files(&scratch).keys().all(|name| mode(name) == 0o600));
    let report = scratch.sh("$PROFILER doctor --data-dir history");
    assert!(
        report.contains("history covers")
            && report.contains("dropped no time")
            && report.contains("a daemon has"),
        "{report}"
    );
    assert_eq!(scratch.sh("cat log"), "");
}

#[test]
fn only_a_daemon_without_pid_has_a_folder_by_default() {
    let (scratch, cgroup) = (Scratch::new(), Cgroup::new("store"));
    let target = Target::start(&scratch, "read end");
    for (flags, has_folder) in [
        (format!("--pid {}", target.pid()), false),
        (format!("--cgroup {} --data-dir None", cgroup.name), false),
        (format!("--cgroup {}", cgroup.name), true),
    ] {
        let script = format!(r#"STATE_DIRECTORY=$PWD/history:/other exec $PROFILER serve {flags} "$@""#);
        let daemon = Daemon::start(scratch.shell(&script).arg("sh"));
        assert_eq!(json(&daemon, "/history")["on_disk"], has_folder, "{flags}");
        stop(daemon);
        assert_eq!(scratch.path("history").exists(), has_folder, "{flags}");
    }
}

#[test]
fn folder_in_use_or_of_a_newer_format_is_refused_with_a_sentence() {
    let scratch = Scratch::new();
    let target = Target::start(&scratch, "read end");
    let refusal = |flags: &str| {
        let output = scratch
            .shell(&format!("$PROFILER serve --listen 0 --data-dir history {flags}"))
            .output()
            .unwrap();
        let sentence = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && sentence.lines().count() == 1, "{sentence}");
        sentence
    };
    let (daemon, modes) =
        (serve(&scratch, &target, ""), [format!("--pid {}", target.pid()), "--read-only".into()]);
    assert!(modes.iter().all(|flags| refusal(flags).contains("in use by another profiler-daemon")));
    stop(daemon);
    scratch.sh("echo 2 >history/profiler-daemon.format");
    let before = files(&scratch);
    assert!(modes.iter().all(|flags| refusal(flags).contains("newer format")));
    assert!(files(&scratch) == before);
    scratch.sh("rm -r history");
    assert!(refusal("--read-only").contains("cannot read history"));
}
