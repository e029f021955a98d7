//! Code that no compiler has written, or that something has tampered with, still has its callers and its names.

use super::expect::{
    assert_always, assert_many, assert_nearly_all_whole, assert_never, built, record_script,
};
use crate::support::dialogue::AT_TEST_RATE;
use crate::support::{Daemon, Scratch, Target};

const CHAIN: &str = "_start;...;main;outer;middle;inner;spin";

#[test]
fn assembly_of_openssl_is_whole() {
    let script = "head -c 200M /dev/zero | openssl sha512 > sum; openssl speed -seconds 1 -bytes 4096 -evp aes-256-gcm";
    assert_nearly_all_whole(&record_script(&Scratch::new(), script));
}

#[test]
fn code_of_the_jit_of_pcre2_has_its_callers() {
    // Its code cannot be read once the process has gone.
    let script = r"(seq -f 'some words and more words %g' 1500000; sleep 0.3) | grep -vP '(\w+) (\w+)\b.*\2x|\b\d{9}' > out";
    let stacks = record_script(&Scratch::new(), script);
    assert_many(&stacks, "grep;...;pcre2_match_8;...;[generated code]");
    assert_nearly_all_whole(&stacks);
}

#[test]
fn fiber_of_boost_is_whole_at_its_first_function() {
    let scratch = Scratch::new();
    scratch.sh("g++ -O2 $W/native/fibers.cpp -lboost_context -o fibers");
    let stacks = scratch.record("./fibers");
    for function in ["first", "second"] {
        let part = format!("{function};spin");
        assert_always(&stacks, &part, &format!("fibers;make_fcontext;...;{part}"));
    }
    assert_never(&stacks, "first;...;second");
}

#[test]
fn file_of_the_other_architecture_gets_a_marker_and_no_caller() {
    let stacks = built("foreign", "").record("./foreign");
    let marked = stacks
        .0
        .iter()
        .filter(|(stack, _)| stack.len() == 3 && stack[1] == "[incomplete: other architecture]");
    assert!(marked.map(|(_, count)| count).sum::<u64>() > 200, "{stacks}");
    assert_never(&stacks, "main;count");
    assert_never(&stacks, "main;foreign-copy*");
}

#[test]
fn return_probes_do_not_end_a_stack() {
    assert_always(&built("tampered", "").record("./tampered probes < /dev/null"), "spin", CHAIN);
}

#[test]
fn text_that_is_moved_to_anonymous_memory_keeps_its_names_whenever_the_daemon_starts() {
    let scratch = built("tampered", "");
    assert_always(&scratch.record("./tampered move < /dev/null"), "spin", CHAIN);

    let mut target = Target::start(&scratch, "exec ./tampered move");
    let count = format!("grep -c 'r-xp 00000000 00:00 0 *$' /proc/{}/maps || true", target.pid());
    crate::support::eventually("the move", || (scratch.sh(&count).trim() == "1").then_some(()));
    let daemon = Daemon::for_pid(target.pid(), &AT_TEST_RATE);
    target.ask("");
    assert_always(&daemon.folded(""), "spin", CHAIN);
}

#[test]
fn bpf_program_has_its_name_whether_it_is_loaded_before_the_daemon_or_after() {
    let scratch = built("own_bpf", "");
    let is_named = |frame: &String| frame.starts_with("bpf_prog_") && frame.ends_with("_squares_[k]");
    for (script, lines_before) in [("exec ./own_bpf", 1), ("read go; exec ./own_bpf", 0)] {
        let mut target = Target::start(&scratch, script);
        (0..lines_before).for_each(|_| _ = target.ask(""));
        let daemon = Daemon::for_pid(target.pid(), &AT_TEST_RATE);
        (lines_before..1).for_each(|_| target.tell("go"));
        target.ask("");
        let stacks = daemon.folded("");
        let named = super::expect::chosen(&stacks, |stack| stack.last().is_some_and(is_named));
        assert!(named.count(&["main"]) > 100, "{script}:\n{stacks}");
    }
}
