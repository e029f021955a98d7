//! The rules read from instructions, against the CFI of the same code and against damaged code.
//!
//! To measure other files, and list each miss: `BINARIES="a.so b" STRIDE=1`, and `--ignored whole_programs`.

use profiler_daemon::unwind::arch::instructions::analyze;
use profiler_daemon::unwind::{Code, HeuristicRule, Position};

use crate::BUILT;
use crate::truth::Binary;

const LIBRARIES: &str = "/usr/lib/aarch64-linux-gnu";
const MUSL: &str = "/usr/lib/aarch64-linux-musl/libc.so";

fn frames(build: &str) -> Binary {
    Binary::read(format!("{BUILT}/frames.{build}"))
}

#[test]
fn rules_for_compiled_programs_match_their_cfi() {
    for build in ["gnu", "gnupac", "musl"] {
        for symbols in [true, false] {
            frames(build).compare(symbols, 1).assert_within(build, 0.0, 0.01);
        }
    }
}

/// glibc's loader clears no register. Its root is told by the stack pointer, which the tests of whole programs cover.
#[test]
fn entry_points_are_roots() {
    for binary in [frames("gnupac"), frames("musl"), frames("muslbare"), Binary::read(MUSL)] {
        let found = binary.with_code(false, |code| analyze(code, binary.elf().entry, Position::Interrupted));
        assert_eq!(found, Some(HeuristicRule::Root));
    }
}

/// Overflow checks are on, so any slip panics.
#[test]
fn damaged_code_is_analyzed_at_any_address() {
    let (program, mut random) = (frames("gnupac"), fastrand::Rng::with_seed(16));
    let (_, text) = program.section(".text");
    let mut answers = 0;
    for _ in 0..400 {
        let mut bytes = text.to_vec();
        for _ in 0..1 << random.u8(..10) {
            bytes[random.usize(..text.len())] ^= 1 << random.u8(..8);
        }
        let base = random.choice([0, 1 << 47, 0_u64.wrapping_sub(text.len() as u64)]).unwrap();
        for position in [Position::Interrupted, Position::AfterCall] {
            let address = base.wrapping_add(random.u64(..=text.len() as u64) & !3);
            answers += u32::from(analyze(&Code::bare(&bytes, base), address, position).is_some());
        }
    }
    assert!(answers > 200, "only {answers} had a rule");
}

#[test]
#[ignore = "long"]
fn code_without_cfi_has_consistent_rules() {
    Binary::read(MUSL).survey(false, ".text", 7).assert_within("musl", 0.0, 0.002);
    frames("muslbare").survey(false, ".text", 1).assert_within("static musl", 0.0, 0.003);
}

#[test]
#[ignore = "long"]
fn whole_programs_get_few_wrong_rules() {
    let stride = std::env::var("STRIDE").map_or(11, |stride| stride.parse().unwrap());
    let paths = std::env::var("BINARIES").unwrap_or(format!("{LIBRARIES}/libc.so.6 /bin/sh /bin/ls"));
    for path in paths.split_whitespace() {
        let tally = Binary::read(path).compare(false, stride);
        let misses =
            [("wrong", &tally.wrong), ("unanswered", &tally.unanswered), ("lost_fp", &tally.lost_fp)];
        misses
            .iter()
            .for_each(|(kind, lines)| lines.iter().for_each(|line| println!("{kind} {path} {line}")));
        println!("{path}: {} sites, {} on another base", tally.sites, tally.other_base);
        tally.assert_within(path, 0.001, 0.01);
    }
}
