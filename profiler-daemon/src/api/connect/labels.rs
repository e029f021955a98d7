//! The methods that fill Grafana's menus: what can be asked for.

use std::collections::BTreeSet;
use std::time::Duration;

use profiler_proto::pyroscope as pb;

use super::scope::{self, TYPE, TYPE_ID, our_name, their_name, type_labels, unless_missing};
use crate::api::error::ApiError;
use crate::budget::Budget;
use crate::model::{Filter, Grouping, Labels, Source, When, label};

/// Each is a query of history.
const MOST_SELECTORS: usize = 8;
/// What a label takes beside its text: four allocations, and their pointers.
const LABEL_BYTES: usize = 180;

/// It ignores the times, since Grafana's health check asks about 1970.
pub(super) fn profile_types(
    _: &Budget,
    _: &dyn Source,
    _: pb::Nothing,
) -> Result<pb::ProfileTypesResponse, ApiError> {
    let served = pb::ProfileType {
        id: TYPE_ID.clone(),
        name: TYPE.pyroscope_name.into(),
        sample_type: TYPE.sample_type.into(),
        sample_unit: TYPE.unit.name().into(),
        period_type: TYPE.sample_type.into(),
        period_unit: TYPE.unit.name().into(),
    };
    Ok(pb::ProfileTypesResponse { profile_types: vec![served] })
}

pub(super) fn names(
    budget: &Budget,
    source: &dyn Source,
    ask: pb::LabelNamesRequest,
) -> Result<pb::NamesResponse, ApiError> {
    let when = scope::when(ask.start, ask.end)?;
    let wanted: Vec<_> =
        all_names(source, when)?.into_iter().chain(type_labels().map(|(name, _)| name.into())).collect();
    let sets = label_sets(budget, source, &ask.matchers, when, &wanted)?;
    let names = sets.iter().flat_map(Labels::iter).map(|(name, _)| name);
    Ok(distinct(names.chain((!sets.is_empty()).then_some("pid"))))
}

pub(super) fn values(
    budget: &Budget,
    source: &dyn Source,
    ask: pb::LabelValuesRequest,
) -> Result<pb::NamesResponse, ApiError> {
    let sets = label_sets(budget, source, &ask.matchers, scope::when(ask.start, ask.end)?, &[ask.name])?;
    Ok(distinct(sets.iter().flat_map(Labels::iter).map(|(_, value)| value)))
}

pub(super) fn sets(
    budget: &Budget,
    source: &dyn Source,
    ask: pb::SeriesRequest,
) -> Result<pb::SeriesResponse, ApiError> {
    let sets = label_sets(budget, source, &ask.matchers, scope::when(ask.start, ask.end)?, &ask.label_names)?;
    let labels_set = sets.iter().map(|labels| pb::Labels { labels: scope::pairs(labels) }).collect();
    Ok(pb::SeriesResponse { labels_set })
}

pub(super) fn stats(
    _: &Budget,
    source: &dyn Source,
    _: pb::Nothing,
) -> Result<pb::GetProfileStatsResponse, ApiError> {
    let (range, all) =
        (source.history()?.range, Grouping { step: Duration::from_nanos(u64::MAX), by: Vec::new() });
    let series = unless_missing(source.series(&Filter::default(), When::ALL, &all))?;
    Ok(pb::GetProfileStatsResponse {
        data_ingested: series.is_some_and(|it| !it.rows.is_empty()),
        oldest_profile_time: scope::millis(range.from),
        newest_profile_time: scope::millis(range.until),
    })
}

/// The names of all labels but `pid`, which would give a set for every process.
fn all_names(source: &dyn Source, when: When) -> Result<Vec<String>, ApiError> {
    // Only the processes tell the names that `--label` has added.
    let processes =
        unless_missing(source.processes(&Filter::default(), when))?.map_or(Vec::new(), |it| it.rows);
    let names = processes.iter().flat_map(|process| process.labels.iter().map(|(name, _)| name));
    Ok(names
        .chain(label::ALL)
        .chain(["comm"])
        .collect::<BTreeSet<_>>()
        .into_iter()
        .map(String::from)
        .collect())
}

/// The labels of the samples that meet any of `selectors`: those `wanted`, or else all.
fn label_sets(
    budget: &Budget,
    source: &dyn Source,
    selectors: &[String],
    when: When,
    wanted: &[String],
) -> Result<BTreeSet<Labels>, ApiError> {
    if selectors.len() > MOST_SELECTORS {
        return Err(ApiError::invalid(format!("`matchers` has over {MOST_SELECTORS} selectors: send fewer")));
    }
    let wanted: BTreeSet<&str> = wanted.iter().map(|name| their_name(our_name(name))).collect();
    let mut by: BTreeSet<String> = wanted.iter().map(|name| our_name(name).to_owned()).collect();
    if by.is_empty() {
        by.extend(all_names(source, when)?.into_iter().chain(["pid".into()]));
    }
    // A sample keeps the labels of its time, which its process may since have changed.
    let grouping = Grouping { step: Duration::from_nanos(u64::MAX), by: by.into_iter().collect() };
    let mut sets = BTreeSet::new();
    for selector in selectors.iter().map(String::as_str).chain(selectors.is_empty().then_some("")) {
        let Some(filter) = scope::filter(selector)? else { continue };
        let rows = unless_missing(source.series(&filter, when, &grouping))?.map_or(Vec::new(), |it| it.rows);
        budget.replies().reserve(sets.iter().chain(rows.iter().map(|it| &it.labels)).map(set_bytes).sum())?;
        sets.extend(rows.iter().map(|it| labels_of(&it.labels, &wanted)));
    }
    Ok(sets)
}

/// The memory of a set with the labels of the type, and of its message.
fn set_bytes(labels: &Labels) -> usize {
    let all = type_labels().into_iter().chain(labels.iter());
    all.map(|(name, value)| LABEL_BYTES + 2 * (name.len() + value.len())).sum()
}

fn labels_of(labels: &Labels, wanted: &BTreeSet<&str>) -> Labels {
    let all = type_labels().into_iter().chain(labels.iter().map(|(name, value)| (their_name(name), value)));
    all.filter(|(name, _)| wanted.is_empty() || wanted.contains(name)).collect()
}

fn distinct<'a>(texts: impl Iterator<Item = &'a str>) -> pb::NamesResponse {
    pb::NamesResponse { names: texts.collect::<BTreeSet<_>>().into_iter().map(String::from).collect() }
}
