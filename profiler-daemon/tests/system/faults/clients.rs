//! Crowds of clients, and clients that vanish or stall. `src/api/tests/limits.rs` has each limit on its own.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use super::descriptors;
use crate::support::dialogue::{AT_TEST_RATE, WatchedSplit};
use crate::support::{Daemon, PROGRAM, Scratch, Target, eventually};

fn send(daemon: &Daemon, text: &str) -> TcpStream {
    let mut socket = TcpStream::connect(&daemon.address).expect("a connection");
    socket.set_read_timeout(Some(Duration::from_secs(60))).expect("a connection");
    socket.write_all(text.as_bytes()).expect("a connection");
    socket
}

fn ask(daemon: &Daemon, target: &str) -> TcpStream {
    send(daemon, &format!("GET {target} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"))
}

fn sockets(daemon: &Daemon) -> usize {
    descriptors(daemon).iter().filter(|target| target.starts_with("socket:")).count()
}

#[test]
fn crowd_of_200_gets_whole_profiles_or_clear_refusals_and_sampling_goes_on() {
    let mut split = WatchedSplit::start(0, &AT_TEST_RATE);
    let at_rest = sockets(&split.daemon);
    split.target.ask("0.2");
    split.target.tell("1");
    let targets = ["/profile?format=folded", "/profile?format=folded&seconds=0.5"].iter().cycle();
    let crowd: Vec<_> = targets.take(200).map(|target| ask(&split.daemon, target)).collect();
    assert_eq!(split.daemon.get("/readyz").0, 200);
    let mut served = 0;
    for mut socket in crowd {
        let mut reply = String::new();
        socket.read_to_string(&mut reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").unwrap();
        assert!(head.contains(&format!("content-length: {}\r", body.len())), "{reply}");
        if head.starts_with("HTTP/1.1 200") {
            served += 1;
        } else {
            assert!(head.starts_with("HTTP/1.1 429") && head.contains("retry-after: 1"), "{reply}");
        }
    }
    assert!(served >= 64 + 32, "only {served} were served");
    split.target.hear();
    split.daemon.folded("since=1h").assert_time(&["spin"], 1.2);

    let vanishing =
        ["/profile?seconds=3600&frequency=499", "/processes?seconds=3600", "/profile"].iter().cycle();
    let vanishing: Vec<_> = vanishing.take(200).map(|target| ask(&split.daemon, target)).collect();
    eventually("their recordings", || (split.daemon.metric_value("profiler_recordings") > 0.0).then_some(()));
    drop(vanishing);
    for gauge in ["profiler_recordings", "profiler_live_requests", "profiler_history_requests"] {
        eventually(gauge, || (split.daemon.metric_value(gauge) == 0.0).then_some(()));
    }
    eventually("their sockets' end", || (sockets(&split.daemon) <= at_rest).then_some(()));
}

#[test]
fn one_user_starves_neither_another_nor_the_sampler_of_descriptors() {
    let scratch = Scratch::with_workloads(&["chain"]);
    scratch.sh("echo s3cret-0f-the-test >token");
    let mut target = Target::start(&scratch, "read line; ./chain 0.3; echo; read line");
    let mut command = Command::new("prlimit");
    command.args(["--nofile=256", PROGRAM, "--pid", &target.pid().to_string()]).args(AT_TEST_RATE);
    let daemon = Daemon::start(command.arg("--token-file").arg(scratch.path("token")));
    let curl = |query: &str| {
        let user = "setpriv --reuid 60001 --regid 60001 --clear-groups";
        let url = format!("http://{}/profile?format=folded&{query}", daemon.address);
        format!("{user} curl -qsS --noproxy '*' -m 60 -u :s3cret-0f-the-test -w '%{{http_code}}\n' '{url}'")
    };
    // The other user's connection is the oldest of those that are idle.
    let port = daemon.address.rsplit(':').next().unwrap();
    let script = format!(
        r"exec 3<>/dev/tcp/127.0.0.1/{port}; echo; read line; printf 'GET /healthz HTTP/1.0\r\n\r\n' >&3; head -1 <&3"
    );
    std::fs::write(scratch.path("patient"), script).unwrap();
    let mut patient = Target::start(
        &scratch,
        r#"exec setpriv --reuid 60001 --regid 60001 --clear-groups bash -c "$(cat patient)""#,
    );
    patient.hear();

    let head = "GET /profile?seconds=3600 HTTP/1.1\r\nHost: localhost\r\n";
    let whole = format!("{head}Authorization: Bearer s3cret-0f-the-test\r\n\r\n");
    let mut greedy: Vec<_> = (0..32).map(|_| send(&daemon, &whole)).collect();
    eventually("all places", || (daemon.metric_value("profiler_live_requests") == 32.0).then_some(()));
    greedy.extend((0..400).map(|_| send(&daemon, head)));
    assert_eq!(daemon.get("/readyz").0, 200);
    assert_eq!(patient.ask(""), "HTTP/1.0 200 OK");
    assert!(scratch.sh(&curl("seconds=0.1")).ends_with("200\n"));
    assert_eq!(daemon.metric_value("profiler_live_requests"), 32.0);

    target.ask("");
    assert!(sockets(&daemon) < 80);
    let profile = scratch.sh(&curl("since=1h"));
    let stacks = crate::support::Stacks::parse(profile.strip_suffix("200\n").unwrap());
    stacks.assert_time(&["main", "outer", "inner", "spin"], 0.3);
}
