//! What the parameters of a comparison mean.

use std::time::SystemTime;

use super::error::ApiError;
use super::params::Params;
use super::request::{ProfileRequest, Samples};
use crate::analysis::{By, Tabulation, Terms};
use crate::formats::{Format, Presentation, View};

/// What errors call the sides.
pub(super) const SIDES: [&str; 2] = ["the baseline", "the new side"];
/// These are about the reply as a whole.
const OF_BOTH: [&str; 7] = ["format", "view", "rows", "invert", "own", "by", "fail_above"];
/// The ways to give a time. A baseline that uses one inherits nothing of the others.
const TIMES: [&[&str]; 4] = [&["since"], &["from", "until"], &["seconds", "frequency"], &["id"]];

/// A request for a comparison.
#[derive(Debug, PartialEq)]
pub(super) struct DiffRequest {
    /// The baseline, and the new side, whose presentation is that of the reply.
    pub sides: [ProfileRequest; 2],
    pub terms: Terms,
}

impl DiffRequest {
    pub fn parse(params: Params, now: SystemTime) -> Result<Self, ApiError> {
        let has_baseline = params.iter().any(|(name, _)| name.starts_with("base."));
        let ([base, new], terms) = split(params, By::Cores)?;
        if terms.fail_above.is_some() && !has_baseline {
            return Err(ApiError::invalid(
                "`fail_above` would judge a profile against itself: choose a baseline, such as with `base.version`",
            ));
        }
        // A mistake in what the baseline inherits is not reported as its own.
        let new = ProfileRequest::parse_with(new, now, Format::Text)?;
        let base =
            ProfileRequest::parse_with(base, now, Format::Text).map_err(|error| error.about(SIDES[0]))?;
        check(&new.presentation, &terms)?;
        let mut sides = [base, new];
        for side in &mut sides {
            if let Samples::Live(live) = &mut side.samples {
                live.is_kept = false;
            }
        }
        Ok(Self { sides, terms })
    }
}

/// The parameters of the baseline and of the new side, and how to compare them. `by` is the default without `per`.
pub(super) fn split(mut params: Params, by: By) -> Result<([Params; 2], Terms), ApiError> {
    let per = match (params.take("base.per", parse_count)?, params.take("per", parse_count)?) {
        (Some(_), None) => {
            return Err(ApiError::invalid("`base.per` needs `per`: give the requests of both sides"));
        }
        (base, new) => new.map(|new| [base.unwrap_or(new), new]),
    };
    let by = params.take("by", str::parse)?.unwrap_or(if per.is_some() { By::Seconds } else { by });
    let terms = Terms { by, per, fail_above: params.take("fail_above", parse_percent)? };

    let base = params.split_off("base.");
    if let Some(name) = OF_BOTH.into_iter().find(|name| base.get(name).is_some()) {
        return Err(ApiError::invalid(format!("`base.{name}` cannot differ from `{name}`: leave it out")));
    }
    let label_key = |pair: &str| pair.split('=').next().unwrap_or_default().trim().to_owned();
    let is_set = |name: &str| base.get(name).is_some_and(|value| !value.trim().is_empty());
    let is_replaced = |name: &str, value: &str| match name {
        "label" => base
            .iter()
            .any(|(other, its)| other == name && (its.is_empty() || label_key(its) == label_key(value))),
        "tree" if base.get("pid").is_some() && !is_set("pid") => true,
        _ => {
            let is_other_way = |way: &&[&str]| !way.contains(&name) && way.iter().any(|it| is_set(it));
            base.get(name).is_some()
                || (TIMES.iter().any(|way| way.contains(&name)) && TIMES.iter().any(is_other_way))
        }
    };
    let inherited = params.clone().retaining(|name, value| !is_replaced(name, value));
    let base = inherited.with_all("", base.retaining(|_, value| !value.trim().is_empty()));
    Ok(([base, params], terms))
}

/// Refuses what a comparison cannot be shown as.
pub(super) fn check(presentation: &Presentation, terms: &Terms) -> Result<(), ApiError> {
    let sentence = match presentation.view {
        _ if matches!(presentation.format, Format::Folded | Format::Speedscope) => {
            "that `format` cannot hold a comparison: expected text, json, svg or pprof"
        }
        Some(View::Tree | View::Stacks) => {
            "that `view` cannot hold a comparison: for the stacks, give `format=svg`"
        }
        Some(View::Table(tabulation))
            if tabulation != Tabulation::Functions && terms.fail_above.is_some() =>
        {
            "`fail_above` judges functions: leave `view` out"
        }
        _ => return Ok(()),
    };
    Err(ApiError::invalid(sentence))
}

fn parse_count(text: &str) -> Result<f64, String> {
    let count = text.parse().ok().filter(|count| (1e-9..=1e18).contains(count));
    count.ok_or_else(|| "expected a number of requests above 0, such as 25000".to_owned())
}

fn parse_percent(text: &str) -> Result<f64, String> {
    let percent =
        text.trim_end_matches('%').trim_end().parse().ok().filter(|percent| (0.0..=1e9).contains(percent));
    percent.ok_or_else(|| "expected a percentage from 0, such as 10".to_owned())
}
