//! Comparisons, and the gate.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use crate::analysis::{By, Comparison, Tabulation, Terms};
use crate::formats::tests::fixture::{self, PERIOD, folded};
use crate::formats::tests::read;
use crate::formats::{Format, Presentation, View, render_diff};
use crate::model::{Binary, Cause, Frame, Gap, Lived, Profile, ProfileType};

const GATE: Terms = Terms { by: By::Seconds, per: None, fail_above: Some(10.0) };

fn written(base: Profile, new: Profile, terms: Terms, format: Format) -> Vec<u8> {
    render_diff(Comparison::new(base, new, terms).unwrap(), &Presentation::of(format)).unwrap().bytes
}

fn compared(base: Profile, new: Profile, terms: Terms) -> Value {
    serde_json::from_slice(&written(base, new, terms, Format::Json)).unwrap()
}

/// The samples of a run in which each function's count is a Poisson variable, as noisy as sampling gets. `parse` has
/// a tenth of 4,000, which it spends in a helper that others share; 40 others have from 0.3% to 20%.
fn run(random: &mut fastrand::Rng, parse_factor: f64) -> Profile {
    let mut count = |mean: f64| {
        let mut time = 0.0;
        std::iter::repeat_with(|| -(1.0 - random.f64()).ln())
            .take_while(|gap| (time += gap, time < mean).1)
            .count()
    };
    let harmonic: f64 = (1..=40).map(|rank| 1.0 / f64::from(rank)).sum();
    let mut lines = format!("app;main;serve;parse;copy {}\n", count(400.0 * parse_factor));
    for rank in 1..=40 {
        let leaf = if rank % 3 == 0 { ";copy" } else { "" };
        lines +=
            &format!("app;main;serve;f{rank}{leaf} {}\n", count(3600.0 / harmonic / f64::from(rank)).max(1));
    }
    folded(&lines)
}

#[test]
fn gate_is_quiet_on_identical_runs_and_names_a_slower_function_first() {
    const ROUNDS: usize = 500;
    let (mut random, mut false_alarms, mut caught) = (fastrand::Rng::with_seed(1), 0, 0);
    for _ in 0..ROUNDS {
        let [base, same, slower] = [1.0, 1.0, 1.5].map(|factor| run(&mut random, factor));
        false_alarms += usize::from(compared(base.clone(), same, GATE)["verdict"] != "pass");
        let found = compared(base, slower, GATE);
        caught += usize::from(found["verdict"] == "fail" && found["rows"][0]["name"] == "parse");
    }
    assert!(
        false_alarms <= ROUNDS * 2 / 100 && caught >= ROUNDS * 95 / 100,
        "{false_alarms} false, {caught} caught"
    );
}

#[test]
fn of_a_chain_that_has_grown_alike_the_innermost_own_function_is_first() {
    let side = |count: u32| {
        folded(&format!("a;main;api;checksum;crc32@/usr/lib/libz.so.1 {count}\na;main;rest 3000"))
    };
    let found = compared(side(300), side(450), GATE);
    assert_eq!([0, 1, 2].map(|row| found["rows"][row]["name"].clone()), ["checksum", "crc32", "api"]);
}

#[test]
fn bar_rises_with_the_number_of_functions() {
    let with_others = |hot: u32, others: u32| {
        folded(&format!(
            "app;hot {hot}\n{}",
            String::from_iter((0..others).map(|it| format!("app;f{it} 20\n")))
        ))
    };
    let is_significant = |others| {
        compared(with_others(100, others), with_others(150, others), GATE)["rows"][0]["significant"] == true
    };
    assert_eq!([1, 500].map(is_significant), [true, false]);
}

#[test]
fn each_measure_divides_by_its_own_extent() {
    let side = |lines, seconds| {
        let mut profile = folded(lines);
        profile.completeness.lived = Lived::For(Duration::from_secs(seconds));
        profile
    };
    for (by, per, factor) in [
        (By::Seconds, None, 0.75),
        (By::Cores, None, 3.0),
        (By::Share, None, 2.0),
        (By::Seconds, Some([1000.0, 250.0]), 3.0),
    ] {
        let (base, new) = (side("a;parse 400\na;rest 1200", 20), side("a;parse 300\na;rest 300", 5));
        let found = compared(base, new, Terms { by, per, fail_above: None });
        let row = found["rows"].as_array().unwrap().iter().find(|row| row["name"] == "parse").unwrap();
        assert!(
            (row["factor"].as_f64().unwrap() - factor).abs() < 1e-9 && row["significant"] == true,
            "{by:?}: {row}"
        );
    }
}

#[test]
fn gate_needs_growth_that_is_significant_and_over_the_limit_in_a_function_that_matters() {
    for (new, verdict) in [
        ("a;x 100000\na;y 100000\na;tiny 900", "pass"),
        ("a;x 108000\na;y 100000\na;tiny 100", "pass"),
        ("a;x 50000\na;y 100000\na;tiny 100", "pass"),
        ("a;x 112000\na;y 88000\na;tiny 100", "fail"),
        ("a;x 100000\na;y 100000\na;fresh 3000", "fail"),
    ] {
        assert_eq!(
            compared(folded("a;x 100000\na;y 100000\na;tiny 100"), folded(new), GATE)["verdict"],
            verdict,
            "{new}"
        );
    }
    let spread = |each: u32| folded(&String::from_iter((0..200).map(|it| format!("a;main;f{it} {each}\n"))));
    let text = String::from_utf8(written(spread(10), spread(13), GATE, Format::Text)).unwrap();
    assert!(text.contains("fail: the whole has grown by over 10%: 20.0s to 26.0s, 1.30 times"), "{text}");
}

