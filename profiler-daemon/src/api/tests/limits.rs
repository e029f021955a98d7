//! Clients that ask too much, crawl, or stop reading.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::Request;
use h2::client::SendRequest;
use profiler_proto::v1 as pb;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;
use tonic::{Code, Status};

use super::server::{PATIENCE, Server, eventually};
use crate::api::limits::{BURST, ConnectionLimits, MOST_BODY_BYTES, MOST_REQUESTS};

const GET_PROFILE: &str = "profiler.v1.ProfilerService/GetProfile";
const POST: &str = "POST /profiler.v1.ProfilerService/GetProfile HTTP/1.1\r\nHost: localhost\r\n";
const CONNECT: &str = "POST /querier.v1.QuerierService/Series HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n";
const SHORT: Duration = Duration::from_millis(700);

async fn impatient() -> Server {
    Server::within(ConnectionLimits { count: 99, to_ask: SHORT, to_go_on: SHORT }).await
}

fn closed(reason: &str, count: usize) -> String {
    format!("profiler_connections_closed_total{{reason=\"{reason}\"}} {count}")
}

/// Sends `start`, and then `drip` again and again. Gives all that has come when the server hangs up.
fn crawl(server: &Server, start: String, drip: &'static str) -> JoinHandle<String> {
    let mut socket = TcpStream::connect(server.address).unwrap();
    socket.write_all(start.as_bytes()).unwrap();
    let mut writer = socket.try_clone().unwrap();
    std::thread::spawn(move || {
        while !drip.is_empty() && writer.write_all(drip.as_bytes()).is_ok() {
            std::thread::sleep(SHORT / 10);
        }
    });
    spawn_blocking(move || {
        let mut reply = Vec::new();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let end = socket.read_to_end(&mut reply).err().map(|error| error.kind());
        assert_ne!(end, Some(std::io::ErrorKind::WouldBlock), "the server never hung up");
        String::from_utf8_lossy(&reply).into_owned()
    })
}

/// An HTTP/2 connection on which the server may send `window` bytes of each reply unasked.
async fn http2(server: &Server, window: u32) -> SendRequest<Bytes> {
    let socket = tokio::net::TcpStream::connect(server.address).await.unwrap();
    socket.set_nodelay(true).unwrap();
    let mut builder = h2::client::Builder::new();
    let (client, connection) = builder.initial_window_size(window).handshake(socket).await.unwrap();
    tokio::spawn(connection);
    client
}

async fn get(client: &SendRequest<Bytes>, target: &str) -> axum::http::Response<h2::RecvStream> {
    let request = Request::get(format!("http://localhost{target}")).body(()).unwrap();
    let (reply, _) = client.clone().ready().await.unwrap().send_request(request, true).unwrap();
    timeout(PATIENCE, reply).await.unwrap().unwrap()
}

fn grpc(method: &str) -> Request<()> {
    let request = Request::post(format!("http://localhost/{method}"));
    request.header("content-type", "application/grpc").body(()).unwrap()
}

