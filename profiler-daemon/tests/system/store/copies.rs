//! `--read-only`, and who may see what was stored.

use std::time::Duration;

use profiler_daemon::history::next_record_after;
use profiler_daemon::time::Monotonic;

use super::{files, json, serve, splitter, stop};
use crate::support::{Daemon, Scratch, eventually};

const AS_USER: &str = "setpriv --reuid 4242 --regid 4242 --clear-groups";

/// An ordinary user's daemon for their copy of the folder `original`.
fn read_copy(scratch: &Scratch, original: &str) -> Daemon {
    scratch.sh(&format!(
        "cp -r {original} copy; cp $PROFILER .; chown -R 4242 copy; chmod -R a-w copy; chmod 755 ."
    ));
    let script = format!(r#"exec {AS_USER} ./profiler-daemon serve --data-dir copy --read-only "$@""#);
    Daemon::start(scratch.shell(&script).arg("sh"))
}

/// The status and the body of a reply to `user`.
fn get_as(user: u32, scratch: &Scratch, daemon: &Daemon, path: &str) -> (String, String) {
    let curl = format!("curl -s --noproxy '*' -w '\n%{{http_code}}' 'http://{}{path}'", daemon.address);
    let reply = scratch.sh(&format!("setpriv --reuid {user} --regid {user} --clear-groups {curl}"));
    reply.rsplit_once('\n').map(|(body, status)| (status.into(), body.into())).expect("a status")
}

/// Waits until the folder has all that has happened so far. A record that was due earlier may be written at any moment,
/// and lacks the latest samples.
fn wait_for_record(scratch: &Scratch) {
    let margin = Duration::from_secs(1);
    let due = next_record_after(Monotonic::now() + margin);
    std::thread::sleep((due - Monotonic::now()).saturating_sub(margin));
    let earlier = files(scratch);
    eventually("a record", || (files(scratch) != earlier).then_some(()));
}

#[test]
fn copy_from_a_killed_daemon_opens_without_root_and_shows_all_only_to_its_owner() {
    let scratch = Scratch::new();
    let mut target = splitter(&scratch);
    let daemon = serve(&scratch, &target, "--frequency 997");
    let pid = target.ask("0.4");
    let path = format!("/profile?pid={pid}&comm=split&format=folded");
    eventually("its end", || (daemon.process_rows(&format!("pid={pid}"))[0]["alive"] == false).then_some(()));
    wait_for_record(&scratch);
    let before = daemon.text(&path);
    drop(daemon);
    let stored = files(&scratch);

    let daemon = read_copy(&scratch, "history");
    assert_eq!(get_as(4242, &scratch, &daemon, &path), ("200".into(), before.clone()));
    assert_eq!(get_as(4243, &scratch, &daemon, &path).0, "403");
    assert_eq!(get_as(4243, &scratch, &daemon, "/processes"), ("200".into(), "[]".into()));
    // Without a time, a profile is of the end of history.
    assert_eq!(daemon.text("/profile?comm=split&format=folded"), before);
    assert!(daemon.folded(&format!("pid={pid}&range=heavy@split")).share(&["heavy"]) == 1.0);
    assert_eq!(json(&daemon, "/history")["read_only"], true);
    let (status, sentence) = daemon.get("/profile?seconds=1");
    assert!(status == 400 && String::from_utf8(sentence).unwrap().contains("--read-only"));
    stop(daemon);
    scratch.sh("rm -r history; mv copy history");
    assert!(files(&scratch) == stored);
}

/// Every later release must pass this with these very files. `history::tests::fixture` tells what they hold.
#[test]
fn folder_of_version_1_opens_whole() {
    let (scratch, fixture) =
        (Scratch::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/history-v1"));
    let daemon = read_copy(&scratch, &format!("{fixture}/folder"));
    let answers = std::fs::read_to_string(format!("{fixture}/answers.txt")).unwrap();
    let cases: Vec<_> = answers.split("\nGET ").skip(1).filter_map(|case| case.split_once('\n')).collect();
    assert!(cases.len() >= 12);
    for (request, expected) in cases {
        let (path, filter) = request.split_once(" | ").unwrap_or((request, "cat"));
        let found =
            scratch.sh(&format!("curl -s --noproxy '*' 'http://{}{path}' | {filter}", daemon.address));
        assert!(found.trim().lines().map(str::trim_end).eq(expected.trim().lines()), "{request}\n{found}");
    }
}
