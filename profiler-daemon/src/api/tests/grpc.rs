//! The server as a gRPC client sees it.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, UNIX_EPOCH};

use profiler_proto::v1::profile_response::Content;
use profiler_proto::v1::{
    ListProcessesRequest, ListProcessesResponse, ListThreadsRequest, ListThreadsResponse, ProfileRequest,
    ProfileResponse,
};
use tonic::Code;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;
use tonic_reflection::pb::v1::{ServerReflectionRequest, ServerReflectionResponse};

use super::client::Call;
use super::server::{Server, own_user};
use crate::formats::Format;
use crate::formats::tests::fixture;
use crate::model::{Filter, Pid, Tid, When};

const GET: &str = "profiler.v1.ProfilerService/GetProfile";
const STREAM: &str = "profiler.v1.ProfilerService/StreamProfiles";
const LIST: &str = "profiler.v1.ProfilerService/ListProcesses";

fn live(seconds: f64) -> ProfileRequest {
    ProfileRequest { seconds: Some(seconds), ..ProfileRequest::default() }
}

async fn health(call: &mut Call) -> ServingStatus {
    call.next::<HealthCheckResponse>().await.unwrap().status()
}

#[tokio::test]
async fn profile_comes_with_its_range_and_completeness() {
    let server = Server::start().await;
    let request = ProfileRequest {
        pid: Some(7),
        tid: Some(8),
        comm: Some("app".into()),
        thread: Some("w*".into()),
        from: Some("100".into()),
        until: Some("200".into()),
        format: Some("folded".into()),
        ..ProfileRequest::default()
    };
    let reply: ProfileResponse = server.call(GET, request).await.next().await.unwrap();
    assert_eq!(reply.content, Some(Content::Text("app;main;cold;read_[k] 30\napp;main;hot 70\n".into())));
    let range = reply.range.unwrap();
    assert_eq!((range.from.unwrap().seconds, range.until.unwrap().seconds), (1_769_860_800, 1_769_860_830));
    let counts = reply.completeness.unwrap();
    assert_eq!((counts.samples, counts.samples_lost, counts.frames, counts.frames_unnamed), (80, 5, 200, 2));
    assert_eq!((&*counts.stacks_cut[0].reason, counts.stacks_cut[0].samples), ("no unwind rule", 3));
    assert_eq!([counts.sampled_cpu, counts.kernel_cpu].map(|cpu| cpu.unwrap().nanos), [0, 50_000_000]);

    let [from, until] = [100, 200].map(|seconds| Some(UNIX_EPOCH + Duration::from_secs(seconds)));
    let filter = Filter {
        pid: Some(Pid(7)),
        tid: Some(Tid(8)),
        comm: Some("app".into()),
        thread: "w*".parse().ok(),
        user: own_user(),
        ..Filter::default()
    };
    assert_eq!(server.source.asked.lock().unwrap()[0], (filter, When::Between { from, until }));
}

#[tokio::test]
async fn pprof_is_the_default_and_comes_as_bytes() {
    let server = Server::start().await;
    let reply: ProfileResponse = server.call(GET, live(0.01)).await.next().await.unwrap();
    assert_eq!(reply.content, Some(Content::Data(Format::Pprof.render(&fixture::seventy_thirty()).unwrap())));
}

#[tokio::test]
async fn errors_have_the_matching_codes() {
    let server = Server::start().await;
    for (pid, code) in [
        (0, Code::InvalidArgument),
        (400, Code::InvalidArgument),
        (404, Code::NotFound),
        (429, Code::ResourceExhausted),
        (503, Code::Unavailable),
    ] {
        for method in [GET, STREAM, LIST] {
            let request = ProfileRequest { pid: Some(pid), ..ProfileRequest::default() };
            assert_eq!(server.call(method, request).await.end().await, code, "{method} {pid}");
        }
    }
    assert_eq!(server.call("no.Such/Method", ()).await.end().await, Code::Unimplemented);
    assert_eq!(server.call_as("rebound.example", GET, ()).await.end().await, Code::PermissionDenied);
}

