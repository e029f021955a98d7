//! CPU time over time, in both protocols.

use profiler_proto::v1::{ListSeriesRequest, ListSeriesResponse};
use serde_json::{Value, json};
use tonic::Code;

use super::server::Server;
use crate::model::Pid;

const LIST: &str = "profiler.v1.ProfilerService/ListSeries";

#[tokio::test]
async fn series_are_listed_as_json() {
    let server = Server::start().await;
    let reply = server.get("/series?pid=7&step=30s&by=service").await;
    let (from, until) = ("2026-01-31T12:00:00.000Z", "2026-01-31T12:00:30.000Z");
    assert_eq!(
        serde_json::from_slice::<Value>(&reply.body).unwrap(),
        json!([{"labels": {"service": "app"}, "points": [{"from": from, "until": until, "cpu_seconds": 1.5}]}])
    );
    assert_eq!((reply.header("x-profile-from"), reply.header("x-profile-until")), (from, until));
    assert_eq!(server.source.asked.lock().unwrap()[0].0.pid, Some(Pid(7)));
    assert_eq!(server.send("GET", "rebound.example", "/series").await.unwrap().status, 403);
}

#[tokio::test]
async fn series_are_listed_over_grpc_under_the_same_rules() {
    let server = Server::start().await;
    let request = |step: &str| ListSeriesRequest { step: Some(step.into()), ..Default::default() };
    let reply: ListSeriesResponse = server.call(LIST, request("30s")).await.next().await.unwrap();
    let (series, point) = (&reply.series[0], &reply.series[0].points[0]);
    assert_eq!((&*series.labels["service"], point.cpu_seconds, point.range), ("app", 1.5, reply.range));
    assert_eq!(server.call(LIST, request("0")).await.end().await, Code::InvalidArgument);
}
