//! Questions about the past.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::Timestamp;

use crate::support::dialogue::{AT_TEST_RATE, WatchedSplit};
use crate::support::eventually;
use crate::support::replies::{FORMATS, assert_within, shares_by_name};

/// Waits for the next whole second, where history's buckets meet, and returns it.
fn next_second() -> u64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).expect("a time after 1970");
    std::thread::sleep(Duration::from_secs(now.as_secs() + 1) - now);
    now.as_secs() + 1
}

/// The range in the header of a text profile.
fn range(text: &str) -> [Timestamp; 2] {
    let words: Vec<&str> = text.split_once("Range").expect("a range").1.split_whitespace().collect();
    [words[0], words[2]].map(|word| word.parse().expect("an instant"))
}

#[test]
fn default_range_is_the_past_and_stays_with_a_process_that_has_exited() {
    let WatchedSplit { daemon, mut target, pid, scratch } = WatchedSplit::start(0, &AT_TEST_RATE);
    // The target is idle during each request, so only history can have these samples.
    target.ask("0.4");
    daemon.folded(&format!("pid={pid}")).assert_time(&["split", "_start", "main", "spin"], 0.4);
    target.run_to_end();
    drop(scratch);
    let exited = Timestamp::now();

    std::thread::sleep(Duration::from_millis(2500));
    daemon.folded(&format!("pid={pid}")).assert_time(&["split", "_start", "main", "spin"], 0.4);
    let [_, until] = range(&daemon.text(&format!("/profile?pid={pid}&format=text")));
    assert!(until.duration_since(exited).as_secs_f64() < 1.3, "{until} is long after {exited}");
    assert_eq!(daemon.folded(&format!("pid={pid}&since=1s")).count(&[]), 0);
}

#[test]
fn times_choose_their_part_of_history() {
    let before = Timestamp::now();
    let mut split = WatchedSplit::start(0, &AT_TEST_RATE);
    split.target.ask("0.5");
    let between = next_second();
    split.target.ask("0.25");

    let instant = Timestamp::from_second(between as i64).unwrap();
    for (times, seconds) in [
        (format!("until={between}"), 0.5),
        (format!("from={between}000"), 0.25),
        (format!("from={instant}&until=now"), 0.25),
        (format!("from=now-1h&until={instant}"), 0.5),
        ("since=5min".to_owned(), 0.75),
    ] {
        split.daemon.folded(&times).assert_time(&["split", "spin"], seconds);
    }
    let [from, until] = range(&split.daemon.text("/profile?since=1h&format=text"));
    assert!(before <= from && until <= Timestamp::now(), "{from} to {until} is more than the daemon saw");
    let rows = split.daemon.process_rows(&format!("from={between}"));
    assert_within(rows[0]["cpu_seconds"].as_f64().unwrap(), 0.25, 0.15);
}

#[test]
fn history_flag_lets_old_samples_and_processes_go() {
    let mut split = WatchedSplit::start(0, &["--history", "3s"]);
    split.target.ask("0.2");
    split.target.run_to_end();
    let path = format!("/profile?pid={}", split.pid);
    assert_eq!(split.daemon.get(&path).0, 200);
    eventually("the process to be forgotten", || (split.daemon.get(&path).0 == 404).then_some(()));
    assert_eq!(split.daemon.folded("since=1h").count(&[]), 0);
}

#[test]
fn idle_process_has_an_empty_profile_and_an_unknown_one_has_none() {
    let split = WatchedSplit::start(0, &[]);
    for (format, _) in FORMATS {
        for filter in [format!("pid={}", split.pid), "comm=nobody".to_owned()] {
            let (status, body) = split.daemon.get(&format!("/profile?{filter}&format={format}"));
            assert_eq!((status, shares_by_name(format, &body).len()), (200, 0), "{format}");
        }
    }
    for path in ["/profile?pid=4194305", "/profile?tid=4194305", "/processes?pid=4194305"] {
        let (status, body) = split.daemon.get(path);
        assert!(status == 404 && String::from_utf8(body).unwrap().contains("4194305"), "{path}");
    }
}

#[test]
fn process_list_tells_a_life_from_start_to_end() {
    let before = Timestamp::now();
    let mut split = WatchedSplit::start(0, &AT_TEST_RATE);
    let running = Timestamp::now();
    split.target.ask("0.3");
    let time = |value: &serde_json::Value| value.as_str().unwrap().parse::<Timestamp>().unwrap();

    let [row] = &split.daemon.process_rows("")[..] else { panic!("not one process") };
    assert!(row["pid"] == split.pid && row["comm"] == "split" && row["runtime"] == "native", "{row}");
    assert!(row["alive"] == true && row["ended_at"].is_null() && row["hooks"].is_string(), "{row}");
    assert!((before..running).contains(&time(&row["started_at"])), "{row}");
    assert_within(row["cpu_seconds"].as_f64().unwrap(), 0.3, 0.15);

    split.target.run_to_end();
    let row = &split.daemon.process_rows("comm=split")[0];
    assert!(row["alive"] == false && (running..Timestamp::now()).contains(&time(&row["ended_at"])), "{row}");
}
