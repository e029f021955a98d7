//! Ten times the usual. `cargo xtask growth` runs the ignored test, which compares three sizes.

use std::collections::HashSet;
use std::io::Write;

use super::debug_information::{INLINED, PLAIN, profile_of, with_dwarf_of};
use super::meter::Metered;
use super::{EVER, MIB, command, median};
use crate::support::{Scratch, Target};

/// What a daemon may take on a usual host. Unoptimised, the program itself is larger.
pub fn usual_mebibytes() -> u64 {
    if std::env::var_os("PROFILER_UNDER_TEST").is_some() { 64 } else { 80 }
}

/// Half of them are there before the daemon, and so are read from `/proc`.
fn crowd(kind: &str, count: u64) -> Metered {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 -pthread $W/growth/crowd.c -o crowd");
    let mut target = Target::start(&scratch, &format!("exec ./crowd {kind}"));
    command(&mut target, count / 2);
    let daemon = Metered::start(&scratch, &target, "");
    // In bursts, as a host would start them.
    (0..50).for_each(|_| command(&mut target, count / 100));
    crate::support::eventually("the whole crowd", || {
        let list = daemon.text(&format!(
            "/{kind}?{}",
            if kind == "threads" { format!("pid={}", target.pid()) } else { EVER.into() }
        ));
        let rows: Vec<serde_json::Value> = serde_json::from_str(&list).expect("a JSON array");
        (rows.len() as u64 == count + 1).then_some(())
    });
    command(&mut target, 0);
    let stacks = daemon.folded(EVER);
    assert_eq!(daemon.metric_value("profiler_events_lost_total"), 0.0);
    assert_eq!(stacks.count(&["[incomplete: overload]"]), 0, "{stacks}");
    assert!((35..65).contains(&stacks.count(&["latecomer", "spin"])), "{stacks}");
    // Each takes about 4 KiB at most.
    daemon.assert_peak_below(usual_mebibytes() + count * 4096 / MIB);
    daemon
}

