//! Requests for Pyroscope: one series for each container or unit, and one profile in each request.
//!
//! Series of one request succeed or fail apart but share one error, so a retry of several could count twice.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hashbrown::HashMap;
use profiler_proto::pyroscope::{self as pb, LabelPair, RawProfileSeries, RawSample};
use prost::Message;

use super::gzipped;
use super::queue::PushRequest;
use super::split::Splitter;
use crate::formats::bare_pprof;
use crate::model::{Labels, Pid, Profile, ProfileType, Sample, Task, Tid, label, printable};

// Pyroscope's default limits.
const DEEPEST: usize = 1000;
const MOST_LABELS: usize = 30;
const LONGEST_NAME: usize = 1024;
const LONGEST_VALUE: usize = 2048;

/// The count and weight of each stack, by its root frame and the rest.
type Sums<'a> = BTreeMap<(u32, &'a [u32]), (u64, u64)>;

pub(super) fn push_requests(profile: &Profile) -> Result<Vec<PushRequest>> {
    let mut splitter = Splitter::new(profile, DEEPEST);
    let (mut roots, series) = (HashMap::new(), series_by_labels(profile));
    let mut all_series: BTreeMap<Labels, Sums<'_>> = BTreeMap::new();
    for Sample { task, stack, count, weight, .. } in &profile.samples {
        // The name keeps a container's programs apart. A pid would keep a fleet's stacks from merging.
        let root = *roots.entry(&task.comm).or_insert_with(|| splitter.add_marker(&task.comm));
        let labels = &series[&task.labels];
        let sum = all_series.entry(labels.clone()).or_default().entry((root, stack)).or_default();
        *sum = (sum.0 + count, sum.1 + weight);
    }
    let (comm, thread, labels) = Default::default();
    let nobody = Arc::new(Task { pid: Pid(0), tid: Tid(0), comm, thread, labels, program: None });
    let mut push_requests = Vec::new();
    for (labels, sums) in all_series {
        let samples = sums.into_iter().map(|((root, rest), (count, weight))| Sample {
            task: Arc::clone(&nobody),
            stack: [&[root], rest].concat(),
            count,
            weight,
            published: Default::default(),
        });
        for (mut part, index) in splitter.split(samples).zip(0..) {
            // Pyroscope takes the profiles of one series and millisecond for replicas, and reads only one.
            part.range.from += Duration::from_millis(index);
            push_requests
                .push(PushRequest::new(request(&labels, &part)?.encode_to_vec(), part.completeness.samples));
        }
    }
    Ok(push_requests)
}

/// The series for each set of labels. Where a version is a build id, each program that a unit runs has its own,
/// so they all join the series of the busiest.
fn series_by_labels(profile: &Profile) -> HashMap<&Labels, Labels> {
    let mut weight: HashMap<&Labels, u64> = HashMap::new();
    profile
        .samples
        .iter()
        .for_each(|sample| *weight.entry(&sample.task.labels).or_default() += sample.weight);
    let mut busiest_first: Vec<_> = weight.into_iter().collect();
    busiest_first.sort_by_key(|&(labels, weight)| (Reverse(weight), labels));
    let mut series: HashMap<Labels, Labels> = HashMap::new();
    let join = |(labels, _): (&'_ Labels, u64)| {
        let is_shared = labels.get(label::UNIT).or(labels.get(label::CONTAINER_ID)).is_some();
        let is_build = |(name, value): &(&str, &str)| *name == label::VERSION && label::is_digest(value);
        let place = labels.iter().filter(|pair| !(is_shared && is_build(pair))).collect();
        series.entry(place).or_insert_with(|| series_labels(profile.kind, labels)).clone()
    };
    busiest_first.iter().map(|(labels, _)| *labels).zip(busiest_first.iter().copied().map(join)).collect()
}

fn request(labels: &Labels, part: &Profile) -> Result<pb::PushRequest> {
    let labels = labels.iter().map(|(name, value)| LabelPair { name: name.into(), value: value.into() });
    let sample = RawSample { raw_profile: gzipped(&bare_pprof(part))?, id: uuid() };
    Ok(pb::PushRequest { series: vec![RawProfileSeries { labels: labels.collect(), samples: vec![sample] }] })
}

/// If there are too many, those that the daemon found come before those of `--label`.
fn series_labels(kind: &ProfileType, labels: &Labels) -> Labels {
    let service = labels.get(label::SERVICE).unwrap_or("unknown_service");
    // `__delta__` says that the profile is to be stored as it is.
    let fixed = [("__name__", kind.pyroscope_name), ("__delta__", "false"), ("service_name", service)];
    let is_free = |name: &str| !(name.starts_with("__") || [label::SERVICE, "service_name"].contains(&name));
    let mut others: Vec<_> =
        labels.iter().filter(|(name, _)| is_free(name) && name.len() <= LONGEST_NAME).collect();
    others.sort_by_key(|(name, _)| !label::ALL.contains(name));
    let shortened = |(name, value)| {
        let value = printable(value);
        (name, value[..value.floor_char_boundary(LONGEST_VALUE)].to_owned())
    };
    fixed.into_iter().chain(others).take(MOST_LABELS).map(shortened).collect()
}

/// Of version 4.
fn uuid() -> String {
    let hex = format!("{:032x}", fastrand::u128(..));
    format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}
