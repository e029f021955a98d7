//! One program's known stacks, on every kind of interpreter.

use super::with_stripped_library;
use crate::support::dialogue::AT_TEST_RATE;
use crate::support::{Daemon, HERTZ, Scratch, Stacks, Target, eventually, is_named};

const SOURCE: &str = include_str!("../../workloads/ruby/tour.rb");
/// What a phase spends.
const SECONDS: f64 = 0.1;
/// At the test's rate, one sample in 3 or 4 is kept of the deepest stack, and of Ruby 3.1's threads and fibers, whose
/// stack copies are long. Over this time, chance moves their counts by about 5%.
const THINNED_SECONDS: f64 = 1.0;
const ROOT: &str = "__libc_start_main*";
const GAP: &str = "[Ruby frames left out]";
const UNKNOWN: &str = "[unknown Ruby function]";

fn such_that(stacks: &Stacks, is_kept: impl Fn(&[String]) -> bool) -> Stacks {
    Stacks(stacks.0.iter().filter(|(stack, _)| is_kept(stack)).cloned().collect())
}

fn has(stack: &[String], frame: &str) -> bool {
    stack.iter().any(|it| is_named(it, frame))
}

/// Asserts that a phase's time is below `frame`, and that its stacks have `chain` and no marker.
#[track_caller]
fn assert_phase(stacks: &Stacks, frame: &str, chain: &[&str]) {
    assert_phase_of(SECONDS, stacks, frame, chain);
}

#[track_caller]
fn assert_phase_of(seconds: f64, stacks: &Stacks, frame: &str, chain: &[&str]) {
    let phase = such_that(stacks, |stack| has(stack, frame));
    let whole = such_that(&phase, |stack| !has(stack, "[*"));
    assert!(whole.count(chain) as f64 > 0.75 * seconds * HERTZ, "too few have {chain:?}:\n{phase}\n{stacks}");
    assert!(whole.count(chain) as f64 > 0.9 * phase.count(&[]) as f64, "not all have {chain:?}:\n{phase}");
}

/// Asserts that `callee` has been sampled, and is never without the native frame `own` before it, nor with `other`.
#[track_caller]
fn assert_entered_by(stacks: &Stacks, callee: &str, own: &str, other: &str) {
    let called = such_that(stacks, |stack| has(stack, callee) && !has(stack, "[*"));
    assert!(called.count(&[]) > 0 && called.count(&[own, callee]) == called.count(&[]), "{called}");
    assert_eq!(called.count(&[other]), 0, "{called}");
}

