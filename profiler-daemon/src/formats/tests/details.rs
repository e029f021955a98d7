//! What each format adds of its own.

use super::fixture::{self, PERIOD, add, located, native, task};
use super::read::{self, written};
use crate::formats::Format;
use crate::model::{Frame, FrameKind, Profile, Stop};

fn profile_of(stacks: &[(&[&str], u64)]) -> Profile {
    let mut profile = fixture::empty();
    for &(names, nanos) in stacks {
        add(&mut profile, &task(7, "app", "app"), names.iter().map(|name| native(name)), nanos);
    }
    profile
}

#[test]
fn folded_lines_merge_before_they_are_rounded() {
    let profile =
        profile_of(&[(&["a;b"], PERIOD * 4 / 10), (&["a:b"], PERIOD * 4 / 10), (&["z"], 2 * PERIOD)]);
    assert_eq!(written(Format::Folded, &profile), "app;a:b 1\napp;z 2\n");
}

#[test]
fn many_light_stacks_keep_their_callers_share_when_folded() {
    let mut profile = profile_of(&[(&["heavy"], 70 * PERIOD)]);
    for leaf in 0..300 {
        add(
            &mut profile,
            &task(7, "app", "app"),
            [native("light"), native(&format!("f{leaf}"))],
            PERIOD / 10,
        );
    }
    let stacks = read::stacks(Format::Folded, &profile);
    let under =
        |caller: &str| stacks.iter().filter(|(names, _)| names[1] == caller).map(|(_, n)| n).sum::<u64>();
    assert_eq!((under("heavy"), under("light")), (70 * PERIOD, 30 * PERIOD));
}

#[test]
fn flame_graph_draws_a_function_in_one_piece() {
    let profile = profile_of(&[(&["a"], PERIOD), (&["a::b"], PERIOD), (&["a", "c"], PERIOD)]);
    let names: Vec<_> =
        read::rectangles(&written(Format::Svg, &profile)).into_iter().map(|r| r.name).collect();
    assert_eq!(names, ["app", "a", "c", "a::b"]);
}

#[test]
fn flame_graph_tells_kernel_and_markers_from_user_code() {
    let mut profile = fixture::empty();
    let frames = [
        Frame::plain(FrameKind::Marker, "[incomplete: bad frame]"),
        native("read"),
        Frame::plain(FrameKind::Kernel, "read"),
    ];
    add(&mut profile, &task(7, "app", "app"), frames, PERIOD);
    let rectangles = read::rectangles(&written(Format::Svg, &profile));
    let red_against_blue = |index: usize| {
        let rgb: Vec<u8> = rectangles[index].fill.split(['(', ',', ')']).flat_map(str::parse).collect();
        rgb[0].cmp(&rgb[2])
    };
    assert!(red_against_blue(1).is_eq() && red_against_blue(2).is_gt() && red_against_blue(3).is_lt());
}

#[test]
fn text_report_names_the_busiest_programs() {
    let mut profile = fixture::empty();
    for (tid, (name, periods)) in (7..).zip([("a", 1), ("b", 50), ("c", 2), ("d", 30), ("e", 10), ("f", 7)]) {
        add(&mut profile, &task(tid, name, name), [native("main")], periods * PERIOD);
    }
    let text = written(Format::Text, &profile);
    assert!(text.contains("  Programs b 50.0%, d 30.0%, e 10.0%, f 7.0%, c 2.0%, and 1 more\n"), "{text}");
}

#[test]
fn flame_graph_subtitle_drops_reasons_that_would_not_fit() {
    let mut profile = fixture::seventy_thirty();
    profile.completeness.stacks_cut = Stop::ALL[1..].iter().map(|&stop| (stop, 1)).collect();
    assert!(written(Format::Svg, &profile).contains("| Stacks: 8 cut (10.00%) | Frames: 2 of 200"));
}

#[test]
fn text_report_counts_recursion_once_and_folds_it() {
    let walk = |depth| [vec!["main"], vec!["walk"; depth]].concat();
    let profile = profile_of(&[(&walk(2_000), PERIOD), (&walk(1_500), PERIOD)]);
    let (report, text) = (written(Format::Text, &profile), read::hottest(Format::Text, &profile));
    assert!(
        report.contains("100.00%     0.020s 100.00%     0.020s  walk\n") && report.lines().count() < 20,
        "{report}"
    );
    assert!(
        text.ends_with("100.00%     0.020s  in app\n    walk  (1500 to 2000 deep)\n    main\n"),
        "{text}"
    );
}

