//! Reading pprof files.

use std::io::{Read, Write};
use std::time::Duration;

use profiler_proto::pprof as pb;
use prost::Message;

use super::fixture::{self, folded};
use super::read::{self, written};
use crate::analysis::{By, Comparison, Terms};
use crate::formats::{Format, Presentation, read_pprof, render_diff};
use crate::fuzz::{Target, assert_one_short_line};
use crate::model::{Cause, Gap, Lived, Profile, Unit};
use crate::runtime::languages;

fn ours() -> Profile {
    let mut profile = folded(
        "java;[incomplete: bad frame];java:shop.A.run;read@/lib/libc.so.6;vfs_read_[k] 3
         app;main;python:f;app+0x10 4",
    );
    profile.samples[1].task = fixture::task(8, "app", "worker");
    let (range, counts) = (profile.range, &mut profile.completeness);
    counts.missing.0.push(Gap { range, cause: Cause::NotRunning, missing: Duration::from_millis(1500) });
    (counts.samples_merged, counts.merged_at_once, counts.lived) =
        (2, 50_000_000, Lived::For(Duration::from_secs(9)));
    profile
}

/// As another profiler might write it: in milliseconds, with ids that are no indices, and an address without a name.
fn foreign() -> pb::Profile {
    let strings =
        ["", "wall", "milliseconds", "space", "bytes", "/srv/tool", "run", "a.py", "thread_name", "w"];
    let value_type = |r#type, unit| pb::ValueType { r#type, unit };
    let label = pb::Label { key: 8, str: 9, ..Default::default() };
    pb::Profile {
        string_table: strings.map(str::to_owned).into(),
        sample_type: vec![value_type(3, 4), value_type(1, 2)],
        mapping: vec![pb::Mapping {
            id: 5,
            memory_start: 0x7000,
            file_offset: 0x100,
            filename: 5,
            ..Default::default()
        }],
        function: vec![pb::Function { id: 70, name: 6, filename: 7, ..Default::default() }],
        location: vec![
            pb::Location {
                id: 900,
                line: vec![pb::Line { function_id: 70, line: 3, column: 0 }],
                ..Default::default()
            },
            pb::Location { id: 40, mapping_id: 5, address: 0x7020, ..Default::default() },
        ],
        sample: vec![pb::Sample { location_id: vec![40, 900], value: vec![4096, 25], label: vec![label] }],
        ..Default::default()
    }
}

fn read(bytes: &[u8], wanted: Option<&str>) -> Result<Profile, String> {
    read_pprof(bytes, wanted, &languages()).map_err(|error| error.to_string())
}

/// The input is a message that is not gzipped.
pub fn target() -> Target {
    let seeds =
        [read::pprof(&Format::Pprof.render(&ours()).unwrap()), foreign()].map(|it| it.encode_to_vec());
    Target::new(seeds, |input| {
        let Ok(profile) = read(input, None).inspect_err(|sentence| assert_one_short_line(sentence)) else {
            return false;
        };
        for format in [Format::Text, Format::Folded, Format::Json] {
            assert!(!written(format, &profile).contains(|it: char| it.is_control() && it != '\n'));
        }
        assert_eq!(
            read(&Format::Pprof.render(&profile).unwrap(), None).map(|it| it.total()),
            Ok(profile.total())
        );
        if !profile.samples.is_empty() {
            let terms = Terms { by: By::Seconds, per: None, fail_above: Some(0.0) };
            let same = render_diff(
                Comparison::new(profile.clone(), profile, terms).unwrap(),
                &Presentation::of(Format::Text),
            );
            assert_ne!(same.unwrap().verdict.unwrap().0, "fail");
        }
        true
    })
}

#[test]
fn our_own_file_gives_the_same_answers() {
    let (before, after) = (ours(), read(&Format::Pprof.render(&ours()).unwrap(), None).unwrap());
    for format in [Format::Text, Format::Folded, Format::Svg, Format::Speedscope, Format::Json] {
        assert_eq!(written(format, &after), written(format, &before));
    }
    let counts = after.completeness;
    assert_eq!((counts.missing.total(), counts.merged_at_once), (Duration::from_millis(1500), 50_000_000));
}

#[test]
fn our_own_file_says_for_how_long_its_processes_lived() {
    let part = |share| Lived::For(ours().range.duration() / 100 * share);
    for lived in [Lived::Throughout, Lived::Unknown, part(50), part(91), part(99)] {
        let mut profile = ours();
        profile.completeness.lived = lived;
        for _ in 0..2 {
            profile = read(&Format::Pprof.render(&profile).unwrap(), None).unwrap();
            assert_eq!(profile.completeness.lived, lived);
        }
    }
}

#[test]
fn another_profilers_file_has_its_units_names_and_languages() {
    let bytes = foreign().encode_to_vec();
    let (time, space) = (read(&bytes, None).unwrap(), read(&bytes, Some("space")).unwrap());
    assert_eq!((time.total(), space.total(), space.kind.unit), (25_000_000, 4096, Unit::Bytes));
    assert_eq!(written(Format::Folded, &space), "tool;run;tool+0x120 4096\n");
    assert_eq!((time.frames[0].kind.name(), &*time.samples[0].task.thread), ("python", "w"));
    assert!(read(&bytes, Some("cpu")).unwrap_err().ends_with("expected one of space, wall"));
}

#[test]
fn values_that_were_scaled_up_count_as_the_samples_that_were_taken() {
    let samples = |names: [&str; 4], period_unit, period, value: [i64; 2], wanted| {
        let mut message = foreign();
        message.string_table.splice(1..5, names.map(str::to_owned));
        message.period_type = Some(pb::ValueType { r#type: 1, unit: period_unit });
        (message.period, message.sample[0].value) = (period, vec![value[1], value[0]]);
        read(&message.encode_to_vec(), Some(wanted)).unwrap().completeness.samples
    };
    let heap = ["alloc_objects", "count", "alloc_space", "bytes"];
    assert_eq!(samples(heap, 4, 512 << 10, [3 << 15, 3 << 19], "alloc_objects"), 3);
    assert_eq!(samples(heap, 4, 512 << 10, [2, 64 << 20], "alloc_space"), 2);
    assert_eq!(
        samples(["contentions", "count", "delay", "nanoseconds"], 2, 5, [5000, 1 << 30], "delay"),
        1000
    );
}

#[test]
fn bad_file_is_refused_with_its_fault() {
    let changed = |change: fn(&mut pb::Profile)| {
        let mut message = foreign();
        change(&mut message);
        message.encode_to_vec()
    };
    let whole = Format::Pprof.render(&ours()).unwrap();
    let mut bomb = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    bomb.write_all(&vec![0; 1 << 20]).unwrap();
    for (bytes, words) in [
        (Vec::new(), "is empty"),
        (b"app;main 3\n".to_vec(), "is not a pprof profile"),
        (whole[..whole.len() / 2].to_vec(), "corrupt"),
        (bomb.finish().unwrap().repeat(10_000), "too large"),
        ([0x12, 0].repeat(5 << 20), "too large"),
        (changed(|it| it.sample[0].value[1] = -1), "negative"),
        (changed(|it| it.sample[0].value[1] = i64::MAX), "too large"),
        (changed(|it| it.sample[0].location_id[0] = 41), "not listed"),
        (changed(|it| it.function[0].name = 99), "strings"),
    ] {
        let error = read(&bytes, None).unwrap_err();
        assert!(error.contains(words), "{words}: {error}");
    }
    let endless = read_pprof(std::io::repeat(7).take(u64::MAX), None, &[]);
    assert!(endless.unwrap_err().to_string().contains("too large"));
}
