//! The methods that fill Grafana's panels: flame graphs, and CPU time over time.

use std::time::Duration;

use profiler_proto::{pprof, pyroscope as pb};

use super::flame_graph::Tree;
use super::scope::{self, our_name, type_labels, unless_missing};
use crate::api::error::ApiError;
use crate::budget::Budget;
use crate::formats::{Product, bare_pprof};
use crate::model::{Grouping, Labels, Listing, Profile, Query, QueryError, Series, Source};

/// Labels to group by. Each is looked up for every process of every bucket.
const MOST_GROUPS: usize = 32;
/// A point that has lost more than this share of its time would read as a lull, so it is left out.
const MOST_LOST: f64 = 0.1;

pub(super) fn stack_traces(
    budget: &Budget,
    source: &dyn Source,
    ask: pb::SelectMergeStacktracesRequest,
) -> Result<pb::SelectMergeStacktracesResponse, ApiError> {
    let mut reply = pb::SelectMergeStacktracesResponse::default();
    match pb::ProfileFormat::try_from(ask.format) {
        Ok(pb::ProfileFormat::Unspecified | pb::ProfileFormat::Flamegraph) => {
            let tree = Tree::new([profile(budget, source, &ask, Product::Tree)?]);
            let ([total], (names, levels, max_self)) = (tree.totals(), tree.levels(ask.max_nodes));
            // Grafana takes an absent graph for "no data", and fails on an empty one.
            reply.flamegraph = (total > 0).then_some(pb::FlameGraph { names, levels, total, max_self });
        }
        Ok(pb::ProfileFormat::Pprof) => {
            reply.pprof = Some(pb::PprofProfile {
                profile: profile(budget, source, &ask, Product::PprofMessage)?.as_ref().map(bare_pprof),
            });
        }
        _ => {
            return Err(ApiError::unimplemented(
                "the daemon has no such `format`: ask for a flame graph or pprof",
            ));
        }
    }
    Ok(reply)
}

pub(super) fn pprof(
    budget: &Budget,
    source: &dyn Source,
    ask: pb::SelectMergeProfileRequest,
) -> Result<pprof::Profile, ApiError> {
    let ask = pb::SelectMergeStacktracesRequest {
        profile_type_id: ask.profile_type_id,
        label_selector: ask.label_selector,
        start: ask.start,
        end: ask.end,
        stack_trace_selector: ask.stack_trace_selector,
        profile_id_selector: ask.profile_id_selector,
        trace_id_selector: ask.trace_id_selector,
        ..Default::default()
    };
    // Even an empty profile has the empty string.
    let empty = || pprof::Profile { string_table: vec![String::new()], ..Default::default() };
    Ok(profile(budget, source, &ask, Product::PprofMessage)?.as_ref().map_or_else(empty, bare_pprof))
}

pub(super) fn difference(
    budget: &Budget,
    source: &dyn Source,
    ask: pb::DiffRequest,
) -> Result<pb::DiffResponse, ApiError> {
    let (Some(left), Some(right)) = (ask.left, ask.right) else {
        return Err(ApiError::invalid("a difference needs two profiles: give `left` and `right`"));
    };
    // Beside a side whose time is all missing, everything would look new.
    let side = |ask| Ok::<_, ApiError>(whole_profile(source, ask)?.transpose()?);
    let mut sides = [side(&left)?, side(&right)?];
    Product::Tree.make_room_for_all(budget, &mut sides.iter_mut().flatten().collect::<Vec<_>>())?;
    let tree = Tree::new(sides);
    let (names, levels, max_self) = tree.levels(left.max_nodes.max(right.max_nodes));
    let [left_ticks, right_ticks] = tree.totals();
    let total = left_ticks + right_ticks;
    Ok(pb::DiffResponse {
        flamegraph: Some(pb::FlameGraphDiff { names, levels, total, max_self, left_ticks, right_ticks }),
    })
}

