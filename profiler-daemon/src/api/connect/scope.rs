//! Puts a request's profile type, selector and times into the model's terms.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use profiler_proto::pyroscope::LabelPair;

use super::parse_selector;
use crate::api::error::ApiError;
use crate::model::{Filter, Labels, Matcher, Pid, ProfileType, QueryError, Subject, When, label};

/// The one type of profile that history can divide by time and labels, as Grafana needs it.
pub(super) const TYPE: &ProfileType = ProfileType::CPU;
/// The id that Pyroscope and Grafana know it by.
pub(super) static TYPE_ID: LazyLock<String> =
    LazyLock::new(|| format!("{}:{1}:{2}:{1}:{2}", TYPE.pyroscope_name, TYPE.sample_type, TYPE.unit.name()));
const SERVICE_NAME: &str = "service_name";

/// The labels that Pyroscope derives from that type.
pub(super) fn type_labels<'a>() -> [(&'a str, &'a str); 6] {
    [
        ("__name__", TYPE.pyroscope_name),
        ("__period_type__", TYPE.sample_type),
        ("__period_unit__", TYPE.unit.name()),
        ("__profile_type__", &TYPE_ID),
        ("__type__", TYPE.sample_type),
        ("__unit__", TYPE.unit.name()),
    ]
}

pub(super) fn check_type(id: &str) -> Result<(), ApiError> {
    if id.trim().trim_end_matches(":delta") == *TYPE_ID {
        return Ok(());
    }
    Err(ApiError::invalid(format!("unknown `profile_typeID`: expected {}", *TYPE_ID)))
}

/// The filter for a selector. There is none if it rules out the one type of profile.
pub(super) fn filter(selector: &str) -> Result<Option<Filter>, ApiError> {
    let matchers = parse_selector(selector).map_err(|fault| {
        ApiError::invalid(format!(
            "cannot read the selector ({fault}): write it as {{service_name=\"shop\"}}"
        ))
    })?;
    let of_type = Subject { pid: Pid(0), comm: "", labels: &Labels::from_iter(type_labels()) };
    let mut labels = Vec::new();
    // Older versions of Grafana write the type's id before the braces.
    let whole_type = Matcher::Is("__name__".into(), TYPE_ID.clone());
    for mut matcher in matchers.into_iter().filter(|matcher| *matcher != whole_type) {
        if let Matcher::Is(name, _)
        | Matcher::IsNot(name, _)
        | Matcher::Matches(name, _)
        | Matcher::MatchesNot(name, _) = &mut matcher
        {
            *name = our_name(name).to_owned();
            if of_type.labels.get(name).is_none() {
                labels.push(matcher);
            } else if !matcher.matches(of_type) {
                return Ok(None);
            }
        }
    }
    Ok(Some(Filter { labels, ..Filter::default() }))
}

/// What the model calls a label of Pyroscope's.
pub(super) fn our_name(name: &str) -> &str {
    if [SERVICE_NAME, "__service_name__"].contains(&name) { label::SERVICE } else { name }
}

/// What Pyroscope calls a label of the model's.
pub(super) fn their_name(name: &str) -> &str {
    if name == label::SERVICE { SERVICE_NAME } else { name }
}

pub(super) fn pairs(labels: &Labels) -> Vec<LabelPair> {
    labels.iter().map(|(name, value)| LabelPair { name: name.into(), value: value.into() }).collect()
}

/// The span between two times in milliseconds, of which 0 means no bound.
pub(super) fn when(start: i64, end: i64) -> Result<When, ApiError> {
    if start < 0 || (end != 0 && end < start) {
        return Err(ApiError::invalid("`start` and `end` are out of order: give milliseconds since 1970"));
    }
    let instant =
        |millis: i64| (millis > 0).then(|| UNIX_EPOCH + Duration::from_millis(millis.cast_unsigned()));
    Ok(When::Exactly { from: instant(start), until: instant(end) })
}

/// None if all of the time is missing. Grafana draws that as "no data", where an error would cover the panel.
pub(super) fn unless_missing<T>(answer: Result<T, QueryError>) -> Result<Option<T>, QueryError> {
    match answer {
        Err(QueryError::Missing { .. }) => Ok(None),
        answer => answer.map(Some),
    }
}

pub(super) fn millis(instant: SystemTime) -> i64 {
    instant.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis().try_into().unwrap_or(i64::MAX))
}
