//! The lists of processes and threads as JSON.

use std::collections::BTreeMap;

use axum::http::header;
use axum::response::{AppendHeaders, IntoResponse, Response};
use serde::Serialize;

use super::encode;
use super::error::ApiError;
use super::lists::Answer;
use crate::budget::Budget;
use crate::formats::{cpu_list, describe_empty, describe_missing, stack_names};
use crate::model::{Empty, Labels, Listing, Missing, ProcessSummary, ThreadSummary, TimeRange, printable};
use crate::units::format_instant;

/// Proxies allow all of a reply's headers 4 KiB.
const MAX_HEADER_BYTES: usize = 600;
pub(super) const MISSING_HEADER: &str = "x-profile-missing-ns";

/// The headers in which a reply states the time that it covers, what is missing of it, and why it is empty.
pub(super) fn coverage_headers(
    range: TimeRange,
    missing: &Missing,
    empty: Option<&Empty>,
    cpus_left_out: &[u32],
) -> AppendHeaders<Vec<(&'static str, String)>> {
    let mut headers = vec![
        ("x-profile-from", format_instant(range.from)),
        ("x-profile-until", format_instant(range.until)),
        (MISSING_HEADER, missing.total().as_nanos().to_string()),
    ];
    headers.extend(describe_missing(missing).map(|causes| ("x-profile-missing", causes)));
    headers.extend(empty.map(|empty| ("x-profile-empty", header_text(&describe_empty(empty)))));
    headers.extend(cpus_header(cpus_left_out));
    AppendHeaders(headers)
}

/// The header that names the CPUs which are not sampled, if there are any.
pub(super) fn cpus_header(left_out: &[u32]) -> Option<(&'static str, String)> {
    (!left_out.is_empty()).then(|| ("x-profile-cpus-left-out", header_text(&cpu_list(left_out))))
}

/// `words`, which may quote a target, as the printable ASCII that a header takes.
pub(super) fn header_text(words: &str) -> String {
    let escaped =
        words.chars().map(|c| if matches!(c, ' '..='~') { c.into() } else { c.escape_default().to_string() });
    let mut text: String = escaped.collect();
    text.truncate(MAX_HEADER_BYTES);
    text
}

/// The text of `answer`, or else its listing as an array of `Row`s. A long one takes long enough to count as blocking.
pub(super) fn reply<T, Row: Serialize + for<'a> From<&'a T>>(
    budget: &Budget,
    Answer { listing, text }: Answer<T>,
) -> Result<Response, ApiError> {
    match text {
        Some(text) => Ok((list_headers(&listing), text).into_response()),
        None => reply_with(budget, listing, |rows| encode::rows(budget, rows, |row| Row::from(row), |_| 0)),
    }
}

/// The JSON of what `body` makes of the rows, under the headers that say what they cover.
pub(super) fn reply_with<T, Body: Serialize>(
    budget: &Budget,
    listing: Listing<T>,
    body: impl FnOnce(Vec<T>) -> Result<Body, ApiError>,
) -> Result<Response, ApiError> {
    let headers = list_headers(&listing);
    let json = encode::json(budget, &body(listing.rows)?)?;
    Ok(([(header::CONTENT_TYPE, "application/json")], headers, json).into_response())
}

fn list_headers<T>(listing: &Listing<T>) -> AppendHeaders<Vec<(&'static str, String)>> {
    let mut headers =
        coverage_headers(listing.range, &listing.missing, listing.empty.as_ref(), &listing.cpus_left_out);
    headers.0.extend(listing.unlisted.map(|time| ("x-profile-unlisted-ns", time.as_nanos().to_string())));
    headers
}

/// `labels` as a map that is safe to print.
pub(super) fn label_texts<Map: FromIterator<(String, String)>>(labels: &Labels) -> Map {
    labels.iter().map(|(name, value)| (name.to_owned(), printable(value).into_owned())).collect()
}

/// One element of `/processes`.
#[derive(Serialize)]
pub(super) struct Process {
    pid: u32,
    ppid: Option<u32>,
    comm: String,
    program: Option<String>,
    runtime: &'static str,
    cpu_seconds: f64,
    alive: bool,
    started_at: String,
    ended_at: Option<String>,
    hooks: String,
    labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    earlier: Vec<Earlier>,
}

#[derive(Serialize)]
struct Earlier {
    comm: String,
    labels: BTreeMap<String, String>,
    cpu_seconds: f64,
}

impl From<&ProcessSummary> for Process {
    fn from(process: &ProcessSummary) -> Self {
        let earlier = process.earlier.iter().map(|it| Earlier {
            comm: printable(&it.comm).into_owned(),
            labels: label_texts(&it.labels),
            cpu_seconds: it.cpu.as_secs_f64(),
        });
        Self {
            pid: process.pid.0,
            ppid: process.ppid.map(|ppid| ppid.0),
            comm: printable(&process.comm).into_owned(),
            program: process.program.as_deref().map(|program| printable(program).into_owned()),
            runtime: process.runtime,
            cpu_seconds: process.cpu.as_secs_f64(),
            alive: process.ended_at.is_none(),
            started_at: format_instant(process.started_at),
            ended_at: process.ended_at.map(format_instant),
            hooks: printable(&process.hooks).into_owned(),
            labels: label_texts(&process.labels),
            earlier: earlier.collect(),
        }
    }
}

/// One element of `/threads`.
#[derive(Serialize)]
pub(super) struct Thread {
    pid: u32,
    tid: u32,
    name: String,
    name_cut: bool,
    role: &'static str,
    cpu_seconds: f64,
    sampled_seconds: f64,
    alive: bool,
    started_at: String,
    ended_at: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    creator_tid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    creation_stack: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    vm_thread: Option<String>,
}

impl From<&ThreadSummary> for Thread {
    fn from(thread: &ThreadSummary) -> Self {
        Self {
            pid: thread.pid.0,
            tid: thread.tid.0,
            name: printable(&thread.name).into_owned(),
            name_cut: thread.name_is_cut,
            role: thread.role.name(),
            cpu_seconds: thread.cpu.as_secs_f64(),
            sampled_seconds: thread.sampled.as_secs_f64(),
            alive: thread.ended_at.is_none(),
            started_at: format_instant(thread.started_at),
            ended_at: thread.ended_at.map(format_instant),
            creator_tid: thread.creator.as_ref().map(|creator| creator.tid.0),
            creation_stack: thread.creator.as_ref().map(|creator| stack_names(&creator.stack)),
            vm_thread: thread.vm_thread.map(|address| format!("{address:#x}")),
        }
    }
}
