//! `cargo xtask soak`: processes, threads, JVMs, binaries and queries come and go, and nothing accumulates.

use std::time::{Duration, Instant};

use super::meter::Metered;
use super::scale::{parade_and_library, usual_mebibytes, write_variant};
use super::{EVER, MIB, command, median};
use crate::support::replies::FORMATS;
use crate::support::{Scratch, Target};

/// History is this short so that it is full, and stops growing, in the first quarter.
const HISTORY: &str = "1m";
const ROUND: Duration = Duration::from_millis(250);
/// How far the last quarter may be above the second. Over the usual 20 minutes, the heap's is 4.5 MiB an hour.
const HEAP_SLACK_MIB: f64 = 0.75;
/// The allocator's free blocks, the pages of binaries and the symbol cache rise and fall by about this much.
const MEMORY_SLACK_MIB: f64 = 2.0;
const DESCRIPTOR_SLACK: f64 = 8.0;

/// One JVM stays. Another begins every half minute, and a few processes and 20 threads every second.
const LOAD: &str = "java='java-21 -Xmx48m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 Busy'
    $java 1000000 &
    while true; do $java 30; done &
    while true; do echo 20 | ./crowd threads; echo 3 | ./crowd processes; sleep 1; done > /dev/null &
    exec ./parade";

/// The MiB that the daemon has allocated, by the allocator's own count, in which a small leak stands out.
///
/// The symbol cache is left out. It has a bound of its own, and rises towards that for as long as samples reach
/// debug information that was not parsed before.
fn heap_besides_symbols(scratch: &Scratch, daemon: &Metered) -> f64 {
    let heap = std::fs::read_to_string(scratch.path("heap")).expect("a daemon that is linked dynamically");
    let symbols =
        daemon.metric_value("profiler_memory_bytes{part=\"symbols\"}") - daemon.memory_files() as f64;
    (heap.parse::<f64>().expect("a number") - symbols) / MIB as f64
}

#[test]
#[ignore = "a benchmark: cargo xtask soak"]
fn memory_and_descriptors_stay_flat() {
    let minutes = std::env::var("PROFILER_SOAK_MINUTES").map_or(20, |it| it.parse().expect("minutes"));
    let scratch = Scratch::new();
    let model = parade_and_library(&scratch);
    scratch
        .sh("gcc -O2 -pthread $W/growth/crowd.c -o crowd; javac --release 8 -nowarn -d . $W/growth/Busy.java
        gcc -O2 -pthread -shared -fPIC $W/growth/heap.c -o heap.so");
    let mut target = Target::start(&scratch, LOAD);
    let flags = format!("--history {HISTORY} --frequency 997");
    let daemon = Metered::with_variables(&scratch, &target, "LD_PRELOAD=./heap.so", &flags);

    let (began, mut rounds) = (Instant::now(), 0);
    let [mut heap, mut memory, mut descriptors] = [(); 3].map(|()| Vec::new());
    while began.elapsed() < Duration::from_mins(minutes) {
        rounds += 1;
        let file = write_variant(&scratch, &model, rounds);
        command(&mut target, format!("{file} 0.005 done 0"));
        std::thread::sleep(ROUND);
        std::fs::remove_file(scratch.path(file)).expect("the library");
        if rounds % 20 == 0 {
            heap.push(heap_besides_symbols(&scratch, &daemon));
            memory.push(daemon.memory() as f64 / MIB as f64);
            descriptors.push(daemon.descriptors() as f64);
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
                "{:5} s: {mebibytes:.1} MiB ({}), heap {:.2}, {open} descriptors, {} threads, {} processes followed",
                began.elapsed().as_secs(),
                parts.join(", "),
                median(&heap[heap.len() - 12..]),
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
    let (usual, mut rising) = (median(&memory), Vec::new());
    for (name, values, slack) in [
        ("MiB of heap", heap, HEAP_SLACK_MIB),
        ("MiB of memory", memory, MEMORY_SLACK_MIB),
        ("descriptors", descriptors, DESCRIPTOR_SLACK),
    ] {
        let quarters: Vec<f64> = values.chunks(values.len().div_ceil(4)).map(median).collect();
        println!("median {name} in each quarter: {quarters:.2?}");
        rising.extend((quarters[3] > quarters[1] + slack).then_some(name));
    }
    assert!(rising.is_empty(), "these grow: {rising:?}");
    assert!(usual < usual_mebibytes() as f64, "it usually takes {usual:.1} MiB");
    // The peak is that of the largest answer.
    daemon.assert_peak_below(daemon.budget() / MIB);
}
