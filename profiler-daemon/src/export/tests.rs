//! Profiles beyond each of Pyroscope's limits, which real programs would take too long to make.

use std::collections::BTreeSet;
use std::io::Read;
use std::sync::Arc;

use flate2::read::GzDecoder;
use profiler_proto::{otlp as otlp_pb, pprof, pyroscope::PushRequest};
use prost::Message;

use super::split::{GAP, MOST_BYTES, MOST_SAMPLES};
use super::{otlp, pyroscope};
use crate::formats::tests::fixture::{self, PERIOD};
use crate::model::{Labels, Profile, Sample, Task};

fn unpacked(gzipped: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    GzDecoder::new(gzipped).read_to_end(&mut bytes).unwrap();
    assert!(bytes.len() <= MOST_BYTES, "{} bytes", bytes.len());
    bytes
}

fn pushed(profile: &Profile) -> Vec<(Labels, pprof::Profile)> {
    let read = |body: &[u8]| {
        let series = PushRequest::decode(body).unwrap().series.remove(0);
        let labels = series.labels.into_iter().map(|pair| (pair.name, pair.value)).collect();
        (labels, pprof::Profile::decode(&*unpacked(&series.samples[0].raw_profile)).unwrap())
    };
    pyroscope::push_requests(profile).unwrap().iter().map(|push_request| read(&push_request.body)).collect()
}

/// The periods in each OTLP request.
fn exported(profile: &Profile) -> Vec<i64> {
    let periods = |body: &[u8]| {
        let resources = otlp_pb::ExportRequest::decode(&*unpacked(body)).unwrap().resource_profiles;
        resources.iter().flat_map(|it| &it.scope_profiles[0].profiles[0].samples).map(|it| it.values[0]).sum()
    };
    otlp::push_requests(profile).unwrap().iter().map(|push_request| periods(&push_request.body)).collect()
}

fn first_stack(part: &pprof::Profile) -> Vec<&str> {
    let name = |&id: &u64| {
        let function = part.location[id as usize - 1].line[0].function_id;
        &*part.string_table[part.function[function as usize - 1].name as usize]
    };
    part.sample[0].location_id.iter().rev().map(name).collect()
}

fn one_stack(names: impl Iterator<Item = String>) -> Profile {
    let mut profile = fixture::empty();
    fixture::add(&mut profile, &fixture::task(7, "app", "app"), names.map(|it| fixture::native(&it)), PERIOD);
    profile
}

#[test]
fn threads_merge_and_thinned_samples_keep_their_weight() {
    let profile = fixture::seventy_thirty();
    let [(_, part)] = &pushed(&profile)[..] else { panic!("not one part") };
    let sum = |index: usize| part.sample.iter().map(|sample| sample.value[index]).sum::<i64>();
    assert_eq!((sum(0), sum(1), exported(&profile)), (80, 100 * PERIOD as i64, vec![100]));
    assert!(!part.string_table.iter().any(|text| text == "worker"));
}

#[test]
fn programs_of_one_unit_are_one_series_and_named_releases_stay_apart() {
    let mut profile = fixture::empty();
    for (unit, version, periods) in [
        ("a.service", "111111111111", 1),
        ("a.service", "222222222222", 4),
        ("a.service", "", 2),
        ("b.service", "1.0", 8),
        ("b.service", "2.0", 16),
    ] {
        let labels = Labels::from_iter([("service", unit), ("unit", unit), ("version", version)]);
        let task = Arc::new(Task { labels, ..Task::clone(&fixture::task(7, "app", "app")) });
        fixture::add(&mut profile, &task, [fixture::native("main")], periods * PERIOD);
    }
    let describe = |(labels, part): &(Labels, pprof::Profile)| {
        let nanos: i64 = part.sample.iter().map(|sample| sample.value[1]).sum();
        format!("{} {}", labels.get("version").unwrap(), nanos as u64 / PERIOD)
    };
    assert_eq!(
        pushed(&profile).iter().map(describe).collect::<Vec<_>>(),
        ["222222222222 7", "1.0 8", "2.0 16"]
    );
}

#[test]
fn many_stacks_are_split_into_parts_of_distinct_milliseconds() {
    let mut profile = one_stack((0..200).map(|index| format!("f{index}")));
    let first = profile.samples[0].clone();
    profile.samples =
        (0..40_000).map(|it| Sample { stack: vec![it / 200, it % 200], ..first.clone() }).collect();
    let parts = pushed(&profile);
    let sizes: Vec<_> = parts.iter().map(|(_, part)| part.sample.len()).collect();
    assert_eq!(sizes, [MOST_SAMPLES, MOST_SAMPLES, 8_000]);
    assert_eq!(parts.iter().map(|(_, part)| part.time_nanos / 1_000_000).collect::<BTreeSet<_>>().len(), 3);
    assert_eq!(exported(&profile), [16_000, 16_000, 8_000]);
}

#[test]
fn stack_is_cut_only_beyond_the_limit_and_keeps_both_ends() {
    let parts = |depth| pushed(&one_stack((1..=depth).map(|index| format!("f{index}"))));
    assert!(!first_stack(&parts(999)[0].1).contains(&GAP));
    let cut = parts(1000);
    let stack = first_stack(&cut[0].1);
    assert_eq!((stack.len(), &stack[99..102], stack[999]), (1000, &["f99", GAP, "f102"][..], "f1000"));
}

#[test]
fn stack_that_alone_is_too_large_still_fits() {
    let profile = one_stack((0..300).map(|index| format!("{index}{}", "\u{1}".repeat(3_000))));
    let parts = pushed(&profile);
    let stack = first_stack(&parts[0].1);
    assert!(stack[0] == "app" && stack.contains(&GAP) && stack.last().unwrap().starts_with("299"));
    assert_eq!(exported(&profile), [1]);
}

#[test]
fn labels_are_cut_to_the_limits_and_those_of_the_daemon_stay() {
    let mut profile = fixture::seventy_thirty();
    let found = [("service", "é".repeat(2000)), ("unit", "u".into()), ("__name__", "x".into())];
    let given = (0..40).map(|index| (format!("a{index}"), "b".to_owned()));
    let labels = found.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(given).collect();
    let task = Arc::new(Task { labels, ..(*profile.samples[0].task).clone() });
    profile.samples.iter_mut().for_each(|sample| sample.task = Arc::clone(&task));
    let labels = &pushed(&profile)[0].0;
    assert_eq!((labels.iter().count(), labels.get("service_name").unwrap().len()), (30, 2048));
    assert_eq!(
        ["unit", "__name__", "service"].map(|it| labels.get(it)),
        [Some("u"), Some("process_cpu"), None]
    );
}
