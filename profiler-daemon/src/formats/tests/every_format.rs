//! What must hold in all formats alike.

use std::path::Path;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::fixture::{self, PERIOD, add, located, native, task};
use super::read::{self, Stacks};
use crate::analysis::FrameFilter;
use crate::formats::Format;
use crate::model::Sample;

const HOSTILE: &[&str] = &[
    "",
    " ",
    "\n",
    "a;b",
    ";",
    "a\nb 99",
    "a\r\nb",
    "\0",
    "\x1b[2J\x1b]0;x\x07",
    "\u{9b}2J",
    "a\u{202e}b",
    "\u{2066}a",
    "a\u{2028}b",
    "\u{ffff}",
    "</title><script>alert(1)</script>",
    "]]>&amp;<!--",
    "\"\\'",
    "f 123",
    "f 1.5",
    "f 1 2",
    "f .",
    "f 1 ",
    "123",
    "f_[k]",
    "f_[j]",
    "_[é]",
    "# comment",
    " # comment",
    "#",
    "\u{fffd}",
];

fn stacks(expected: &[(&str, u64)]) -> Stacks {
    let names = |stack: &str| stack.split(';').map(str::to_owned).collect();
    expected.iter().map(|&(stack, periods)| (names(stack), periods * PERIOD)).collect()
}

/// Uses `name` in every place that a target fills.
fn assert_stays_one_name(name: &str) {
    let mut profile = fixture::empty();
    let frames = [located(name, 1, &[(name, 1)]), native("between"), native(name)];
    add(&mut profile, &task(7, name, name), frames, 3 * PERIOD);
    let acts = |c: char| c.is_control() || "\u{202e}\u{2066}\u{2028}\u{ffff}".contains(c);
    for format in Format::ALL {
        let found: Vec<_> = read::stacks(format, &profile).into_iter().collect();
        let [(names, nanos)] = &found[..] else { panic!("{format:?} {name:?}: {found:?}") };
        assert_eq!((names.len(), &*names[2], *nanos), (4, "between", 3 * PERIOD), "{format:?} {name:?}");
        assert_eq!(names[1], names[3], "{format:?} {name:?}");
        assert!(names.iter().all(|n| !n.trim().is_empty() && !n.ends_with("_[k]")), "{format:?} {names:?}");
        let all_text = match format {
            Format::Pprof => read::pprof(&format.render(&profile).unwrap()).string_table.concat(),
            _ => read::written(format, &profile).replace(['\n', '\t'], "") + &names.concat(),
        };
        assert!(!all_text.contains(acts), "{format:?} {name:?}");
    }
}

#[test]
fn seventy_thirty_reads_as_seventy_thirty() {
    let expected = stacks(&[("app;main;hot", 70), ("app;main;cold;read_[k]", 30)]);
    for format in Format::ALL {
        assert_eq!(read::stacks(format, &fixture::seventy_thirty()), expected, "{format:?}");
    }
}

#[test]
fn inlined_functions_stand_between_caller_and_callee() {
    let mut profile = fixture::empty();
    let frames = [located("/bin/app", 1, &[("main", 1), ("outer", 2), ("inner", 3)]), native("leaf")];
    add(&mut profile, &task(7, "app", "app"), frames, PERIOD);
    for format in Format::ALL {
        assert_eq!(read::stacks(format, &profile), stacks(&[("app;main;outer;inner;leaf", 1)]), "{format:?}");
    }
}

#[test]
fn profile_without_samples_is_valid() {
    for format in Format::ALL {
        assert_eq!(read::stacks(format, &fixture::empty()), Stacks::new(), "{format:?}");
    }
}

#[test]
fn hostile_names_stay_text() {
    HOSTILE.iter().copied().for_each(assert_stays_one_name);
}

#[test]
fn markup_reads_back_as_it_was() {
    let name = "</title><script>alert(\"&amp\\\")</script>]]>";
    let mut profile = fixture::empty();
    add(&mut profile, &task(7, "app", "app"), [native(name)], PERIOD);
    for format in Format::ALL {
        assert_eq!(read::stacks(format, &profile), stacks(&[(&format!("app;{name}"), 1)]), "{format:?}");
    }
}

#[test]
fn completeness_is_stated_wherever_there_is_room() {
    let profile = fixture::seventy_thirty();
    for format in [Format::Pprof, Format::Svg, Format::Text, Format::Speedscope] {
        let text = match format {
            Format::Pprof => {
                let message = read::pprof(&format.render(&profile).unwrap());
                message.comment.iter().map(|&index| &*message.string_table[index as usize]).collect()
            }
            _ => read::written(format, &profile),
        };
        for figures in [
            "80 taken, 5 lost",
            if format == Format::Svg {
                "4 cut (5.00%)"
            } else {
                "4 cut (5.00%): 3 no unwind rule, 1 stack copy ended"
            },
            "2 of 200 unnamed (1.00%)",
            "1.000 s sampled, 1.050 s by the kernel",
        ] {
            assert!(text.contains(figures), "{format:?} lacks {figures}");
        }
    }
}

