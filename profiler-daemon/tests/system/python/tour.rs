//! One program's known stacks, on every kind of interpreter.

use super::built;
use crate::support::dialogue::AT_TEST_RATE;
use crate::support::{Daemon, HERTZ, Scratch, Stacks, Target, eventually, is_named};

const SOURCE: &str = include_str!("../../workloads/python/tour.py");
/// What a phase spends.
const SECONDS: f64 = 0.1;
const ROOT: &str = "__libc_start_main*";
const GAP: &str = "[Python frames left out]";

fn only(stacks: &Stacks, frame: &str) -> Stacks {
    Stacks(stacks.0.iter().filter(|(stack, _)| stack.iter().any(|it| is_named(it, frame))).cloned().collect())
}

/// Asserts that a phase's time is below `frame`, and that its stacks have `chain`.
#[track_caller]
fn assert_phase(stacks: &Stacks, frame: &str, chain: &[&str]) {
    let phase = only(stacks, frame);
    assert!(phase.count(chain) as f64 > 0.75 * SECONDS * HERTZ, "too few have {chain:?}:\n{phase}\n{stacks}");
    assert!(phase.share(chain) > 0.9, "not all have {chain:?}:\n{phase}");
}

/// Whether the stack has a native frame between `caller` and `callee`, if it has both.
fn is_apart(stack: &[String], caller: &str, callee: &str) -> Option<bool> {
    let place = |name: &str| stack.iter().position(|it| is_named(it, name));
    Some(place(callee)? > place(caller)? + 1)
}

fn tour(scratch: &Scratch, python: &str, minor: u8) {
    tour_from(ROOT, scratch, python, minor);
}

/// `root` is a frame that the C library puts above `main`.
fn tour_from(root: &str, scratch: &Scratch, python: &str, minor: u8) {
    let mut target = Target::start(scratch, &format!("exec {python} $W/python/tour.py"));
    target.ask("");
    let (daemon, pid) = (Daemon::for_pid(target.pid(), &AT_TEST_RATE), target.pid());
    assert_eq!(daemon.process_rows(&format!("pid={pid}"))[0]["runtime"], "cpython");
    target.ask("plain mixed busy_calls generators coroutines threads fork deep too_deep churn");
    let stacks = eventually("the last phase", || {
        Some(daemon.folded("since=10m")).filter(|it| it.count(&["churn"]) > 150)
    });

    let init = if minor < 11 { "__init__" } else { "Shape.__init__" };
    assert_phase(&stacks, "plain", &[root, "<module>", "plain", "计算", init, "compute"]);
    assert_phase(&stacks, "mixed", &["<module>", "mixed", "call_back", "called_back", "burn", "spin"]);
    assert_phase(&stacks, "generators", &["<module>", "generators", "outer_items", "inner_items", "compute"]);
    assert_phase(
        &stacks,
        "inner_task",
        &["<module>", "coroutines", "run", "outer_task", "inner_task", "compute"],
    );
    let run = if minor < 11 { "run" } else { "Thread.run" };
    assert_phase(&stacks, "with_gil", &[run, "with_gil", "compute"]);
    assert_phase(&stacks, "without_gil", &[run, "without_gil", "burn", "spin"]);
    assert_phase(&stacks, "in_child", &["<module>", "fork", "in_child", "compute"]);
    assert_phase(&stacks, "deep", &[&["<module>", "deep"][..], &["descend"; 200], &["compute"]].concat());
    assert_eq!(stacks.count(&[&["deep"][..], &["descend"; 201]].concat()), 0);
    assert!(stacks.count(&[&[root, GAP][..], &["descend"; 1000], &["compute"]].concat()) > 50, "{stacks}");
    assert!(stacks.count(&["busy_calls", "tiny"]) > 0, "{stacks}");

    assert_eq!(stacks.count(&["builtin_sorted*", "busy_calls"]), 0);
    for (stack, _) in &stacks.0 {
        assert!(is_apart(stack, "plain", "计算").is_none_or(|apart| !apart || minor < 11), "{stack:?}");
        assert_ne!(is_apart(stack, "busy_calls", "tiny"), Some(false), "{stack:?}");
        assert!(
            stack.iter().filter(|it| it.contains("__init__ (")).count() <= 1
                || is_apart(stack, "plain", "计算").is_none()
        );
        let number = |start: &str| stack.iter().find_map(|it| it.strip_prefix(start)?.split(' ').next());
        assert!(
            number("made_").zip(number("witness_")).is_none_or(|(made, witness)| made == witness),
            "{stack:?}"
        );
    }
    let gaps = Stacks(only(&stacks, GAP).0.into_iter().filter(|(stack, _)| stack.len() < 1000).collect());
    assert!(gaps.count(&[]) * 100 <= stacks.count(&[]), "{gaps}");

    std::fs::write(scratch.path("out.pb.gz"), daemon.get("/profile?since=10m").1).expect("a file");
    let listing = scratch.sh("go tool pprof -symbolize=none -raw out.pb.gz");
    for (function, remark) in [("compute", "# hot line"), (init, "# calling line")] {
        let line = SOURCE.lines().position(|line| line.ends_with(remark)).expect(remark) + 1;
        let (name, place) = (format!(" {function} (tour.py) "), format!("/python/tour.py:{line}"));
        assert!(listing.lines().any(|it| it.contains(&name) && it.contains(&place)), "no {name} at {place}");
    }
}