#[test]
fn missing_time_leaves_the_gate_without_a_verdict_but_for_a_few_lost_samples() {
    for (cause, millis, verdict) in
        [(Cause::NotRunning, 10, "incomplete"), (Cause::Lost, 10, "pass"), (Cause::Lost, 900, "incomplete")]
    {
        let mut base = folded("a;x 100");
        base.completeness.missing.0.push(Gap {
            range: base.range,
            cause,
            missing: Duration::from_millis(millis),
        });
        assert_eq!(compared(base, folded("a;x 100"), GATE)["verdict"], verdict);
    }
}

#[test]
fn gate_gives_no_verdict_on_a_handful_of_samples() {
    let text = String::from_utf8(written(folded("a;x 1"), folded("a;x 8"), GATE, Format::Text)).unwrap();
    assert!(text.contains("incomplete: there are too few samples") && !text.contains("noise"), "{text}");
}

#[test]
fn lambda_that_has_moved_to_the_line_of_another_is_no_change() {
    let side = |[hot, cold]: [u32; 2]| {
        folded(&format!("a;python:<lambda> (a.py:{hot}) 900\na;python:<lambda> (a.py:{cold}) 100"))
    };
    let rows = |new| compared(side([3, 7]), side(new), GATE)["rows"].as_array().unwrap().clone();
    assert_eq!([[3, 7], [7, 11]].map(|new| rows(new).len()), [2, 1]);
    assert_eq!(
        (&rows([7, 11])[0]["name"], &rows([7, 11])[0]["factor"]),
        (&"<lambda> (a.py)".into(), &1.0.into())
    );
}

#[test]
fn binaries_and_sources_line_up_across_folders_and_paired_programs_are_named() {
    let side = |version: u32| {
        let mut profile = folded(&format!("api-{version};main@/v{version}/api-{version} 100"));
        Arc::make_mut(&mut Arc::make_mut(&mut profile.frames[0]).functions)[0].file =
            Some(format!("/build{version}/main.c").into());
        profile
    };
    for (tabulation, name) in
        [(Tabulation::Binaries, "/v2/api-2"), (Tabulation::Lines, "main /build2/main.c")]
    {
        let presentation =
            Presentation { view: Some(View::Table(tabulation)), ..Presentation::of(Format::Text) };
        let comparison = Comparison::new(side(1), side(2), Terms { fail_above: None, ..GATE }).unwrap();
        let text = String::from_utf8(render_diff(comparison, &presentation).unwrap().bytes).unwrap();
        let row = text.lines().last().unwrap().trim();
        assert!(row.starts_with("1.00x") && row.contains(name), "{text}");
        assert!(
            text.contains("samples: api-1 100.0%") && text.contains("api-1 is compared as api-2"),
            "{text}"
        );
    }
}

#[test]
fn lumps_of_merged_samples_are_not_taken_for_a_change() {
    let side = |lines, lump| {
        let mut profile = folded(lines);
        (profile.completeness.samples_merged, profile.completeness.merged_at_once) =
            (5000 * u64::from(lump > 0), lump);
        profile
    };
    let verdict = |lump| {
        compared(side("a;x 500\na;y 9500", lump), side("a;x 750\na;y 9250", lump), GATE)["verdict"].clone()
    };
    assert_eq!([0, 50 * PERIOD].map(verdict), ["fail", "pass"]);
}

#[test]
fn versions_line_up_though_their_names_and_lines_differ() {
    let version = |program: &str, stacks: &str, offset: &str| {
        let mut profile = folded(&stacks.replace("API", program));
        let unnamed =
            Frame::unnamed(Arc::new(Binary::new(format!("/v/{program}"), offset)), offset.len() as u64);
        fixture::add(&mut profile, &fixture::task(7, program, program), [unnamed], 50 * PERIOD);
        profile
    };
    for (old, new) in [("api-1.0", "api-2.0"), ("before", "after")] {
        let base = version(
            old,
            "API;main (API)@/v/API;add@/v/API 900\nAPI;python:<lambda> (a.py:3) 99\nAPI;java:A.f 99\ncron;init@/x/cron 50",
            "1",
        );
        let stacks = "API;main@/v/API;add(int)@/v/API 900\nAPI;python:<lambda> (a.py:7) 99\nAPI;java:A.f(int) 98\nAPI;java:A.f() 1\nsshd;init (sshd)@/x/sshd 50";
        let new_side = version(new, stacks, "22");
        let found = compared(base.clone(), new_side.clone(), GATE);
        let changed = found["rows"].as_array().unwrap().iter().filter(|row| row["factor"] != 1.0);
        assert_eq!(Vec::from_iter(changed.map(|row| row["name"].as_str().unwrap())), ["init (sshd)", "init"]);
        let svg = String::from_utf8(written(base, new_side, GATE, Format::Svg)).unwrap();
        assert!(svg.contains(&format!("<title>{new} (")) && !svg.contains(&format!("<title>{old} (")));
    }
}

#[test]
fn pprof_has_the_baseline_scaled_and_negative_and_other_types_are_refused() {
    let terms = Terms { by: By::Seconds, per: Some([2.0, 1.0]), fail_above: None };
    let message = read::pprof(&written(folded("a;x 10"), folded("a;x 7"), terms, Format::Pprof));
    assert_eq!(message.sample.iter().map(|sample| sample.value[1]).sum::<i64>(), 2 * PERIOD.cast_signed());
    let wall = Profile { kind: ProfileType::WALL, ..folded("a;x 1") };
    assert!(
        Comparison::new(wall, folded("a;x 1"), terms)
            .is_err_and(|error| error.to_string().contains("one type"))
    );
}
