//! Debug files from `--debug-dir` and from debuginfod, which may come after the samples.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use super::expect::{assert_always, assert_many, assert_never, with};
use crate::store::stop;
use crate::support::{Daemon, Scratch, Stacks, Target, eventually};

const NAMED: &str = "main;shop::checkout;shop::scan;shop::Till<double>::add;spin";
const NAMELESS: &str = "shop+0x*;shop+0x*;shop+0x*";

/// A stripped `shop`, whose debug file is `kept/shop.debug`. `other.debug` is of a build with other names.
fn stripped() -> (Scratch, String) {
    let scratch = Scratch::new();
    let id = scratch.sh("mkdir kept debug
         g++ -O2 -g $W/native/inlined.cpp -o shop; objcopy --only-keep-debug shop kept/shop.debug; strip shop
         g++ -O2 -g -Dcheckout=other $W/native/inlined.cpp -o other.debug
         readelf -n shop | sed -n 's/.*Build ID: //p'");
    (scratch, id.trim().to_owned())
}

/// A shell that runs `shop` for each line.
fn shopper(scratch: &Scratch) -> Target {
    Target::start(scratch, "while read line; do ./shop; echo done; done")
}

fn serve(scratch: &Scratch, target: &Target, flags: &str) -> Daemon {
    let common = format!("--pid {} --frequency 997 --data-dir history", target.pid());
    Daemon::start(scratch.shell(&format!(r#"exec $PROFILER serve {common} {flags} "$@" 2>>log"#)).arg("sh"))
}

fn await_names(daemon: &Daemon) -> Stacks {
    eventually("the names", || Some(daemon.folded("since=10m")).filter(|it| !with(it, NAMED).0.is_empty()))
}

#[test]
fn late_file_names_the_stored_history_of_a_program_that_is_gone() {
    let (scratch, _) = stripped();
    let mut target = shopper(&scratch);
    let daemon = serve(&scratch, &target, "--debug-dir debug");
    target.ask("");
    scratch.sh("cp other.debug debug/shop.debug");
    let before = daemon.folded("since=10m");
    assert_many(&before, NAMELESS);
    stop(daemon);

    scratch.sh("rm shop");
    let daemon = serve(&scratch, &target, "--debug-dir debug");
    assert_never(&daemon.folded("since=10m"), "shop::other");
    scratch.sh("cp kept/shop.debug debug/any-name");
    let after = await_names(&daemon);
    assert_always(&after, "spin", NAMED);
    assert_eq!(after.count(&["shop"]), before.count(&["shop"]));
    assert_eq!(daemon.folded("since=10m&range=spin@shop").count(&[]), after.count(&["spin"]));
}

#[test]
fn real_debuginfod_gives_names_lines_and_inlined_frames_and_the_cache_outlasts_it() {
    let (scratch, _) = stripped();
    // It takes no address to listen on, so all of this runs in a network of its own.
    let script = "ip link set lo up; debuginfod -d :memory: -p 8002 -F kept > server.log 2>&1 & server=$!
        trap 'kill $server' EXIT
        id=$(readelf -n shop | sed -n 's/.*Build ID: //p'); export XDG_CACHE_HOME=$PWD/cache
        for try in $(seq 300); do curl -sf -o /dev/null --noproxy '*' 127.0.0.1:8002/buildid/$id/debuginfo && break; sleep 0.1; done
        DEBUGINFOD_URLS=http://127.0.0.1:8002 $PROFILER record --debuginfod env -o out.pb.gz -- ./shop";
    std::fs::write(scratch.path("script"), script).expect("a script");
    scratch.sh("unshare --net sh -e script");
    let listing = scratch.sh("go tool pprof -symbolize=none -raw out.pb.gz");
    for (function, line) in [("shop::checkout", 18), ("shop::scan", 13), ("shop::Till<double>::add", 7)] {
        let place = format!("/inlined.cpp:{line}");
        assert!(
            listing.lines().any(|it| it.contains(function) && it.contains(&place)),
            "{function}:\n{listing}"
        );
    }

    let server = Server::start(|_| b"HTTP/1.1 503 Busy\r\nContent-Length: 0\r\n\r\n".to_vec());
    let record =
        format!("$PROFILER record --frequency 997 --debuginfod {} -o out.folded -- ./shop", server.url);
    let folded = scratch.sh(&format!("XDG_CACHE_HOME=$PWD/cache {record} >&2; cat out.folded"));
    assert_always(&Stacks::parse(&folded), "spin", NAMED);
}

/// Answers each request as `reply` does for its first line, and then leaves the connection open.
struct Server {
    url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    fn start(reply: impl Fn(&str) -> Vec<u8> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
        let url = format!("http://{}", listener.local_addr().expect("an address"));
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let seen = Arc::clone(&requests);
        std::thread::spawn(move || {
            let mut open = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let head =
                    BufReader::new(&stream).lines().map_while(Result::ok).take_while(|it| !it.is_empty());
                let line = head.collect::<Vec<_>>().join(" ");
                seen.lock().expect("the list").push(line.clone());
                let _ = stream.write_all(&reply(&line));
                open.push(stream);
            }
        });
        Self { url, requests }
    }

    /// It has only the file of `id`, for which it sends `answer`.
    fn with_one(id: &str, answer: Vec<u8>) -> Self {
        let path = format!("/buildid/{id}/debuginfo");
        let absent = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n";
        Self::start(move |line| if line.contains(&path) { answer.clone() } else { absent.to_vec() })
    }

    fn asked_for(&self, id: &str) -> usize {
        self.requests.lock().expect("the list").iter().filter(|it| it.contains(id)).count()
    }
}

fn success(length: usize, body: &[u8]) -> Vec<u8> {
    [format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n").as_bytes(), body].concat()
}

#[test]
fn daemon_names_the_past_once_it_has_the_file_and_doctor_says_where_that_is() {
    let (scratch, id) = stripped();
    let file = std::fs::read(scratch.path("kept/shop.debug")).expect("the file");
    let server = Server::with_one(&id, success(file.len(), &file));
    let mut target = shopper(&scratch);
    let daemon = serve(&scratch, &target, &format!("--debuginfod {}", server.url));
    target.ask("");
    assert_always(&await_names(&daemon), "spin", NAMED);
    target.ask("");
    assert_always(&daemon.folded("since=10m"), "spin", NAMED);
    assert_eq!(server.asked_for(&id), 1);

    let stopped = Target::start(&scratch, "exec ./shop");
    let doctor = |flags: &str| format!("$PROFILER doctor --pid {} {flags}", stopped.pid());
    let path = format!("/proc/{}/exe", stopped.pid());
    while !std::fs::read_link(&path).expect("a living process").ends_with("shop") {}
    scratch.sh(&format!("kill -STOP {}", stopped.pid()));
    assert!(scratch.sh(&doctor("")).contains("it is stripped"));
    let report = scratch.sh(&doctor("--data-dir history"));
    assert!(
        report.contains("inlined frames come from a split debug file") && report.contains(&id),
        "{report}"
    );
}

#[test]
fn bad_server_gives_no_names_holds_nothing_up_and_is_not_asked_again() {
    let (scratch, id) = stripped();
    let [right, other] =
        ["kept/shop.debug", "other.debug"].map(|it| std::fs::read(scratch.path(it)).unwrap());
    for (answer, complaint) in [
        (success(other.len(), &other), "it has another build id"),
        (success(1000, &right[..1000]), "it is corrupt"),
        (success(6, b"<html>"), "it is not ELF"),
        (success(1 << 40, &right), "it does not fit in the cache"),
        (b"HTTP/1.1 500 Oops\r\nContent-Length: 0\r\n\r\n".to_vec(), "is left alone"),
        (success(right.len(), &right[..1000]), ""),
        (Vec::new(), ""),
    ] {
        scratch.sh("rm -rf history log");
        let server = Server::with_one(&id, answer);
        let mut target = shopper(&scratch);
        let daemon = serve(&scratch, &target, &format!("--debuginfod {}", server.url));
        target.ask("");
        eventually(complaint, || {
            daemon.folded("since=10m");
            (server.asked_for(&id) > 0 && scratch.sh("cat log").contains(complaint)).then_some(())
        });
        target.ask("");
        let stacks = daemon.folded("since=10m");
        assert_many(&stacks, NAMELESS);
        stacks.assert_time(&["shop"], 0.4);
        assert_never(&stacks, "shop::*");
        assert_eq!(server.asked_for(&id), 1, "{complaint}");
        assert_eq!(scratch.sh("find history -name '*.debug'"), "");
        stop(daemon);
    }
}