#[test]
fn oldest_and_newest_release() {
    [9, 14].into_iter().for_each(|minor| tour(&built(), &format!("python-3.{minor}"), minor));
}

#[test]
#[ignore = "run by `cargo xtask releases`"]
fn releases_between_with_and_without_symbols() {
    for minor in 10..=13 {
        tour(&built(), &format!("python-3.{minor}"), minor);
        tour_stripped(minor);
    }
}

#[test]
fn free_threaded_builds() {
    for minor in [13, 14] {
        tour(&built(), &format!("python-3.{minor}t"), minor);
    }
}

#[test]
fn interpreter_that_starts_after_many_pthread_keys() {
    let scratch = built();
    scratch.sh("gcc -shared -fPIC $W/python/key_hog.c -o key_hog.so");
    tour(&scratch, "env LD_PRELOAD=./key_hog.so python-3.11", 11);
}

#[test]
fn stripped_program_of_the_distribution() {
    let scratch = built();
    let minor = scratch.sh("/usr/bin/python3 -c 'import sys; print(sys.version_info[1])'");
    tour(&scratch, "/usr/bin/python3", minor.trim().parse().unwrap());
}

/// The evaluator's frames have to be told without their names.
#[test]
fn stripped_library_in_a_program_of_another_name() {
    [9, 14].into_iter().for_each(tour_stripped);
}

fn tour_stripped(minor: u8) {
    println!("3.{minor}");
    let (scratch, library) = (built(), format!("libpython3.{minor}.so.1.0"));
    scratch.sh(&format!(
        "ln -s $(dirname $(readlink -f $(command -v python-3.{minor})))/.. home
         objcopy --strip-all home/lib/{library} {library}
         gcc $W/python/embedder.c {library} -Wl,-rpath,$PWD -o embedder"
    ));
    tour(&scratch, "env PYTHONHOME=$PWD/home ./embedder", minor);
}

#[test]
#[ignore = "`cargo xtask musl-python` builds the interpreter, which takes minutes"]
fn musl_build_with_and_without_symbols() {
    let scratch = Scratch::new();
    let minor = scratch.sh(r#"ln -s "$PROFILER_TEST_MUSL_PYTHON" home; mkdir stripped
        musl-gcc -O2 -shared -fPIC $W/python/native.c -o native.so
        for library in home/lib/libpython3.*.so.1.0; do objcopy --strip-all $library stripped/${library##*/}; done
        readelf -l home/bin/python3 | grep -q ld-musl
        home/bin/python3 -c 'import sys; print(sys.version_info[1])'"#);
    let minor: u8 = minor.trim().parse().unwrap();
    // musl's `_start` has no size, and so no name.
    let root = format!("python3.{minor}+0x*");
    for python in ["home/bin/python3", "env LD_LIBRARY_PATH=$PWD/stripped home/bin/python3"] {
        tour_from(&root, &scratch, python, minor);
    }
}

#[test]
fn interpreter_is_followed_from_its_start_and_until_it_becomes_another_program() {
    let scratch = built();
    let mut target = Target::start(&scratch, "read line; exec python-3.13 -c \"$line\"");
    let (daemon, query) = (Daemon::for_pid(target.pid(), &AT_TEST_RATE), format!("pid={}", target.pid()));
    target.ask("import os; print(flush=True); input(); sum(range(10**7)); print(flush=True); input(); os.execlp('cat', 'cat')");
    assert_eq!(daemon.process_rows(&query)[0]["runtime"], "cpython");
    target.ask("");
    let stacks = daemon.folded(&query);
    assert!(stacks.count(&[ROOT, "<module>", "builtin_sum*"]) > 10, "{stacks}");
    target.tell("");
    eventually("the new program", || (daemon.process_rows(&query)[0]["runtime"] == "native").then_some(()));
}
