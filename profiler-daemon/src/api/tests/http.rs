//! The server as an HTTP client sees it.

use std::io::Write;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::server::{Server, eventually, own_user};
use crate::api::limits::{MOST_LIVE, MOST_QUERIES, WORKERS};
use crate::formats::Format;
use crate::formats::tests::fixture;
use crate::model::{Filter, Pid, When};

const FOLDED: &str = "app;main;cold;read_[k] 30\napp;main;hot 70\n";

#[tokio::test]
async fn every_format_comes_with_its_type_and_true_range() {
    let server = Server::start().await;
    for format in Format::ALL {
        let reply = server.get(&format!("/profile?pid=7&format={}", format.name())).await;
        assert_eq!((reply.status, reply.header("content-type")), (200, format.content_type()));
        assert_eq!(reply.body, format.render(&fixture::seventy_thirty()).unwrap());
        assert_eq!(reply.header("x-profile-from"), "2026-01-31T12:00:00.000Z");
        assert_eq!(reply.header("x-profile-until"), "2026-01-31T12:00:30.000Z");
        assert_eq!(reply.header("x-profile-samples-lost"), "5");
    }
    let filter = Filter { pid: Some(Pid(7)), user: own_user(), ..Filter::default() };
    assert_eq!(server.source.asked.lock().unwrap()[0], (filter, When::Recent));
}

#[tokio::test]
async fn errors_are_plain_sentences_that_pprof_will_show() {
    let server = Server::start().await;
    for (target, status, words) in [
        ("/profile?format=%3Cb%3E", 400, "`format`"),
        ("/profile?pid=400", 400, "script"),
        ("/profile?pid=404", 404, "script"),
        ("/processes?pid=404", 404, "script"),
        ("/threads?pid=404", 404, "script"),
        ("/threads", 400, "`pid`"),
        ("/profile?pid=429&seconds=3600", 429, "script"),
        ("/debug/pprof/profile?pid=503", 503, "script"),
        ("/profile?pid=500", 500, "log"),
        ("/debug/pprof/heap", 404, "no such route"),
    ] {
        let reply = server.get(target).await;
        assert_eq!(reply.status, status, "{target}");
        assert!(reply.text().contains(words) && reply.text().lines().count() == 1, "{}", reply.text());
        let headers = ["content-type", "x-content-type-options", "x-go-pprof"].map(|name| reply.header(name));
        assert_eq!(headers, ["text/plain; charset=utf-8", "nosniff", "1"], "{target}");
    }
    let reply = server.send("DELETE", "localhost", "/profile").await.unwrap();
    assert!(reply.status == 405 && reply.text().contains("GET"));
}

#[tokio::test]
async fn live_request_waits_its_seconds_at_its_own_rate() {
    let server = Server::start().await;
    for route in ["/profile", "/debug/pprof/profile"] {
        let start = Instant::now();
        let reply = server.get(&format!("{route}?seconds=0.2&frequency=997&format=folded")).await;
        assert!(start.elapsed() >= Duration::from_millis(200));
        assert_eq!((reply.text(), server.source.recordings.load(SeqCst)), (FOLDED, 0));
    }
    assert_eq!(*server.source.frequencies.lock().unwrap(), [Some(997); 2]);
}

#[tokio::test]
async fn live_requests_are_bounded_and_end_when_their_client_leaves() {
    let server = Server::start().await;
    let clients: Vec<_> = (0..MOST_LIVE).map(|_| server.leave_waiting("/profile?seconds=3600")).collect();
    server.await_recordings(MOST_LIVE).await;
    assert_eq!(server.get("/profile?seconds=0.01").await.status, 429);
    assert_eq!(server.get("/profile").await.status, 200);
    drop(clients);
    server.await_recordings(0).await;
    assert_eq!(server.get("/profile?seconds=0.01").await.status, 200);
}

#[tokio::test]
async fn queries_are_bounded_and_do_not_starve_probes() {
    let server = Server::start().await;
    server.source.stuck.store(true, SeqCst);
    let _clients: Vec<_> = (0..MOST_QUERIES).map(|_| server.leave_waiting("/profile")).collect();
    let all_admitted = format!("profiler_history_requests {MOST_QUERIES}\n");
    eventually(async || server.get("/metrics").await.text().contains(&all_admitted)).await;
    eventually(async || server.source.asked.lock().unwrap().len() == WORKERS).await;
    assert_eq!(server.get("/profile").await.status, 429);
    assert_eq!(server.get("/readyz").await.status, 200);
    assert_eq!(server.source.asked.lock().unwrap().len(), WORKERS);
    server.source.stuck.store(false, SeqCst);
    eventually(async || server.get("/profile").await.status == 200).await;
}

#[tokio::test]
async fn shutdown_ends_a_live_request_with_what_it_has() {
    let server = Server::start().await;
    let reply = server.send("GET", "localhost", "/profile?seconds=3600&format=folded");
    server.await_recordings(1).await;
    server.stop().await;
    assert_eq!(reply.await.unwrap().text(), FOLDED);
}

