//! From gRPC requests to parameters, and from answers to gRPC replies.

use std::time::Duration;

use profiler_proto::v1 as pb;
use profiler_proto::v1::profile_response::Content;
use prost::Message;

use crate::api::backend::Rendered;
use crate::api::diff::Compared;
use crate::api::encode;
use crate::api::error::ApiError;
use crate::api::lists::Answer;
use crate::api::params::Params;
use crate::api::rows::label_texts;
use crate::budget::Budget;
use crate::formats::{describe_empty, stack_names};
use crate::model::{
    Completeness, Empty, Gap, HistoryStatus, Lived, Missing, ProcessSummary, RangeReading, Series,
    ThreadState, ThreadSummary, TimeRange, printable,
};

/// Passes on each field of a request as the parameter of its name, and `pids` as a list in `pid`. A field that is
/// not listed here is a compile error.
macro_rules! pass_on {
    ($request:ident: $($own:ident),*) => {
        pass_on!(
            @all $request: pid, tree, tid, comm, thread, role, container, pod, namespace, service, version, unit, node, label,
            since, from, until, seconds $(, $own)*
        );
    };
    (@all $request:ident: $($field:ident),*) => {
        impl From<pb::$request> for Params {
            fn from(pb::$request { pids, $($field),* }: pb::$request) -> Self {
                let list = Vec::from_iter(pids.iter().map(u32::to_string)).join(",");
                Self::default().with("pid", (!list.is_empty()).then_some(list))$(.with(stringify!($field).trim_start_matches("r#"), $field))*
            }
        }
    };
}

pass_on!(
    ProfileRequest: frequency, r#type, format, alive, group, state, range, id, focus, ignore, hide, frames, invert, view,
    rows, own
);
pass_on!(ListProcessesRequest: format, rows);
pass_on!(ListThreadsRequest: format, rows);
pass_on!(ListSeriesRequest: step, by, format, rows);

impl From<pb::DiffRequest> for Params {
    fn from(pb::DiffRequest { profile, base, by, per, base_per, fail_above }: pb::DiffRequest) -> Self {
        let sides =
            Self::from(profile.unwrap_or_default()).with_all("base.", base.unwrap_or_default().into());
        sides.with("by", by).with("per", per).with("base.per", base_per).with("fail_above", fail_above)
    }
}

pub(super) fn diff(compared: Compared) -> Result<pb::DiffResponse, ApiError> {
    let Compared { format, rendered, sides: [(base_range, base), (range, new)], .. } = compared;
    let content = if format.is_text() {
        pb::diff_response::Content::Text(String::from_utf8(rendered.bytes).map_err(ApiError::internal)?)
    } else {
        pb::diff_response::Content::Data(rendered.bytes)
    };
    Ok(pb::DiffResponse {
        content: Some(content),
        content_type: format.content_type().to_owned(),
        verdict: rendered.verdict.map(|(word, why)| format!("{word}: {why}")).unwrap_or_default(),
        range: time_range(range),
        completeness: Some(completeness(&new)),
        base_range: time_range(base_range),
        base_completeness: Some(completeness(&base)),
    })
}

pub(super) fn profile(rendered: Rendered) -> Result<pb::ProfileResponse, ApiError> {
    let Rendered { format, bytes, range, period, completeness: counts, id, .. } = rendered;
    let content = if format.is_text() {
        Content::Text(String::from_utf8(bytes).map_err(ApiError::internal)?)
    } else {
        Content::Data(bytes)
    };
    Ok(pb::ProfileResponse {
        content: Some(content),
        id: id.map(|id| id.to_string()).unwrap_or_default(),
        content_type: format.content_type().to_owned(),
        range: time_range(range),
        period: duration(Duration::from_nanos(period)),
        completeness: Some(completeness(&counts)),
    })
}

pub(super) fn processes(
    budget: &Budget,
    Answer { listing, text }: Answer<ProcessSummary>,
) -> Result<pb::ListProcessesResponse, ApiError> {
    Ok(pb::ListProcessesResponse {
        text: text.unwrap_or_default(),
        unlisted: listing.unlisted.and_then(duration),
        processes: encode::rows(budget, listing.rows, process, Message::encoded_len)?,
        range: time_range(listing.range),
        missing: missing(&listing.missing),
        empty: empty(listing.empty.as_ref()),
        cpus_left_out: listing.cpus_left_out.to_vec(),
    })
}

pub(super) fn threads(
    budget: &Budget,
    Answer { listing, text }: Answer<ThreadSummary>,
) -> Result<pb::ListThreadsResponse, ApiError> {
    Ok(pb::ListThreadsResponse {
        text: text.unwrap_or_default(),
        threads: encode::rows(budget, listing.rows, thread, Message::encoded_len)?,
        range: time_range(listing.range),
        missing: missing(&listing.missing),
        empty: empty(listing.empty.as_ref()),
        cpus_left_out: listing.cpus_left_out.to_vec(),
    })
}

pub(super) fn series(
    budget: &Budget,
    Answer { listing, text }: Answer<Series>,
) -> Result<pb::ListSeriesResponse, ApiError> {
    Ok(pb::ListSeriesResponse {
        text: text.unwrap_or_default(),
        series: encode::rows(budget, listing.rows, one_series, Message::encoded_len)?,
        range: time_range(listing.range),
        missing: missing(&listing.missing),
        empty: empty(listing.empty.as_ref()),
        cpus_left_out: listing.cpus_left_out.to_vec(),
    })
}

