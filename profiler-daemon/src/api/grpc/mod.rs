//! The gRPC services: ours, health and reflection.

mod health;
mod messages;
mod profiler;

use std::pin::Pin;
use std::sync::Arc;

use anyhow::Context;
use axum::Router;
use profiler_proto::v1::profiler_service_server::ProfilerServiceServer;
use tokio_stream::Stream;
use tonic::Status;
use tonic::server::NamedService;
use tonic_health::pb::health_server::HealthServer;
use tonic_reflection::server::Builder;

use super::backend::Backend;
use super::limits::MOST_BODY_BYTES;

type Replies<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

pub(super) fn routes(backend: &Arc<Backend>) -> anyhow::Result<Router> {
    let profiler = ProfilerServiceServer::new(profiler::Profiler(backend.clone()));
    let health = HealthServer::new(health::Readiness(backend.clone()));
    let reflection = descriptors().build_v1().context("cannot describe the gRPC services")?;
    // Older clients know only this version.
    let old_reflection = descriptors().build_v1alpha().context("cannot describe the gRPC services")?;
    // tonic sets aside as much as a message claims to have, and these calls may stay open.
    let reflection = reflection.max_decoding_message_size(MOST_BODY_BYTES);
    let old_reflection = old_reflection.max_decoding_message_size(MOST_BODY_BYTES);
    Ok(Router::new()
        .route_service(&pattern(&profiler), profiler)
        .route_service(&pattern(&health), health)
        .route_service(&pattern(&reflection), reflection)
        .route_service(&pattern(&old_reflection), old_reflection))
}

fn pattern<S: NamedService>(_: &S) -> String {
    format!("/{}/{{method}}", S::NAME)
}

fn descriptors() -> Builder<'static> {
    Builder::configure()
        .register_encoded_file_descriptor_set(profiler_proto::FILE_DESCRIPTOR_SET)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
}
