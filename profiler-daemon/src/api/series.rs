//! CPU time over time: the request that both protocols take, and the reply in JSON.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::backend::Backend;
use super::error::ApiError;
use super::params::Params;
use super::request::ListRequest;
use super::rows::label_texts;
use crate::budget::Budget;
use crate::model::{Grouping, Listing, Series, label};
use crate::units::{self, format_instant};

const DEFAULT_STEP: Duration = Duration::from_secs(10);
/// History knows nothing finer.
const SHORTEST_STEP: Duration = Duration::from_secs(1);
const LONGEST_STEP: Duration = Duration::from_hours(7 * 24);
/// Each name is looked up for every thread of every bucket.
const MOST_NAMES: usize = 16;

/// Gets the series that `params` ask for, and makes them a reply with `write`.
pub(super) async fn answer<Reply: Send + 'static>(
    backend: &Backend,
    mut params: Params,
    write: fn(&Budget, Listing<Series>) -> Result<Reply, ApiError>,
) -> Result<Reply, ApiError> {
    let grouping = take_grouping(&mut params)?;
    let request = ListRequest::parse(params, SystemTime::now())?;
    backend.list(request, move |source, filter, when| source.series(filter, when, &grouping), write).await
}

pub(super) fn take_grouping(params: &mut Params) -> Result<Grouping, ApiError> {
    Ok(Grouping {
        step: params.take("step", parse_step)?.unwrap_or(DEFAULT_STEP),
        by: params.take("by", parse_names)?.unwrap_or_default(),
    })
}

fn parse_step(text: &str) -> Result<Duration, String> {
    let step = units::parse_duration(text).ok().filter(|step| (SHORTEST_STEP..=LONGEST_STEP).contains(step));
    step.ok_or_else(|| "expected a duration from 1s to 1w, such as 10s".to_owned())
}

/// Operators add labels of their own, so any name may be one.
fn parse_names(text: &str) -> Result<Vec<String>, String> {
    let spell = |name: &str| {
        let mut known = label::ALL.into_iter().chain(["pid", "comm"]);
        known.find(|known| known.eq_ignore_ascii_case(name)).unwrap_or(name).to_owned()
    };
    let names: Vec<String> = text.split(',').map(str::trim).map(spell).collect();
    if names.len() > MOST_NAMES || names.iter().any(String::is_empty) {
        return Err(format!(
            "expected pid, comm or a label's name, or up to {MOST_NAMES} with commas between"
        ));
    }
    Ok(names)
}

/// One element of `/series`.
#[derive(Serialize)]
pub(super) struct Row {
    labels: BTreeMap<String, String>,
    points: Vec<Point>,
}

#[derive(Serialize)]
struct Point {
    from: String,
    until: String,
    cpu_seconds: f64,
}

impl From<&Series> for Row {
    fn from(series: &Series) -> Self {
        let points = series.points.iter().map(|point| Point {
            from: format_instant(point.range.from),
            until: format_instant(point.range.until),
            cpu_seconds: point.cpu.as_secs_f64(),
        });
        Self { labels: label_texts(&series.labels), points: points.collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grouping(query: &str) -> Result<Grouping, ApiError> {
        take_grouping(&mut Params::from_query(query))
    }

    #[test]
    fn step_and_names_are_read_as_people_write_them() {
        let by = ["service", "pid", "Zone"].map(str::to_owned).to_vec();
        assert_eq!(
            grouping("step=1MIN&by=Service, pid,Zone"),
            Ok(Grouping { step: Duration::from_mins(1), by })
        );
        assert_eq!(grouping(""), Ok(Grouping { step: DEFAULT_STEP, by: Vec::new() }));
    }

    #[test]
    fn bad_step_or_names_are_refused_by_name() {
        for query in ["step=0", "step=500ms", "step=2w", "step=x", "by=", "by=a,,b"] {
            let sentence = grouping(query).unwrap_err().sentence;
            assert!(sentence.starts_with(&format!("`{}`", query.split('=').next().unwrap())), "{sentence}");
        }
    }
}
