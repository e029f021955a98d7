//! `--read-only`, and who may see what was stored.

use super::{files, json, serve, splitter, stop};
use crate::support::{Daemon, Scratch};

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

#[test]
fn copy_from_a_killed_daemon_opens_without_root_and_shows_all_only_to_its_owner() {
    let scratch = Scratch::new();
    let mut target = splitter(&scratch);
    let daemon = serve(&scratch, &target, "--frequency 997");
    let pid = target.ask("0.4");
    let path = format!("/profile?pid={pid}&comm=split&format=folded");
    crate::support::eventually("a record", || {
        (files(&scratch).values().any(|it| it.len() > 500)).then_some(())
    });
    let (before, stored) = (daemon.text(&path), files(&scratch));
    drop(daemon);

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