/// Builds `parade`, and returns a library whose function is `name_000000`.
pub fn parade_and_library(scratch: &Scratch) -> Vec<u8> {
    scratch.sh("gcc -O2 $W/growth/parade.c -o parade
        gcc -O2 -g -shared -fPIC -Wl,--build-id=none -DNAME=name_000000 $W/native/plugin.c -o model.so");
    std::fs::read(scratch.path("model.so")).expect("a library")
}

/// Writes `model` with its function renamed after `number`, and returns the file's name.
pub fn write_variant(scratch: &Scratch, model: &[u8], number: u64) -> String {
    let (mut bytes, name) = (model.to_vec(), format!("name_{number:06}"));
    for (at, _) in model.windows(name.len()).enumerate().filter(|(_, text)| text == b"name_000000") {
        bytes[at..at + name.len()].copy_from_slice(name.as_bytes());
    }
    let file = format!("./{number}.so");
    std::fs::write(scratch.path(&file), bytes).expect("a library");
    file
}

fn binaries(count: u64) -> Metered {
    let scratch = Scratch::new();
    let model = parade_and_library(&scratch);
    let mut target = Target::start(&scratch, "exec ./parade");
    let daemon = Metered::start(&scratch, &target, "--frequency 997");
    let mut descriptors = Vec::new();
    for number in 1..=count {
        let file = write_variant(&scratch, &model, number);
        writeln!(target.0.stdin.as_ref().expect("a pipe"), "{file} 0.002").expect("a living target");
        if number % 100 == 0 {
            command(&mut target, "pause 0");
            daemon.text("/processes");
            descriptors.push(daemon.descriptors());
        }
    }
    command(&mut target, format!("{} 0.1 end 0", write_variant(&scratch, &model, count + 1)));
    let last = format!("name_{:06}", count + 1);
    let stacks = crate::support::eventually("the last name", || {
        Some(daemon.folded(EVER)).filter(|stacks| stacks.count(&["main", "run", &last, "spin"]) > 50)
    });
    let frames = stacks.0.iter().flat_map(|(stack, _)| stack);
    let named = frames.filter(|name| name.starts_with("name_")).collect::<HashSet<_>>().len() as u64;
    assert!(named > count * 9 / 10, "only {named} of {count} have their names:\n{stacks}");
    assert!(descriptors.iter().all(|&open| open < 192), "{descriptors:?}");
    daemon.assert_peak_below(usual_mebibytes());
    daemon
}

fn stacks(count: u64) -> Metered {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 -fno-ipa-icf $W/native/distinct.c -o distinct");
    let mut target = Target::start(&scratch, "read go; ./distinct; echo ready; read end");
    // It scatters its samples for 6.4 seconds.
    let daemon = Metered::start(&scratch, &target, &format!("--frequency {}", count / 5 - 3));
    command(&mut target, "go");
    let stacks = daemon.folded(EVER);
    assert!(stacks.0.len() as u64 > count, "only {} stacks", stacks.0.len());
    assert!((stacks.share(&["main", "hot"]) - 0.2).abs() < 0.02, "{stacks}");
    assert_eq!(daemon.get(&format!("/profile?{EVER}")).0, 200);
    assert_eq!([daemon.shed("reply"), daemon.shed("history")], [0.0; 2]);
    daemon.assert_peak_below(daemon.budget() / MIB);
    daemon
}

fn debug_information(mebibytes: u64) -> Metered {
    let scratch = with_dwarf_of(mebibytes * MIB);
    let (daemon, stacks) = profile_of(&scratch, "");
    assert!(stacks.count(PLAIN) > 100 && stacks.count(INLINED) == 0, "{stacks}");
    daemon.assert_peak_below(usual_mebibytes());
    daemon
}

fn debug_information_with_room(mebibytes: u64) -> Metered {
    let scratch = with_dwarf_of(mebibytes * MIB);
    // A virtual machine's host backs a page only when it is used. That takes five times as long as the guest's own
    // fault, and the guest charges it to whoever comes first.
    drop(std::hint::black_box(vec![1_u8; (3 * mebibytes * MIB) as usize]));
    let (daemon, stacks) = profile_of(&scratch, "--memory 8GiB");
    assert!(stacks.count(INLINED) > 100, "{stacks}");
    daemon.assert_peak_below(8 << 10);
    daemon
}

#[test]
fn five_thousand_processes_are_all_followed() {
    crowd("processes", 5000);
}

#[test]
fn ten_thousand_threads_are_all_followed() {
    crowd("threads", 10_000);
}

#[test]
fn two_thousand_binaries_are_named_with_256_descriptors() {
    binaries(2000);
}

/// Each figure is the median of this many runs, so that the verdict needs no allowance for noise.
const RUNS: usize = 5;

/// A cost at the usual size of a job, and at five and ten times that.
type Costs = [f64; 3];

/// The start is most of the small run, so only what a run adds to that counts. The large one adds 2.25 times
/// as much as the half if cost is linear, and 4.1 times if it is quadratic.
fn is_linear([small, half, large]: Costs) -> bool {
    large - small <= 3.0 * (half - small)
}

fn is_constant([small, half, large]: Costs) -> bool {
    half.max(large) <= 1.25 * small
}

#[test]
fn quadratic_cost_is_refused_however_small() {
    let costs = |power, at_most| [0.1_f64, 0.5, 1.0].map(|size| 0.2 + at_most * size.powi(power));
    assert!([0.001, 0.3, 100.0].iter().all(|&it| is_linear(costs(1, it)) && !is_linear(costs(2, it))));
}

#[test]
#[ignore = "a benchmark: cargo xtask growth"]
fn cost_grows_no_faster_than_the_job() {
    type Case = (&'static str, u64, fn(u64) -> Metered, fn(Costs) -> bool);
    let cases: [Case; 6] = [
        ("processes", 500, |count| crowd("processes", count), is_linear),
        ("threads", 1000, |count| crowd("threads", count), is_linear),
        ("binaries", 200, binaries, is_linear),
        ("stacks", 10_000, stacks, is_linear),
        ("MiB of DWARF that is left out", 103, debug_information, is_constant),
        ("MiB of DWARF, with --memory 8GiB", 103, debug_information_with_room, is_linear),
    ];
    let chosen = std::env::var("PROFILER_GROWTH_CASE").unwrap_or_default();
    let cases: Vec<_> = cases.into_iter().filter(|case| case.0.contains(&chosen)).collect();
    assert!(!cases.is_empty(), "no case has {chosen:?} in its name");
    let mut steep = Vec::new();
    for (name, usual, run, is_right) in cases {
        let sizes = [usual, usual * 5, usual * 10];
        let measure = |daemon: Metered| [daemon.cpu_time().as_secs_f64(), daemon.peak() as f64 / MIB as f64];
        // The sizes take turns, so that a slow minute of the machine touches them alike.
        let runs = [(); RUNS].map(|()| sizes.map(|size| measure(run(size))));
        for (figure, unit) in ["s of CPU time", "MiB at most"].into_iter().enumerate() {
            let costs = [0, 1, 2].map(|size| median(&runs.map(|run| run[size][figure])));
            println!("{sizes:?} {name}: {costs:.2?} {unit}");
            steep.extend((!is_right(costs)).then_some((name, unit)));
        }
    }
    assert!(steep.is_empty(), "these grow faster than the job: {steep:?}");
}