fn one_series(series: &Series) -> pb::Series {
    let points = series.points.iter();
    pb::Series {
        labels: label_texts(&series.labels),
        points: points
            .map(|it| pb::Point { range: time_range(it.range), cpu_seconds: it.cpu.as_secs_f64() })
            .collect(),
    }
}

fn thread(thread: &ThreadSummary) -> pb::Thread {
    pb::Thread {
        pid: thread.pid.0,
        tid: thread.tid.0,
        name: printable(&thread.name).into_owned(),
        name_cut: thread.name_is_cut,
        role: thread.role.name().to_owned(),
        cpu_seconds: thread.cpu.as_secs_f64(),
        sampled_seconds: thread.sampled.as_secs_f64(),
        alive: thread.ended_at.is_none(),
        started_at: Some(thread.started_at.into()),
        ended_at: thread.ended_at.map(Into::into),
        creator_tid: thread.creator.as_ref().map(|creator| creator.tid.0),
        creation_stack: thread.creator.as_ref().map(|it| stack_names(&it.stack)).unwrap_or_default(),
        vm_thread: thread.vm_thread.map(|address| format!("{address:#x}")),
    }
}

fn process(process: &ProcessSummary) -> pb::Process {
    let earlier = process.earlier.iter().map(|it| pb::EarlierCpu {
        comm: printable(&it.comm).into_owned(),
        labels: label_texts(&it.labels),
        cpu_seconds: it.cpu.as_secs_f64(),
    });
    pb::Process {
        ppid: process.ppid.map(|ppid| ppid.0),
        program: process.program.as_deref().map(|program| printable(program).into_owned()),
        earlier: earlier.collect(),
        pid: process.pid.0,
        comm: printable(&process.comm).into_owned(),
        runtime: process.runtime.to_owned(),
        cpu_seconds: process.cpu.as_secs_f64(),
        alive: process.ended_at.is_none(),
        started_at: Some(process.started_at.into()),
        ended_at: process.ended_at.map(Into::into),
        hooks: printable(&process.hooks).into_owned(),
        labels: label_texts(&process.labels),
    }
}

fn completeness(counts: &Completeness) -> pb::Completeness {
    let cut = counts.stacks_cut.iter();
    pb::Completeness {
        samples: counts.samples,
        samples_lost: counts.samples_lost,
        samples_thinned: counts.samples_thinned,
        stacks_cut: cut
            .map(|(stop, &samples)| pb::StacksCut { reason: stop.reason().to_owned(), samples })
            .collect(),
        frames: counts.frames,
        frames_unnamed: counts.frames_unnamed,
        sampled_cpu: duration(counts.sampled_cpu),
        kernel_cpu: duration(counts.kernel_cpu),
        running: duration(counts.states[ThreadState::Running as usize]),
        runnable: duration(counts.states[ThreadState::Runnable as usize]),
        blocked: duration(counts.states[ThreadState::Blocked as usize]),
        throttled: duration(counts.throttled.time),
        throttled_periods: counts.throttled.periods,
        code_ranges: counts.ranges.iter().map(code_range).collect(),
        samples_outside: counts.samples_outside,
        missing: missing(&counts.missing),
        empty: empty(counts.empty.as_ref()),
        samples_thinned_for_memory: counts.samples_thinned_for_memory,
        samples_merged: counts.samples_merged,
        samples_inlining_unknown: counts.samples_inlining_unknown,
        samples_in_descendants: counts.samples_in_descendants,
        untimed: duration(counts.untimed),
        samples_filtered: counts.samples_filtered,
        lived: if let Lived::For(time) = counts.lived { duration(time) } else { None },
        cpus_left_out: counts.cpus_left_out.to_vec(),
    }
}

pub(super) fn history(status: &HistoryStatus) -> pb::GetHistoryResponse {
    pb::GetHistoryResponse {
        range: time_range(status.range),
        lines_from: Some(status.lines_from.into()),
        bytes: status.bytes,
        on_disk: status.is_on_disk,
        read_only: status.is_read_only,
        limited_by: status.limit.map_or("", |limit| limit.flag()).to_owned(),
        trouble: printable(status.trouble.as_deref().unwrap_or_default()).into_owned(),
        gaps: status.gaps.iter().map(gap).collect(),
    }
}

fn missing(missing: &Missing) -> Option<pb::Missing> {
    Some(pb::Missing { total: duration(missing.total()), gaps: missing.0.iter().map(gap).collect() })
}

fn gap(gap: &Gap) -> pb::Gap {
    pb::Gap {
        range: time_range(gap.range),
        reason: gap.cause.reason().to_owned(),
        missing: duration(gap.missing),
    }
}

fn empty(empty: Option<&Empty>) -> String {
    empty.map(describe_empty).unwrap_or_default()
}

fn code_range(reading: &RangeReading) -> pb::CodeRange {
    let parts = reading.offsets.iter();
    pb::CodeRange {
        path: printable(&reading.path).into_owned(),
        build_id: reading.binary.build_id.to_string(),
        parts: parts.map(|it| pb::code_range::Part { start: it.start, size: it.end - it.start }).collect(),
        functions: reading.functions.iter().map(|name| printable(name).into_owned()).collect(),
        function_count: reading.function_count,
        from_samples: reading.is_from_samples,
    }
}

fn time_range(range: TimeRange) -> Option<pb::TimeRange> {
    Some(pb::TimeRange { from: Some(range.from.into()), until: Some(range.until.into()) })
}

fn duration(duration: Duration) -> Option<prost_types::Duration> {
    duration.try_into().ok()
}
