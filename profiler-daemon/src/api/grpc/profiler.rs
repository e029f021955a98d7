//! `profiler.v1.ProfilerService`.

use std::sync::Arc;
use std::time::SystemTime;

use profiler_proto::v1 as pb;
use profiler_proto::v1::profiler_service_server::ProfilerService;
use tokio_stream::StreamExt;
use tonic::{Request, Response, Status};

use super::{Replies, messages};
use crate::api::backend::Backend;
use crate::api::diff_request::DiffRequest;
use crate::api::live::Live;
use crate::api::params::Params;
use crate::api::request::{LiveRequest, ProfileRequest};
use crate::api::{access, diff, history, lists};
use crate::formats::Product;

pub(super) struct Profiler(pub Arc<Backend>);

#[tonic::async_trait]
impl ProfilerService for Profiler {
    type StreamProfilesStream = Replies<pb::ProfileResponse>;

    async fn get_profile(
        &self,
        request: Request<pb::ProfileRequest>,
    ) -> Result<Response<pb::ProfileResponse>, Status> {
        let request = ProfileRequest::parse(parameters(request), SystemTime::now())?;
        Ok(Response::new(messages::profile(self.0.profile(request, Product::GrpcMessage).await?)?))
    }

    async fn get_diff(
        &self,
        request: Request<pb::DiffRequest>,
    ) -> Result<Response<pb::DiffResponse>, Status> {
        let request = DiffRequest::parse(parameters(request), SystemTime::now())?;
        Ok(Response::new(messages::diff(diff::answer(&self.0, request, Product::GrpcMessage).await?)?))
    }

    async fn stream_profiles(
        &self,
        request: Request<pb::ProfileRequest>,
    ) -> Result<Response<Self::StreamProfilesStream>, Status> {
        let (request, presentation) = LiveRequest::parse_stream(parameters(request))?;
        let profiles = Live::start(&self.0, request).await?.into_stream(presentation, Product::GrpcMessage);
        Ok(Response::new(Box::pin(profiles.map(|rendered| Ok(messages::profile(rendered?)?)))))
    }

    async fn list_processes(
        &self,
        request: Request<pb::ListProcessesRequest>,
    ) -> Result<Response<pb::ListProcessesResponse>, Status> {
        Ok(Response::new(lists::processes(&self.0, parameters(request), messages::processes).await?))
    }

    async fn list_threads(
        &self,
        request: Request<pb::ListThreadsRequest>,
    ) -> Result<Response<pb::ListThreadsResponse>, Status> {
        Ok(Response::new(lists::threads(&self.0, parameters(request), messages::threads).await?))
    }

    async fn list_series(
        &self,
        request: Request<pb::ListSeriesRequest>,
    ) -> Result<Response<pb::ListSeriesResponse>, Status> {
        Ok(Response::new(lists::series(&self.0, parameters(request), messages::series).await?))
    }

    async fn get_history(
        &self,
        _: Request<pb::GetHistoryRequest>,
    ) -> Result<Response<pb::GetHistoryResponse>, Status> {
        Ok(Response::new(messages::history(&history::status(&self.0).await?)))
    }
}

/// The access log sees only a call's headers, so it is told what the message asks for.
fn parameters(request: Request<impl Into<Params>>) -> Params {
    let params = request.into_inner().into();
    access::note_query(params.to_query());
    params
}