#[tokio::test]
async fn client_that_stalls_cannot_prevent_shutdown() {
    let server = Server::start().await;
    let mut stalled = std::net::TcpStream::connect(server.address).unwrap();
    stalled.write_all(b"GET /profile HTTP/1.1\r\nHost: loc").unwrap();
    assert_eq!(server.get("/healthz").await.status, 200);
    let address = server.address;
    server.stop().await;
    assert!(std::net::TcpStream::connect(address).is_err());
}

#[tokio::test]
async fn foreign_host_gets_only_the_open_routes() {
    let server = Server::start().await;
    let status = async |target| server.send("GET", "rebound.example", target).await.unwrap().status;
    for target in ["/", "/profile", "/debug/pprof/profile", "/processes", "/threads?pid=7", "/nowhere"] {
        assert_eq!(status(target).await, 403, "{target}");
    }
    for target in ["/healthz", "/readyz", "/metrics"] {
        assert_eq!(status(target).await, 200, "{target}");
    }
    assert!(server.get("/").await.text().contains("/profile?format=text"));
}

#[tokio::test]
async fn processes_are_listed_as_json() {
    let server = Server::start().await;
    let list: Value = serde_json::from_slice(&server.get("/processes").await.body).unwrap();
    let first = json!({
        "pid": 7, "comm": "app", "runtime": "native", "cpu_seconds": 1.5, "alive": true,
        "started_at": "2026-01-31T12:00:00.000Z", "ended_at": null, "hooks": "attached",
        "labels": {"service": "app"}, "ppid": null, "program": null,
    });
    assert_eq!(list[0], first);
    assert_eq!([&list[1]["ppid"], &list[1]["program"]], [&json!(7), &json!(r"/bin/a\u{202e}b")]);
    let second = ["comm", "alive", "ended_at"].map(|key| list[1][key].clone());
    assert_eq!(second, [json!(r"a\u{202e}b"), json!(false), json!("2026-01-31T12:00:30.000Z")]);
    assert_eq!(
        server.source.asked.lock().unwrap()[0],
        (Filter { user: own_user(), ..Filter::default() }, When::ALL)
    );
}

#[tokio::test]
async fn threads_have_a_creator_only_where_one_was_seen() {
    let list: Value =
        serde_json::from_slice(&Server::start().await.get("/threads?pid=7").await.body).unwrap();
    let (start, end) = ("2026-01-31T12:00:00.000Z", "2026-01-31T12:00:30.000Z");
    let main = json!({
        "pid": 7, "tid": 7, "name": "app", "name_cut": false, "role": "native", "cpu_seconds": 1.5,
        "alive": true, "started_at": start, "ended_at": null, "sampled_seconds": 0.25,
    });
    let worker = json!({
        "pid": 7, "tid": 8, "name": "pool-1-thread-1", "name_cut": true, "role": "java", "cpu_seconds": 1.5,
        "alive": false, "started_at": start, "ended_at": end, "sampled_seconds": 0.25,
        "creator_tid": 7, "creation_stack": ["main", "start", r"a\nb"], "vm_thread": "0x7f00",
    });
    assert_eq!(list, json!([main, worker]));
}

#[tokio::test]
async fn lists_state_the_time_that_they_cover() {
    let server = Server::start().await;
    for target in ["/processes", "/threads?pid=7"] {
        let reply = server.get(target).await;
        let range = ["x-profile-from", "x-profile-until"].map(|name| reply.header(name));
        assert_eq!(range, ["2026-01-31T12:00:00.000Z", "2026-01-31T12:00:30.000Z"], "{target}");
    }
}

#[tokio::test]
async fn processes_with_seconds_cover_the_wait() {
    let server = Server::start().await;
    assert_eq!(server.get("/processes?seconds=0.1").await.status, 200);
    let when = server.source.asked.lock().unwrap()[0].1;
    let When::Between { from: Some(from), until: None } = when else { panic!("{when:?}") };
    assert!(from.elapsed().unwrap() >= Duration::from_millis(100));
}

#[tokio::test]
async fn daemon_that_does_not_sample_is_alive_but_not_ready() {
    let server = Server::start().await;
    server.source.halted.store(true, SeqCst);
    assert_eq!((server.get("/healthz").await.status, server.get("/readyz").await.status), (200, 503));
}

#[tokio::test]
async fn metrics_count_requests_without_repeating_what_they_asked() {
    let server = Server::start().await;
    for target in ["/profile?comm=secret", "/profile?secret", "/secret", "/secret/2"] {
        server.get(target).await;
    }
    server.call("profiler.v1.ProfilerService/secret", ()).await.end().await;
    let reply = server.get("/metrics").await;
    for line in [
        "scripted_samples_total 0",
        r#"profiler_http_requests_total{route="/profile",status="200"} 1"#,
        r#"profiler_http_requests_total{route="/profile",status="400"} 1"#,
        r#"profiler_http_requests_total{route="other",status="404"} 2"#,
        r#"profiler_grpc_requests_total{service="profiler.v1.ProfilerService",code="Unimplemented"} 1"#,
    ] {
        assert!(reply.text().lines().any(|found| found == line), "{line} is not in {}", reply.text());
    }
    assert!(!reply.text().contains("secret"));
}
