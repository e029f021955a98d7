//! `grpc.health.v1.Health`, which says what `/readyz` says.
//!
//! tonic's ready-made service must be told of each change, which would take a timer that wakes an idle
//! daemon. This one asks the source, and only while a client wants to know.

use std::sync::Arc;
use std::time::Duration;

use profiler_proto::v1::profiler_service_server::SERVICE_NAME;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_server::Health;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use super::Replies;
use crate::api::backend::Backend;

const WATCH_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(super) struct Readiness(pub Arc<Backend>);

impl Readiness {
    async fn status(&self, service: &str) -> ServingStatus {
        match service {
            "" | SERVICE_NAME if self.0.is_ready().await => ServingStatus::Serving,
            "" | SERVICE_NAME => ServingStatus::NotServing,
            _ => ServingStatus::ServiceUnknown,
        }
    }

    async fn report_changes(
        self,
        service: String,
        client: mpsc::Sender<Result<HealthCheckResponse, Status>>,
    ) {
        let mut reported = None;
        while !client.is_closed() {
            let is_last = self.0.is_stopping();
            let status = self.status(&service).await;
            if reported.replace(status) != Some(status) {
                // If the client has left, the loop ends.
                let _ = client.send(Ok(HealthCheckResponse { status: status.into() })).await;
            }
            if is_last {
                return;
            }
            self.0.wait_until(Instant::now() + WATCH_INTERVAL).await;
        }
    }
}

#[tonic::async_trait]
impl Health for Readiness {
    type WatchStream = Replies<HealthCheckResponse>;

    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        match self.status(&request.get_ref().service).await {
            ServingStatus::ServiceUnknown => {
                Err(Status::not_found(format!("unknown `service`: expected {SERVICE_NAME} or none")))
            }
            status => Ok(Response::new(HealthCheckResponse { status: status.into() })),
        }
    }

    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let (client, changes) = mpsc::channel(1);
        tokio::spawn(self.clone().report_changes(request.into_inner().service, client));
        Ok(Response::new(Box::pin(ReceiverStream::new(changes))))
    }
}