pub(super) fn series(
    _: &Budget,
    source: &dyn Source,
    ask: pb::SelectSeriesRequest,
) -> Result<pb::SelectSeriesResponse, ApiError> {
    scope::check_type(&ask.profile_type_id)?;
    check_whole_stacks(ask.stack_trace_selector.as_ref())?;
    if ask.aggregation != 0 {
        return Err(ApiError::unimplemented(
            "history holds no separate profiles to average: ask for the sum",
        ));
    }
    let step = Duration::try_from_secs_f64(ask.step).ok().filter(|step| step.as_millis() > 0);
    let step = step.ok_or_else(|| ApiError::invalid("`step` is missing or too short: give it in seconds"))?;
    if ask.group_by.len() > MOST_GROUPS {
        return Err(ApiError::invalid(format!("`group_by` has over {MOST_GROUPS} names: send fewer")));
    }
    let when = scope::when(ask.start, ask.end)?;
    let Some(filter) = scope::filter(&ask.label_selector)? else { return Ok(Default::default()) };
    let by = ask.group_by.iter().map(|name| our_name(name).to_owned()).collect();
    let Some(Listing { mut rows, missing, .. }) =
        unless_missing(source.series(&filter, when, &Grouping { step, by }))?
    else {
        return Ok(Default::default());
    };
    rows.iter_mut().for_each(|row| row.points.retain(|point| missing.lost_share(point.range) <= MOST_LOST));
    let limit = usize::try_from(ask.limit).ok().filter(|&limit| limit > 0).unwrap_or(usize::MAX);
    Ok(pb::SelectSeriesResponse {
        series: rows.iter().take(limit).map(|row| one_series(row, &ask)).collect(),
    })
}

fn one_series(series: &Series, ask: &pb::SelectSeriesRequest) -> pb::Series {
    let asked = ask.group_by.iter().filter_map(|name| Some((&**name, series.labels.get(our_name(name))?)));
    let of_type = type_labels().into_iter().filter(|(name, _)| ask.group_by.iter().any(|it| it == name));
    let points = series.points.iter().map(|point| {
        // As in Pyroscope, a point stands at the end of its step. The last step is not over yet.
        let (from, until) = (scope::millis(point.range.from), scope::millis(point.range.until));
        let timestamp = if from < ask.end { until.min(ask.end) } else { until };
        pb::Point { value: point.cpu.as_nanos() as f64, timestamp }
    });
    pb::Series { labels: scope::pairs(&asked.chain(of_type).collect::<Labels>()), points: points.collect() }
}

/// A profile of which there is room to make `product`. There is none if all of the time is missing.
fn profile(
    budget: &Budget,
    source: &dyn Source,
    ask: &pb::SelectMergeStacktracesRequest,
    product: Product,
) -> Result<Option<Profile>, ApiError> {
    let mut profile = whole_profile(source, ask)?.map(unless_missing).transpose()?.flatten();
    profile.iter_mut().try_for_each(|profile| product.make_room(budget, profile))?;
    Ok(profile)
}

/// The source's answer. It is not asked if the selector rules out the one type of profile.
fn whole_profile(
    source: &dyn Source,
    ask: &pb::SelectMergeStacktracesRequest,
) -> Result<Option<Result<Profile, QueryError>>, ApiError> {
    scope::check_type(&ask.profile_type_id)?;
    check_whole_stacks(ask.stack_trace_selector.as_ref())?;
    if [&ask.profile_id_selector, &ask.trace_id_selector, &ask.span_selector]
        .iter()
        .any(|ids| !ids.is_empty())
    {
        return Err(ApiError::unimplemented("samples have no profile, trace or span ids: select by labels"));
    }
    let when = scope::when(ask.start, ask.end)?;
    let query = scope::filter(&ask.label_selector)?.map(|filter| Query { filter, ..Query::default() });
    Ok(query.map(|query| source.profile(&query, when)))
}

/// To ignore the selector would pass off all samples as those of one call site.
fn check_whole_stacks(selector: Option<&pb::StackTraceSelector>) -> Result<(), ApiError> {
    if selector.is_some_and(|selector| !selector.call_site.is_empty()) {
        return Err(ApiError::unimplemented("the daemon cannot select by call site: select by labels"));
    }
    Ok(())
}