#[tokio::test]
async fn mistakes_get_the_same_sentence_as_over_http() {
    let server = Server::start().await;
    for (request, query) in [
        (live(f64::NAN), "seconds=NaN"),
        (ProfileRequest { since: Some("5m".into()), ..live(1.0) }, "seconds=1&since=5m"),
        (ProfileRequest { frequency: Some(0), ..live(1.0) }, "seconds=1&frequency=0"),
        (ProfileRequest { r#type: Some("heap".into()), ..live(1.0) }, "type=heap"),
    ] {
        let status = server.call(GET, request).await.next::<()>().await.unwrap_err();
        assert_eq!(status.message(), server.get(&format!("/profile?{query}")).await.text().trim_end());
    }
}

#[tokio::test]
async fn stream_leaves_no_gap_between_profiles() {
    let server = Server::start().await;
    let mut stream = server.call(STREAM, ProfileRequest { frequency: Some(499), ..live(0.1) }).await;
    let first = stream.next::<ProfileResponse>().await.unwrap().range.unwrap();
    let second = stream.next::<ProfileResponse>().await.unwrap().range.unwrap();
    assert_eq!(first.until, second.from);
    assert_eq!(*server.source.frequencies.lock().unwrap(), [Some(499)]);
}

#[tokio::test]
async fn cancelled_call_drops_its_recording() {
    let server = Server::start().await;
    for method in [GET, STREAM] {
        let call = server.call(method, live(3_600.0)).await;
        server.await_recordings(1).await;
        drop(call);
        server.await_recordings(0).await;
    }
}

#[tokio::test]
async fn shutdown_ends_a_stream_after_a_last_profile() {
    let server = Server::start().await;
    let mut stream = server.call(STREAM, live(3_600.0)).await;
    server.await_recordings(1).await;
    server.stop().await;
    assert!(stream.next::<ProfileResponse>().await.unwrap().content.is_some());
    assert_eq!(stream.end().await, Code::Ok);
}

#[tokio::test]
async fn processes_are_listed() {
    let server = Server::start().await;
    let reply: ListProcessesResponse =
        server.call(LIST, ListProcessesRequest::default()).await.next().await.unwrap();
    let rows: Vec<_> = reply.processes.iter().map(|p| (p.pid, &*p.comm, p.alive, p.cpu_seconds)).collect();
    assert_eq!(rows, [(7, "app", true, 1.5), (9, r"a\u{202e}b", false, 1.5)]);
    assert_eq!(reply.range.unwrap().until.unwrap().seconds, 1_769_860_830);
}

#[tokio::test]
async fn threads_are_listed_with_their_creators() {
    let server = Server::start().await;
    let request = ListThreadsRequest { pid: Some(7), ..ListThreadsRequest::default() };
    let reply: ListThreadsResponse =
        server.call("profiler.v1.ProfilerService/ListThreads", request).await.next().await.unwrap();
    let rows: Vec<_> = reply
        .threads
        .iter()
        .map(|t| (t.tid, &*t.role, t.name_cut, t.creator_tid, t.vm_thread.as_deref()))
        .collect();
    assert_eq!(rows, [(7, "native", false, None, None), (8, "java", true, Some(7), Some("0x7f00"))]);
    assert_eq!(reply.threads[1].creation_stack, ["main", "start", r"a\nb"]);
    assert_eq!(server.source.asked.lock().unwrap()[0].0.pid, Some(Pid(7)));
}

#[tokio::test]
async fn health_follows_sampling() {
    let server = Server::start().await;
    let check = async |service: &str| {
        server.call("grpc.health.v1.Health/Check", HealthCheckRequest { service: service.into() }).await
    };
    let mut watch = server.call("grpc.health.v1.Health/Watch", HealthCheckRequest::default()).await;
    assert_eq!(health(&mut watch).await, ServingStatus::Serving);
    assert_eq!(health(&mut check("profiler.v1.ProfilerService").await).await, ServingStatus::Serving);
    assert_eq!(check("no.Such").await.end().await, Code::NotFound);

    server.source.halted.store(true, SeqCst);
    assert_eq!(health(&mut check("").await).await, ServingStatus::NotServing);
    assert_eq!(health(&mut watch).await, ServingStatus::NotServing);
    server.stop().await;
    assert_eq!(watch.end().await, Code::Ok);
}

#[tokio::test]
async fn both_versions_of_reflection_list_the_services() {
    let server = Server::start().await;
    // The two versions have the same messages on the wire.
    for version in ["v1", "v1alpha"] {
        let method = format!("grpc.reflection.{version}.ServerReflection/ServerReflectionInfo");
        let message_request = Some(MessageRequest::ListServices(String::new()));
        let mut call =
            server.call(&method, ServerReflectionRequest { host: String::new(), message_request }).await;
        let reply = call.next::<ServerReflectionResponse>().await.unwrap().message_response;
        let Some(MessageResponse::ListServicesResponse(list)) = reply else { panic!("{reply:?}") };
        for name in ["profiler.v1.ProfilerService", "grpc.health.v1.Health"] {
            assert!(list.service.iter().any(|service| service.name == name), "{version} lacks {name}");
        }
    }
}