#[test]
fn text_report_keeps_both_ends_of_mutual_recursion() {
    let stack = [vec!["main"], ["even", "odd"].repeat(1_000), vec!["leaf"]].concat();
    let text = read::hottest(Format::Text, &profile_of(&[(&stack, PERIOD)]));
    assert!(text.contains("in app\n    leaf\n    odd\n") && text.ends_with("    even\n    main\n"), "{text}");
    assert!(text.contains("    ... 1882 more ...\n") && text.lines().count() < 150, "{text}");
}

#[test]
fn text_report_lists_main_however_many_functions_have_more_self_time() {
    let mut profile = fixture::empty();
    for leaf in 0..100 {
        add(&mut profile, &task(7, "app", "app"), [native("main"), native(&format!("f{leaf}"))], PERIOD);
    }
    let text = written(Format::Text, &profile);
    assert!(text.contains("100.00%     1.000s  main\n") && text.contains("... and 83 more\n"), "{text}");
}

#[test]
fn pprof_carries_files_lines_build_ids_and_labels() {
    let mut profile = fixture::empty();
    let frames = [
        located("/lib/libc.so.6", 1, &[("clone", 1)]),
        located("/bin/app", 0x1a2b, &[("run", 5), ("add", 9)]),
    ];
    add(&mut profile, &task(8, "app", "worker"), frames, 2 * PERIOD);
    let message = read::pprof(&Format::Pprof.render(&profile).unwrap());
    let string = |index: i64| &*message.string_table[index as usize];

    let types: Vec<_> = message.sample_type.iter().map(|t| (string(t.r#type), string(t.unit))).collect();
    assert_eq!(types, [("samples", "count"), ("cpu", "nanoseconds")]);
    assert_eq!((message.time_nanos, message.duration_nanos), (1_769_860_800_000_000_000, 30_000_000_000));
    assert_eq!((message.period, &*message.sample[0].value), (10_000_000, &[2, 20_000_000][..]));
    let labels: Vec<_> =
        message.sample[0].label.iter().map(|l| (string(l.key), string(l.str), l.num)).collect();
    assert_eq!(labels, [("pid", "", 7), ("tid", "", 8), ("comm", "app", 0), ("thread", "worker", 0)]);

    let program = &message.mapping[0];
    assert_eq!((string(program.filename), string(program.build_id)), ("/bin/app", "c0ffee"));
    let leaf = &message.location[message.sample[0].location_id[0] as usize - 1];
    assert_eq!((leaf.mapping_id, leaf.address), (program.id, 0x1a2b));
    let file = |id: u64| string(message.function[id as usize - 1].filename);
    let lines: Vec<_> = leaf.line.iter().map(|line| (file(line.function_id), line.line)).collect();
    assert_eq!(lines, [("add.c", 9), ("run.c", 5)]);
}

#[test]
fn speedscope_has_one_profile_for_each_thread_busiest_first() {
    let mut profile = fixture::seventy_thirty();
    add(&mut profile, &task(8, "app", "not yet renamed"), [native("start")], PERIOD);
    let file: serde_json::Value = serde_json::from_str(&written(Format::Speedscope, &profile)).unwrap();
    let names: Vec<_> = file["profiles"].as_array().unwrap().iter().map(|thread| &thread["name"]).collect();
    assert_eq!(names, ["worker (pid 7, tid 8)", "app (pid 7, tid 7)"]);
}

#[test]
fn flame_graph_keeps_each_language_in_its_colour_whatever_the_name() {
    for language in crate::runtime::languages() {
        let mut profile = fixture::empty();
        let frames = (0..300).map(|number| Frame::plain(FrameKind::Runtime(language), format!("f{number}")));
        add(&mut profile, &task(7, "app", "app"), frames, PERIOD);
        for rectangle in &read::rectangles(&written(Format::Svg, &profile))[1..] {
            let rgb = rectangle.fill.split(['(', ',', ')']).flat_map(str::parse::<u8>);
            assert!(
                rgb.zip((language.rgb)(0)).all(|(found, darkest)| found.abs_diff(darkest) < 32),
                "{}",
                rectangle.fill
            );
        }
    }
}