#[tokio::test]
async fn large_requests_are_refused_with_the_limit() {
    let server = Server::start().await;
    let filler = |kib: usize| "a".repeat(kib << 10);
    let get = |query, cookie| {
        format!("GET /profile?comm=a{query} HTTP/1.1\r\nHost: localhost\r\nCookie: {cookie}\r\n")
    };
    let chunks = format!("{:x}\r\n{}\r\n1\r\na\r\n", MOST_BODY_BYTES, filler(64));
    for (head, body, status, words) in [
        (get(filler(15), filler(31)), "", 200, ""),
        (get(filler(17), filler(0)), "", 414, "over 16 KiB"),
        (get(filler(0), filler(33)), "", 431, "over 32 KiB"),
        (format!("{POST}Content-Length: 9999999999\r\n"), "", 413, "over 64 KiB"),
        (format!("{POST}Transfer-Encoding: chunked\r\n"), &*chunks, 413, "over 64 KiB"),
        (format!("{CONNECT}Content-Length: 65537\r\n"), "", 429, r#""resource_exhausted""#),
    ] {
        let reply = crawl(&server, format!("{head}Connection: close\r\n\r\n{body}"), "").await.unwrap();
        assert!(reply.starts_with(&format!("HTTP/1.1 {status}")) && reply.contains(words), "{reply}");
    }
    let endless = crawl(&server, get(filler(0), filler(64)), "").await.unwrap();
    assert!(endless.starts_with("HTTP/1.1 431"), "{endless}");

    let request = pb::ProfileRequest { comm: filler(65).into(), ..Default::default() };
    let refusal = server.call(GET_PROFILE, request).await.next::<()>().await.unwrap_err();
    assert!(refusal.code() == Code::ResourceExhausted && refusal.message().contains("64 KiB"), "{refusal}");
}

#[tokio::test]
async fn reflection_call_ends_once_it_has_sent_or_announced_too_much() {
    let server = Server::start().await;
    let client = http2(&server, 1 << 16).await;
    // 65 requests of 1 KiB for the list of services, which is field 7; and the start of one of 1 MiB.
    let message = [&[0, 0, 0, 4, 0, 0x3a, 0xfd, 0x07][..], &[b'a'; 1021]].concat();
    for sent in [message.repeat(65), vec![0, 0, 0x10, 0, 0]] {
        let call = grpc("grpc.reflection.v1.ServerReflection/ServerReflectionInfo");
        let (reply, mut open) = client.clone().ready().await.unwrap().send_request(call, false).unwrap();
        open.send_data(sent.into(), false).unwrap();
        let mut body = reply.await.unwrap().into_body();
        while let Some(Ok(data)) = timeout(PATIENCE, body.data()).await.unwrap() {
            body.flow_control().release_capacity(data.len()).unwrap();
        }
    }
}

#[tokio::test]
async fn flood_is_refused_but_not_its_health_checks_and_not_for_good() {
    let server = Server::start().await;
    let client = http2(&server, 1 << 16).await;
    let mut passed = 0;
    let refusal = loop {
        let reply = get(&client, "/nowhere").await;
        if reply.status() != 404 {
            break reply;
        }
        passed += 1;
        assert!(passed < 50 * BURST, "there is no limit");
    };
    assert!(passed >= BURST && refusal.status() == 429, "{refusal:?} after {passed}");
    assert_eq!(refusal.headers()["retry-after"], "1");
    for _ in 0..100 {
        assert_eq!(get(&client, "/readyz").await.status(), 200);
    }
    eventually(async || server.get("/profile").await.status == 200).await;
}

#[tokio::test]
async fn streams_of_any_kind_are_bounded_and_come_free() {
    let server = Server::start().await;
    let mut watches = Vec::new();
    for _ in 0..4 {
        let client = http2(&server, 1 << 16).await;
        for _ in 0..MOST_REQUESTS / 4 {
            let mut client = client.clone().ready().await.unwrap();
            let (reply, mut body) = client.send_request(grpc("grpc.health.v1.Health/Watch"), false).unwrap();
            body.send_data(vec![0; 5].into(), true).unwrap();
            watches.push(reply.await.unwrap());
        }
    }
    assert_eq!(server.call(GET_PROFILE, ()).await.end().await, Code::ResourceExhausted);
    assert!(server.get("/profile").await.text().contains("256 requests in progress"));
    server.call("grpc.health.v1.Health/Check", ()).await.next::<()>().await.unwrap();
    drop(watches);
    eventually(async || server.get("/profile").await.status == 200).await;
}

#[tokio::test]
async fn clients_that_crawl_are_hung_up_on_and_one_that_waits_is_not() {
    let server = impatient().await;
    let waiting = server.send("GET", "localhost", "/profile?seconds=3");
    let whole = "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n";
    let crawlers = [
        ("".into(), "", ""),
        ("GET / HTTP/1.1\r\nCookie: ".into(), "a", ""),
        ("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".into(), "", ""),
        // The preface and empty settings, and then pings.
        ("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0".into(), "\0\0\x08\x06\0\0\0\0\0pingping", ""),
        (whole.into(), "", "HTTP/1.1 200"),
        (format!("{whole}GET /"), "a", "HTTP/1.1 200"),
        (format!("{POST}Content-Length: 9999\r\n\r\n"), "a", "HTTP/1.1 408"),
        (format!("{CONNECT}Content-Length: 9999\r\n\r\n"), " ", "HTTP/1.1 504"),
    ];
    for (reply, expected) in crawlers.map(|(start, drip, expected)| (crawl(&server, start, drip), expected)) {
        let reply = reply.await.unwrap();
        assert!(reply.starts_with(expected), "{reply}");
    }
    eventually(async || server.reports(&closed("silent", 4)).await).await;
    eventually(async || server.reports(&closed("idle", 2)).await).await;
    assert_eq!(waiting.await.unwrap().status, 200);

    let (reply, _unfinished) = http2(&server, 1 << 16).await.send_request(grpc(GET_PROFILE), false).unwrap();
    let status = Status::from_header_map(reply.await.unwrap().headers()).unwrap();
    assert_eq!(status.code(), Code::DeadlineExceeded);
}

#[tokio::test]
async fn stream_that_is_not_read_loses_its_connection_and_its_recording() {
    let server = impatient().await;
    let mut client = http2(&server, 0).await;
    let (reply, mut body) =
        client.send_request(grpc("profiler.v1.ProfilerService/StreamProfiles"), false).unwrap();
    let message =
        prost::Message::encode_to_vec(&pb::ProfileRequest { seconds: 0.1.into(), ..Default::default() });
    body.send_data([&[0, 0, 0, 0, message.len() as u8][..], &message].concat().into(), true).unwrap();
    let reply = reply.await.unwrap();
    assert!(Status::from_header_map(reply.headers()).is_none());
    server.await_recordings(0).await;
    eventually(async || server.reports(&closed("unread", 1)).await).await;
}

#[tokio::test]
async fn unread_replies_are_bounded_and_come_whole_once_they_are_read() {
    let server = Server::start().await;
    server.source.padding.store(10_000, SeqCst);
    let (client, mut unread) = (http2(&server, 1 << 10).await, Vec::new());
    let length = server.get("/processes").await.body.len();
    while let reply = get(&client, "/processes").await
        && reply.status() == 200
    {
        unread.push(reply);
        assert!(unread.len() < 50, "there is no limit");
    }
    assert_eq!(unread.len(), (32 << 20) / length + 1);
    assert!(server.get("/profile").await.text().contains("replies to read"));
    assert_eq!(server.get("/metrics").await.status, 200);

    let (mut body, mut read) = (unread.pop().unwrap().into_body(), 0);
    while let Some(data) = body.data().await.transpose().unwrap() {
        body.flow_control().release_capacity(data.len()).unwrap();
        read += data.len();
    }
    assert_eq!((read, server.get("/profile").await.status), (length, 200));
}

#[tokio::test]
async fn crowd_of_idle_connections_gives_way_and_a_busy_one_stays() {
    let server = Server::within(ConnectionLimits { count: 8, ..Default::default() }).await;
    let busy = server.send("GET", "localhost", "/profile?seconds=3600");
    server.await_recordings(1).await;
    let _crowd: Vec<_> = (0..50).map(|_| TcpStream::connect(server.address).unwrap()).collect();
    let metrics = server.get("/metrics").await;
    // The busy one, the crowd and this one, less those that there is room for.
    let counted = [43, 44].map(|count| metrics.text().contains(&closed("crowded", count)));
    assert!(counted.contains(&true), "{}", metrics.text());
    server.stop().await;
    assert_eq!(busy.await.unwrap().status, 200);
}
