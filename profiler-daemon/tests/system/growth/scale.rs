//! Ten times the usual. `cargo xtask growth` runs the ignored test, which compares three sizes.

use std::collections::HashSet;
use std::io::Write;

use super::debug_information::{INLINED, PLAIN, profile_of, with_dwarf_of};
use super::meter::Metered;
use super::{EVER, MIB, command};
use crate::support::{Scratch, Target};

/// What a daemon may take on a usual host. Unoptimised, the program itself is larger.
fn usual_mebibytes() -> u64 {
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
    // The bursts can overflow perf's records, and then stacks are marked for up to a second.
    let late = || daemon.folded(EVER).count(&["latecomer", "spin"]);
    let found = (0..4).map(|_| {
        let before = late();
        command(&mut target, 0);
        late() - before
    });
    assert!({ found }.any(|count| (35..65).contains(&count)), "{}", daemon.folded(EVER));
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
    // It scatters its samples for 6.4 seconds. Within the default budget, some of 100,000 stacks would give way.
    let daemon = Metered::start(&scratch, &target, &format!("--memory 256MiB --frequency {}", count / 5 - 3));
    command(&mut target, "go");
    let stacks = daemon.folded(EVER);
    assert!(stacks.0.len() as u64 > count, "only {} stacks", stacks.0.len());
    assert!((stacks.share(&["main", "hot"]) - 0.2).abs() < 0.02, "{stacks}");
    assert_eq!(daemon.get(&format!("/profile?{EVER}")).0, 200);
    assert_eq!(daemon.shed("reply"), 0.0);
    daemon.assert_peak_below(256);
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

#[test]
#[ignore = "a benchmark: cargo xtask growth"]
fn cost_grows_no_faster_than_the_job() {
    type Case = (&'static str, u64, fn(u64) -> Metered);
    let cases: [Case; 6] = [
        ("processes", 500, |count| crowd("processes", count)),
        ("threads", 1000, |count| crowd("threads", count)),
        ("binaries", 200, binaries),
        ("stacks, with --memory 256MiB", 10_000, stacks),
        ("MiB of DWARF", 103, debug_information),
        ("MiB of DWARF, with --memory 8GiB", 103, debug_information_with_room),
    ];
    let chosen = std::env::var("PROFILER_GROWTH_CASE").unwrap_or_default();
    let mut steep = Vec::new();
    for (name, usual, run) in cases.into_iter().filter(|case| case.0.contains(&chosen)) {
        let [small, half, large] = [usual, usual * 5, usual * 10].map(|size| {
            let daemon = run(size);
            let (seconds, peak) = (daemon.cpu_time().as_secs_f64(), daemon.peak() as f64 / MIB as f64);
            println!("{size:>7} {name}: {seconds:.2} s of CPU time, at most {peak:.1} MiB");
            [seconds, peak]
        });
        // The start is most of the small run, so only what a run adds to that counts. The large one adds 2.25 times
        // as much as the half if cost is linear, and 4.1 times if it is quadratic.
        for (index, what, noise) in [(0, "time", 0.2), (1, "memory", 4.0)] {
            let added = |run: [f64; 2]| (run[index] - small[index]).max(0.0);
            steep.extend((added(large) > 3.0 * added(half) + noise).then_some((name, what)));
        }
    }
    assert!(steep.is_empty(), "these grow faster than the job: {steep:?}");
}
