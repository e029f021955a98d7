//! Tables of made-up lists.

use std::time::{Duration, SystemTime};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use unicode_width::UnicodeWidthStr;

use super::table::WIDTH;
use super::{Layout, text};
use crate::api::params::Params;
use crate::model::{
    Cause, Creator, EarlierCpu, Empty, Gap, Grouping, Labels, Listing, Missing, Pid, Point, ProcessSummary,
    Role, Series, ThreadSummary, Tid, TimeRange,
};

const SECOND: Duration = Duration::from_secs(1);

fn range(from: u32, until: u32) -> TimeRange {
    TimeRange { from: SystemTime::UNIX_EPOCH + from * SECOND, until: SystemTime::UNIX_EPOCH + until * SECOND }
}

fn listing<T>(rows: Vec<T>) -> Listing<T> {
    let (missing, empty, cpus_left_out, unlisted) = Default::default();
    Listing { range: range(0, 80), rows, missing, empty, cpus_left_out, unlisted }
}

fn service(name: &str) -> Labels {
    Labels::from_iter([("service", name)])
}

fn process(pid: u32, name: &str, seconds: u32) -> ProcessSummary {
    ProcessSummary {
        pid: Pid(pid),
        ppid: Some(Pid(1)),
        comm: name.into(),
        program: Some(format!("/bin/{name}").into()),
        runtime: "native",
        cpu: seconds * SECOND,
        started_at: SystemTime::UNIX_EPOCH,
        ended_at: None,
        hooks: "".into(),
        labels: service(name),
        earlier: Vec::new(),
    }
}

fn thread(tid: u32, name: &str, sampled: u32, lifetime: u32) -> ThreadSummary {
    ThreadSummary {
        pid: Pid(7),
        tid: Tid(tid),
        name: name.into(),
        name_is_cut: false,
        role: Role::Native,
        cpu: lifetime * SECOND,
        sampled: sampled * SECOND,
        started_at: SystemTime::UNIX_EPOCH,
        ended_at: None,
        creator: (tid != 7).then(|| Creator { tid: Tid(7), stack: [].into() }),
        vm_thread: None,
    }
}

/// `seconds` of CPU time in each step of ten seconds.
fn series(name: &str, seconds: &[u32]) -> Series {
    let point =
        |(step, cpu): (u32, &u32)| Point { range: range(10 * step, 10 * step + 10), cpu: *cpu * SECOND };
    Series { labels: service(name), points: (0..).zip(seconds).filter(|it| *it.1 > 0).map(point).collect() }
}

fn by_service() -> Grouping {
    Grouping { step: 10 * SECOND, by: vec!["service".to_owned()] }
}

fn table(text: &str) -> Vec<&str> {
    text.lines().skip_while(|line| !line.is_empty()).skip(1).collect()
}

#[test]
fn processes_are_aligned_and_the_rest_is_counted() {
    let earlier = vec![EarlierCpu { comm: "sh".into(), labels: service("old"), cpu: 4 * SECOND }];
    let unknown = ProcessSummary {
        ppid: None,
        program: None,
        ended_at: Some(range(0, 1).until),
        ..process(8, "计算", 3)
    };
    let rows = vec![
        ProcessSummary { earlier, ..process(1234, "shop", 12) },
        unknown,
        process(9, "a", 2),
        process(10, "b", 1),
    ];
    assert_eq!(
        table(&text::processes(&listing(rows), 2)),
        [
            " PID  PPID      CPU  STATE   RUNTIME  SERVICE  PROGRAM",
            "1234     1  12.00 s  alive   native   shop     /bin/shop",
            "                                      old      4.00 s of that, as sh",
            "   8     -   3.00 s  exited  native   计算     [计算]",
            "2 more, with 3.00 s of CPU: add rows=4 for all.",
        ]
    );
}

#[test]
fn thread_that_was_busiest_in_the_range_comes_first_with_its_creator() {
    assert_eq!(
        table(&text::threads(&listing(vec![thread(7, "main", 0, 900), thread(8, "worker", 5, 6)]), 2)),
        [
            "PID  TID     CPU  LIFETIME CPU  STATE  ROLE    NAME    CREATED BY",
            "  7    8  5.00 s        6.00 s  alive  native  worker  7 main",
            "  7    7  0.00 s      900.00 s  alive  native  main    -",
        ]
    );
}

#[test]
fn missing_time_is_neither_idle_nor_a_dip() {
    let gap = Gap { range: range(40, 65), cause: Cause::NotRunning, missing: 25 * SECOND };
    let rows = vec![series("shop", &[5, 10, 20, 0, 0, 0, 10, 0])];
    let text = text::series(&Listing { missing: Missing(vec![gap]), ..listing(rows) }, &by_service(), 1);
    assert!(text.contains("\nMissing  25.000 s not running\n"), "{text}");
    assert_eq!(table(&text)[1], "shop     45.00 s        2.00  ▂▄█·??█·");
}

#[test]
fn long_series_joins_steps_but_keeps_its_peak() {
    let mut seconds = [1; 960];
    seconds[959] = 61;
    let long = Listing { range: range(0, 9600), ..listing(vec![series("shop", &seconds)]) };
    let text = text::series(&long, &by_service(), 1);
    assert!(table(&text)[1].ends_with(&format!(" 6.10  {}█", "▂".repeat(47))), "{text}");
    assert!(text.contains("A character is 200 s"), "{text}");
}

#[test]
fn empty_list_says_why_and_has_no_table() {
    let text = text::processes(&Listing { empty: Some(Empty::NoneMeetsAll), ..listing(Vec::new()) }, 1);
    assert_eq!(
        text,
        "Range    1970-01-01T00:00:00.000Z to 1970-01-01T00:01:20.000Z (80.000 s)\n\
         Empty    no match: nothing met all the conditions in that time\n"
    );
}

#[test]
fn bad_format_or_rows_is_refused_by_name() {
    for query in ["format=svg", "format=", "rows=0", "rows=-1", "rows=many"] {
        let sentence = Layout::take(&mut Params::from_query(query)).err().unwrap().sentence;
        assert!(sentence.starts_with(&format!("`{}`", query.split('=').next().unwrap())), "{sentence}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
    #[test]
    fn no_name_widens_a_table_or_steers_the_terminal(name in "[a/计\u{301}\u{1b}\u{202e}\n ]{0,300}") {
        let wide = Listing { range: range(0, 480), ..listing(vec![series(&name, &[9_999_999; 48])]) };
        for text in [
            text::processes(&listing(vec![process(4_000_000, &name, 9_999_999)]), 9),
            text::threads(&listing(vec![thread(7, &name, 1, 9_999_999), thread(4_000_000, &name, 1, 1)]), 9),
            text::series(&wide, &by_service(), 9),
        ] {
            prop_assert!(text.lines().all(|line| line.width() <= WIDTH), "{text}");
            prop_assert!(text.lines().count() <= 6 && !text.contains(['\u{1b}', '\u{202e}']), "{text}");
        }
    }
}
