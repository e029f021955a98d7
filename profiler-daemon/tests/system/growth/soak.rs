//! `cargo xtask soak`: processes, threads, JVMs, binaries and queries come and go, and nothing accumulates.

use std::time::{Duration, Instant};

use super::meter::Metered;
use super::scale::{parade_and_library, write_variant};
use super::{EVER, MIB, command};
use crate::support::replies::FORMATS;
use crate::support::{Scratch, Target};

/// History is this short so that it is full, and stops growing, in the first quarter.
const HISTORY: &str = "1m";
const ROUND: Duration = Duration::from_millis(250);
/// The allocator's slack and the pages of binaries rise and fall by about this much.
const SLACK_BYTES: u64 = 2 * MIB;
const SLACK_DESCRIPTORS: u64 = 8;

/// One JVM stays. Another begins every half minute, and a few processes and 20 threads every second.
const LOAD: &str = "java='java-21 -Xmx48m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 Busy'
    $java 1000000 &
    while true; do $java 30; done &
    while true; do echo 20 | ./crowd threads; echo 3 | ./crowd processes; sleep 1; done > /dev/null &
    exec ./parade";

fn median(values: &[u64]) -> u64 {
    let mut sorted = values.to_vec();
    sorted.sort_unstable();
    sorted[sorted.len() / 2]
}

#[test]
#[ignore = "a benchmark: cargo xtask soak"]
fn memory_and_descriptors_stay_flat() {
    let minutes = std::env::var("PROFILER_SOAK_MINUTES").map_or(20, |it| it.parse().expect("minutes"));
    let scratch = Scratch::new();
    let model = parade_and_library(&scratch);
    scratch.sh(
        "gcc -O2 -pthread $W/growth/crowd.c -o crowd; javac --release 8 -nowarn -d . $W/growth/Busy.java",
    );
    let mut target = Target::start(&scratch, LOAD);
    let daemon = Metered::start(&scratch, &target, &format!("--history {HISTORY} --frequency 997"));

    let (began, mut memory, mut descriptors, mut rounds) = (Instant::now(), Vec::new(), Vec::new(), 0);
    while began.elapsed() < Duration::from_mins(minutes) {
        rounds += 1;
        let file = write_variant(&scratch, &model, rounds);
        command(&mut target, format!("{file} 0.005 done 0"));
        std::thread::sleep(ROUND);
        std::fs::remove_file(scratch.path(file)).expect("the library");
        if rounds % 20 == 0 {
            memory.push(daemon.memory());
            descriptors.push(daemon.descriptors());
            let (format, _) = FORMATS[memory.len() % FORMATS.len()];
            let profile = format!("/profile?format={format}&{EVER}");
            for path in
                [&profile, "/processes", "/threads?comm=java-21", "/profile?seconds=0.1&frequency=199"]
            {
                assert_eq!(daemon.get(path).0, 200, "{path}");
            }
        }
        if rounds % 240 == 0 {
            let (mebibytes, open) = (daemon.memory() as f64 / MIB as f64, daemon.descriptors());
            let parts = ["files", "history", "symbols", "unwinding", "other"].map(|part| {
                let bytes = daemon.metric_value(&format!("profiler_memory_bytes{{part=\"{part}\"}}"));
                format!("{part} {:.1}", bytes / MIB as f64)
            });
            println!(
                "{:5} s: {mebibytes:.1} MiB ({}), {open} descriptors, {} threads, {} processes followed",
                began.elapsed().as_secs(),
                parts.join(", "),
                daemon.threads(),
                daemon.metric_value("profiler_processes")
            );
        }
    }

    let stacks = daemon.folded("since=20s");
    assert!(stacks.count(&["Busy.work"]) > 0 && stacks.count(&["main", "run", "name_*"]) > 0, "{stacks}");
    println!(
        "{rounds} binaries; {:.1} s of CPU time\n{}",
        daemon.cpu_time().as_secs_f64(),
        daemon.memory_metrics()
    );
    assert!(median(&memory) < 64 * MIB, "it usually takes {} MiB", median(&memory) / MIB);
    for (name, values, slack) in
        [("bytes", memory, SLACK_BYTES), ("descriptors", descriptors, SLACK_DESCRIPTORS)]
    {
        let quarters: Vec<u64> = values.chunks(values.len().div_ceil(4)).map(median).collect();
        println!("median {name} in each quarter: {quarters:?}");
        assert!(quarters[3] <= quarters[1] + slack, "the {name} grow");
    }
    // The peak is that of the largest answer.
    daemon.assert_peak_below(128);
}
