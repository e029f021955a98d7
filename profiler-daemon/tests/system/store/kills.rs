//! `kill -9` at random moments, while the daemon appends, merges and drops.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::{json, now, serve};
use crate::support::{Daemon, Scratch, Target};

/// Logs end every few seconds, and the folder is full within a minute.
const FLAGS: &str = "--frequency 4999 --disk 1MiB --history 2m";

/// A process that has ended. Its times are in Unix milliseconds.
struct Ended {
    start: u128,
    end: u128,
    cpu_seconds: f64,
}

fn millis(time: &Value) -> u128 {
    time.as_str().expect("a string").parse::<Timestamp>().expect("a time").as_millisecond() as u128
}

/// By pid. A start would not do as a key, since a merge rounds it.
fn ended(daemon: &Daemon) -> BTreeMap<u64, Ended> {
    let mut all = BTreeMap::new();
    for row in daemon.process_rows("comm=distinct").into_iter().filter(|row| row["alive"] == false) {
        let (start, end) = (millis(&row["started_at"]), millis(&row["ended_at"]));
        let ended = Ended { start, end, cpu_seconds: row["cpu_seconds"].as_f64().expect("a number") };
        assert!(all.insert(row["pid"].as_u64().expect("a number"), ended).is_none(), "{row} is there twice");
    }
    all
}

fn kill(times: u32) {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 -fno-ipa-icf $W/native/distinct.c -o distinct");
    let target = Target::start(&scratch, "while true; do timeout 0.3 ./distinct >/dev/null || true; done");
    let (mut random, mut seen, mut killed, mut checked) =
        (fastrand::Rng::with_seed(1), BTreeMap::new(), 0, 0);
    for number in 0..=times {
        let (began, daemon) = (now(), serve(&scratch, &target, FLAGS));
        let found = ended(&daemon);
        let from = millis(&json(&daemon, "/history")["from"]);
        seen.retain(|_, it: &mut Ended| it.start > from + 1000);
        seen.retain(|pid, &mut Ended { end, cpu_seconds: cpu, .. }| {
            let (kept, is_due) = (found.get(pid).map_or(0.0, |it| it.cpu_seconds), end + 10_000 < killed);
            assert!(
                kept <= cpu && (kept == cpu || !is_due),
                "kill {number}: process {pid} had {cpu} s, and has {kept}"
            );
            checked += u32::from(kept == cpu);
            kept == cpu
        });
        if number < times {
            std::thread::sleep(Duration::from_millis(if number == 0 { 11_000 } else { random.u64(0..7000) }));
            // Its last samples follow a process's end.
            let settled = now() - 300;
            seen.extend(
                ended(&daemon).into_iter().filter(|(_, it)| (began + 1000..settled).contains(&it.end)),
            );
            std::thread::sleep(Duration::from_millis(random.u64(0..300)));
            killed = now();
        }
    }
    let bytes: u64 = scratch.sh("du -sB1 history | cut -f1").trim().parse().expect("a number");
    assert!(checked > 10 && bytes <= 1 << 20, "{checked} checks, {bytes} bytes");
    println!("{checked} totals of processes were the same after {times} kills");
}

#[test]
fn few_kills_count_nothing_twice_and_lose_only_the_last_seconds() {
    kill(3);
}

#[test]
#[ignore = "run by `cargo xtask kills`"]
fn two_hundred_kills() {
    kill(200);
}
