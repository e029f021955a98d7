//! From gRPC requests to parameters, and from answers to gRPC replies.

use std::time::Duration;

use profiler_proto::v1 as pb;
use profiler_proto::v1::profile_response::Content;

use crate::api::backend::Rendered;
use crate::api::error::ApiError;
use crate::api::params::Params;
use crate::formats::printable;
use crate::model::{Completeness, ProcessSummary};

impl From<pb::ProfileRequest> for Params {
    fn from(request: pb::ProfileRequest) -> Self {
        // Naming every field makes it a compile error to add one and not pass it on.
        let pb::ProfileRequest { pid, tid, comm, since, from, until, seconds, frequency, r#type, format } =
            request;
        Self::from(pb::ListProcessesRequest { pid, tid, comm, since, from, until, seconds })
            .with("frequency", frequency)
            .with("type", r#type)
            .with("format", format)
    }
}

impl From<pb::ListProcessesRequest> for Params {
    fn from(request: pb::ListProcessesRequest) -> Self {
        let pb::ListProcessesRequest { pid, tid, comm, since, from, until, seconds } = request;
        Self::default()
            .with("pid", pid)
            .with("tid", tid)
            .with("comm", comm)
            .with("since", since)
            .with("from", from)
            .with("until", until)
            .with("seconds", seconds)
    }
}

pub(super) fn profile(rendered: Rendered) -> Result<pb::ProfileResponse, ApiError> {
    let Rendered { format, bytes, range, period, completeness: counts } = rendered;
    let content = if format.is_text() {
        Content::Text(String::from_utf8(bytes).map_err(ApiError::internal)?)
    } else {
        Content::Data(bytes)
    };
    Ok(pb::ProfileResponse {
        content: Some(content),
        content_type: format.content_type().to_owned(),
        range: Some(pb::TimeRange { from: Some(range.from.into()), until: Some(range.until.into()) }),
        period: duration(period),
        completeness: Some(completeness(&counts)),
    })
}

pub(super) fn process(process: &ProcessSummary) -> pb::Process {
    pb::Process {
        pid: process.pid.0,
        comm: printable(&process.comm).into_owned(),
        runtime: process.runtime.to_owned(),
        cpu_seconds: process.cpu.as_secs_f64(),
        alive: process.ended_at.is_none(),
        started_at: Some(process.started_at.into()),
        ended_at: process.ended_at.map(Into::into),
        hooks: printable(&process.hooks).into_owned(),
    }
}

fn completeness(counts: &Completeness) -> pb::Completeness {
    let cut = counts.stacks_cut.iter();
    pb::Completeness {
        samples: counts.samples,
        samples_lost: counts.samples_lost,
        stacks_cut: cut
            .map(|(stop, &samples)| pb::StacksCut { reason: stop.reason().to_owned(), samples })
            .collect(),
        frames: counts.frames,
        frames_unnamed: counts.frames_unnamed,
        sampled_cpu: duration(counts.sampled_cpu),
        kernel_cpu: duration(counts.kernel_cpu),
    }
}

fn duration(duration: Duration) -> Option<prost_types::Duration> {
    duration.try_into().ok()
}