fn tour(scratch: &Scratch, ruby: &str) {
    let mut target = Target::start(scratch, &format!("exec {ruby} $W/ruby/tour.rb"));
    // YJIT compiles what the phases share.
    target.ask("plain mixed");
    let (daemon, pid) = (Daemon::for_pid(target.pid(), &AT_TEST_RATE), target.pid());
    assert_eq!(daemon.process_rows(&format!("pid={pid}"))[0]["runtime"], "ruby");
    target.ask("plain mixed busy_calls threads fibers forks deep too_deep throws compaction after_compaction churn last");
    let stacks = eventually("the last phase", || {
        Some(daemon.folded("since=10m")).filter(|it| it.count(&["Object#last"]) > 50)
    });

    let plain = ["Object#plain", "Shop.计算", "Shop::Table#sort", "block in Object#compute", "Object#count"];
    assert_phase(&stacks, "Object#plain", &[&[ROOT, "ruby_run_node", "<main>"][..], &plain].concat());
    assert_phase(&stacks, "Object#after_compaction", &plain);
    let iterated = ["Object#mixed", "Hash#each_key", "rb_hash_foreach", "block in Object#mixed"];
    assert_phase(&stacks, "Object#mixed", &[&iterated[..], &["Zlib::Deflate.deflate", "deflate"]].concat());
    assert_phase_of(
        THINNED_SECONDS,
        &stacks,
        "Object#with_lock",
        &["block in Object#threads", "Object#with_lock", "Object#count"],
    );
    assert_phase_of(
        THINNED_SECONDS,
        &stacks,
        "Object#without_lock",
        &["Object#without_lock", "Object#pack", "deflate"],
    );
    assert_phase_of(
        THINNED_SECONDS,
        &stacks,
        "Object#in_fiber",
        &["block in Object#fibers", "Object#in_fiber", "Object#count"],
    );
    assert_phase(&stacks, "Object#in_child", &[ROOT, "Object#forks", "Object#in_child", "Object#count"]);
    assert_phase(&stacks, "Object#throws", &[ROOT, "<main>", "Object#throws", "Object#for_a_while"]);
    let descent = |levels| vec!["Object#descend"; levels];
    assert_phase(
        &stacks,
        "Object#deep",
        &[vec![ROOT, "Object#deep"], descent(200), vec!["Object#count"]].concat(),
    );
    assert_eq!(stacks.count(&[vec!["Object#deep"], descent(201)].concat()), 0);
    let cut = stacks.count(&[vec![ROOT, GAP], descent(1000), vec!["Object#count"]].concat());
    assert!(cut as f64 > 0.5 * THINNED_SECONDS * HERTZ, "{stacks}");

    assert_entered_by(&stacks, "Object#by_hash", "rb_hash_foreach", "Kernel#catch");
    assert_eq!(stacks.count(&["Object#busy_calls", "rb_hash_foreach", "Object#by_catch"]), 0, "{stacks}");
    assert_entered_by(&stacks, "block in Object#left", "rb_hash_foreach", ROOT);
    assert_entered_by(&stacks, "block in Object#right", "Kernel#catch", "rb_hash_foreach");
    assert_no_name_is_of_other_code(&stacks);
    let marked =
        such_that(&stacks, |it| it.len() < 1000 && it.iter().any(|it| it.starts_with('[') && it != UNKNOWN));
    let brief = such_that(&stacks, |it| {
        it.len() < 1000 && !has(it, "block in Object#threads") && !has(it, "Object#in_fiber")
    });
    assert!(marked.count(&[]) * 20 <= brief.count(&[]), "{marked}");

    std::fs::write(scratch.path("out.pb.gz"), daemon.get("/profile?since=10m").1).expect("a file");
    let listing = scratch.sh("go tool pprof -symbolize=none -raw out.pb.gz");
    let has_line = |function: &str, remark: &str| {
        let line = SOURCE.lines().position(|line| line.ends_with(remark)).expect(remark) + 1;
        let (name, place) = (format!(" {function} (tour.rb) "), format!("/ruby/tour.rb:{line}"));
        listing.lines().any(|it| it.contains(&name) && it.contains(&place))
    };
    assert!(has_line("Shop::Table#sort", "# calling line"), "{listing}");
    // Compiled code does not say where it is until it calls.
    assert!(has_line("Object#count", "# hot line") || ruby.contains("--yjit"), "{listing}");
}

fn assert_no_name_is_of_other_code(stacks: &Stacks) {
    let made = such_that(stacks, |stack| has(stack, "Class_*"));
    for phase in ["Object#churn", "Object#compaction"] {
        assert!(made.count(&[phase]) > 0, "no code of {phase} was read in time:\n{stacks}");
    }
    for (stack, _) in &made.0 {
        let words = stack.iter().flat_map(|frame| frame.split(|c: char| !c.is_alphanumeric() && c != '_'));
        let parts = words.filter_map(|word| word.split_once('_'));
        let own = parts.filter(|(stem, _)| ["Class", "made", "witness", "file"].contains(stem));
        let mut numbers: Vec<_> = own.map(|(_, number)| number).collect();
        numbers.dedup();
        let first_digit = if has(stack, "Object#churn") { '1' } else { '5' };
        assert!(numbers.len() == 1 && numbers[0].starts_with(first_digit), "{stack:?}");
    }
}

/// YJIT waits for 30 calls, and some of these methods have one.
const YJIT: &str = "--yjit --yjit-call-threshold=1";

#[test]
fn stripped_library_of_the_distribution() {
    tour(&Scratch::new(), "/usr/bin/ruby");
}

#[test]
fn newest_release() {
    tour(&Scratch::new(), "ruby-4.0");
}

/// It exports neither its thread's context nor `vm_exec`.
#[test]
fn newest_release_stripped_and_with_yjit() {
    let scratch = Scratch::new();
    tour(&scratch, &format!("{} {YJIT}", with_stripped_library(&scratch, "ruby-4.0").1));
}

#[test]
#[ignore = "run by `cargo xtask releases`"]
fn releases_between_and_other_compilers() {
    let others = [("3.2", ""), ("3.3", ""), ("3.3", YJIT), ("3.4", ""), ("3.4", YJIT), ("4.0", "--yjit")];
    let with_frame_pointers = format!("{YJIT} --yjit-perf=fp");
    for (release, flags) in others.into_iter().chain([("4.0", &*with_frame_pointers)]) {
        println!("{release} {flags}");
        let scratch = Scratch::new();
        tour(&scratch, &format!("{} {flags}", with_stripped_library(&scratch, &format!("ruby-{release}")).1));
    }
    tour(&Scratch::new(), &format!("/usr/bin/ruby {YJIT}"));
    tour(&Scratch::new(), "env RUBY_MN_THREADS=1 ruby-4.0");
}
