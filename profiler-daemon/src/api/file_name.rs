//! Names for downloads, which tell one from the next.

use super::request::{LiveRequest, ProfileRequest, Samples};
use crate::formats::Format;
use crate::model::{Matcher, TimeRange};
use crate::units::format_instant;

const LONGEST_STEM: usize = 120;

/// What `request` asks for in a few words, such as `shop-1.2-cpu`. It has only characters that are safe anywhere.
pub(super) fn stem(request: &ProfileRequest) -> String {
    let (filter, presentation) = (request.filter(), &request.presentation);
    let labels = filter.labels.iter().filter_map(|matcher| match matcher {
        Matcher::Is(_, value) | Matcher::Container(value) => Some(value.clone()),
        _ => None,
    });
    let pids = filter.pid.iter().chain(&filter.among).chain(&filter.trees).map(ToString::to_string);
    let mut words: Vec<String> = labels.chain(filter.comm.clone()).chain(pids).collect();
    words.extend(filter.tid.map(|tid| format!("tid{tid}")));
    words.extend(filter.thread.as_ref().map(|glob| glob.as_str().to_owned()));
    words.extend(filter.role.map(|role| role.name().to_owned()));
    words.push(match &request.samples {
        Samples::Past { query, .. } | Samples::Live(LiveRequest { query, .. }) => query.kind.name.to_owned(),
        Samples::Kept { kind, .. } => kind.map_or("recording", |kind| kind.name).to_owned(),
    });
    words.extend(presentation.group.as_ref().map(|group| format!("by-{group}")));
    words.extend(presentation.frames.focus.as_ref().map(|focus| focus.as_str().to_owned()));
    words.extend(presentation.frames.kinds.iter().map(|kind| kind.name().to_owned()));
    words.extend(presentation.is_inverted.then(|| "inverted".to_owned()));
    let safe = |it: char| if it.is_ascii_alphanumeric() || it == '-' || it == '.' { it } else { '_' };
    words.join("-").trim_start_matches(['.', '-']).chars().map(safe).take(LONGEST_STEM).collect()
}

/// The header that names the file of a reply, unless that is the page's own.
pub(super) fn disposition(stem: &str, range: TimeRange, format: Format) -> Option<(&'static str, String)> {
    let start = format_instant(range.from).replace(['-', ':'], "");
    let (start, seconds) =
        (start.split('.').next().unwrap_or_default(), range.duration().as_secs_f64().round());
    let value = format!("inline; filename=\"{stem}-{start}Z-{seconds}s{}\"", format.extension());
    (format != Format::Tree).then_some(("content-disposition", value))
}