#[test]
fn order_of_samples_and_frames_changes_no_byte() {
    let profile = fixture::seventy_thirty();
    let mut reversed = profile.clone();
    reversed.samples.reverse();
    reversed.frames.reverse();
    let last = reversed.frames.len() as u32 - 1;
    reversed.samples.iter_mut().flat_map(|sample| &mut sample.stack).for_each(|frame| *frame = last - *frame);
    for format in Format::ALL {
        assert_eq!(format.render(&profile).unwrap(), format.render(&reversed).unwrap(), "{format:?}");
    }
}

#[test]
fn shares_hold_among_100_000_distinct_stacks() {
    let mut profile = fixture::empty();
    let task = task(7, "app", "app");
    profile.frames = (0..50).map(|index| Arc::new(native(&format!("f{index}")))).collect();
    let stack = |n: u32| (0..5).map(|place| 10 * place + n / 10_u32.pow(4 - place) % 10).collect();
    profile.samples = (0..100_000)
        .map(|n| Sample {
            task: task.clone(),
            stack: stack(n),
            count: 1,
            weight: PERIOD,
            published: Default::default(),
        })
        .collect();
    for format in [Format::Pprof, Format::Folded, Format::Svg, Format::Speedscope] {
        let stacks = read::stacks(format, &profile);
        let under_f3: u64 = stacks.iter().filter(|(names, _)| names[1] == "f3").map(|(_, nanos)| nanos).sum();
        assert_eq!((under_f3, stacks.values().sum()), (10_000 * PERIOD, 100_000 * PERIOD), "{format:?}");
    }
    assert!(read::written(Format::Text, &profile).contains("10.00%   100.000s  f3\n"));
    let mut focused = profile.clone();
    focused.frames =
        (0..100_000).map(|index| Arc::new(native(&format!("shop::orders::Table::method_{index}")))).collect();
    focused.samples.iter_mut().zip(0..).for_each(|(sample, frame)| sample.stack = vec![frame]);
    FrameFilter { focus: r"(?i)table::\w+_\d*77$".parse().ok(), ..FrameFilter::default() }
        .apply(&mut focused, false)
        .unwrap();
    assert_eq!(focused.total(), 1000 * PERIOD);
}

#[test]
fn stack_of_2000_frames_keeps_them_all() {
    let mut profile = fixture::empty();
    add(&mut profile, &task(7, "app", "app"), vec![native("walk"); 2_000], PERIOD);
    let expected = stacks(&[(&format!("app{}", ";walk".repeat(2_000)), 1)]);
    for format in [Format::Pprof, Format::Folded, Format::Svg, Format::Speedscope] {
        assert!(read::stacks(format, &profile) == expected, "{format:?}");
    }
}

#[test]
fn formats_are_known_by_name_and_by_extension() {
    let paths = ["a.pb.gz", "dir.svg/a.folded", "A.SVG", "a.b.txt", "a.json"];
    let names = ["pprof", "Folded", " SVG ", "text", "speedscope", "json"];
    assert_eq!(paths.map(|path| Format::from_path(Path::new(path))), Format::ALL.map(Ok)[..5]);
    assert_eq!(names.map(str::parse::<Format>), Format::ALL.map(Ok));
    assert!(Format::from_path(Path::new("a.gz")).unwrap_err().contains(".pb.gz"));
    assert!("png".parse::<Format>().unwrap_err().contains("speedscope"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_name_stays_text(
        pieces in prop::collection::vec(
            prop_oneof![prop::sample::select(HOSTILE).prop_map(String::from), any::<char>().prop_map(String::from)],
            0..4,
        ),
    ) {
        assert_stays_one_name(&pieces.concat());
    }

    #[test]
    fn formats_agree_on_any_call_tree(samples in prop::collection::vec(("[ab]{1,3}", 7..9_u32, 1..50_u64), 1..10)) {
        let mut profile = fixture::empty();
        let mut expected = Stacks::new();
        for (path, tid, periods) in samples {
            let names: Vec<_> = (1..=path.len()).map(|depth| path[..depth].to_owned()).collect();
            add(&mut profile, &task(tid, "app", "app"), names.iter().map(|name| native(name)), periods * PERIOD);
            *expected.entry([vec!["app".to_owned()], names].concat()).or_default() += periods * PERIOD;
        }
        for format in Format::ALL {
            prop_assert_eq!(&read::stacks(format, &profile), &expected, "{:?}", format);
        }
    }
}
