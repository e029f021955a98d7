//! Compares the rules read from instructions with the CFI that compilers wrote for the same code.
//!
//! To measure other files, and list each miss:
//! `BINARIES="a.so b" STRIDE=1 cargo test --test instructions -- --nocapture whole_programs`

#[path = "instructions/x86_64.rs"]
mod arch;
#[path = "instructions/truth.rs"]
mod truth;

use std::process::Command;

use profiler_daemon::unwind::HeuristicRule;
use profiler_daemon::unwind::Position;
use profiler_daemon::unwind::arch::Register;
use profiler_daemon::unwind::arch::instructions::analyze;
use truth::Binary;

/// Builds `frames.c`.
fn compile(compiler: &str, flags: &str) -> Binary {
    let folder = tempfile::tempdir().expect("there is a temporary folder");
    let program = folder.path().join("frames");
    let status = Command::new(compiler)
        .args(flags.split_whitespace())
        .args([concat!(env!("CARGO_MANIFEST_DIR"), "/tests/instructions/frames.c"), "-o"])
        .arg(&program)
        .status()
        .unwrap_or_else(|error| panic!("cannot run {compiler}: {error}"));
    assert!(status.success(), "{compiler} {flags} failed");
    Binary::read(program)
}

/// The file that this process has mapped under a name that holds `name`.
fn mapped_library(name: &str) -> Binary {
    let maps = std::fs::read_to_string("/proc/self/maps").expect("/proc is mounted");
    let path = maps.split_whitespace().find(|field| field.starts_with('/') && field.contains(name));
    Binary::read(path.unwrap_or_else(|| panic!("{name} is not mapped")))
}

#[test]
fn rules_for_compiled_programs_match_their_cfi() {
    for (compiler, flags) in [
        ("gcc", "-O0"),
        ("gcc", "-O2"),
        ("gcc", "-Os -fno-plt"),
        ("gcc", "-O2 -fno-pie -no-pie -fno-omit-frame-pointer"),
        ("gcc", "-O3 -fstack-clash-protection -fstack-protector-strong -fcf-protection"),
        ("musl-gcc", "-Os -fstack-protector-strong"),
        ("musl-gcc", "-O2 -static"),
    ] {
        let program = compile(compiler, flags);
        for symbols in [true, false] {
            program.compare(symbols, 1).assert_within(&format!("{compiler} {flags}"), 0.0, 0.01);
        }
    }
}

#[test]
fn rules_for_the_c_library_match_its_cfi() {
    // Some of glibc's assembly pushes registers without saying so in its CFI, and counts as wrong here.
    mapped_library("/libc.so").compare(false, 23).assert_within("libc", 0.001, 0.005);
}

#[test]
fn musl_has_consistent_rules_nearly_everywhere() {
    let program = compile("musl-gcc", "-O2");
    let musl = Binary::read(program.elf().interpreter.unwrap());
    musl.survey(false, ".text", 7).assert_within("musl", 0.0, 0.001);
}

#[test]
fn static_musl_program_without_cfi_has_consistent_rules() {
    let program = compile("musl-gcc", "-Os -static -fno-asynchronous-unwind-tables");
    program.survey(false, ".text", 1).assert_within("static musl", 0.0, 0.003);
}

#[test]
fn entry_points_are_roots() {
    let programs = [compile("gcc", "-O1"), compile("musl-gcc", "-O1"), compile("musl-gcc", "-O1 -static")];
    let loaders: Vec<_> = programs.iter().filter_map(|it| it.elf().interpreter.map(Binary::read)).collect();
    assert_eq!(loaders.len(), 2);
    for binary in programs.iter().chain(&loaders) {
        let found = binary.with_code(false, |code| analyze(code, binary.elf().entry, Position::Interrupted));
        assert_eq!(found, Some(HeuristicRule::Root));
    }
}

#[test]
fn lazy_plt_counts_its_pushes() {
    let program = compile("gcc", "-O1 -fcf-protection=none -Wl,-z,lazy");
    let (plt, _) = program.section(".plt");
    // The header's push and jump, then the first entry's jump, push and jump.
    for (distance, offset) in [(0, 16), (6, 24), (16, 8), (22, 8), (27, 16)] {
        let found = program.with_code(false, |code| analyze(code, plt + distance, Position::Interrupted));
        let Some(HeuristicRule::Frame(rule)) = found else { panic!("{found:?} at {distance}") };
        assert_eq!((rule.base, rule.offset), (Register::SP, offset), "at {distance}");
    }
}

#[test]
fn whole_programs_get_few_wrong_rules() {
    let stride = std::env::var("STRIDE").map_or(7, |stride| stride.parse().unwrap());
    let paths = std::env::var("BINARIES").unwrap_or("/bin/sh /bin/ls /bin/sed".into());
    let (mut sites, mut wrong, mut unanswered) = (0, 0, 0);
    for path in paths.split_whitespace() {
        let binary = Binary::read(path);
        let has_cfi = binary.section(".eh_frame").1.len() > 1000;
        for symbols in [true, false] {
            let began = std::time::Instant::now();
            let tally = if has_cfi {
                binary.compare(symbols, stride)
            } else {
                binary.survey(symbols, ".text", stride)
            };
            tally.wrong.iter().for_each(|line| println!("wrong {path} {symbols} {line}"));
            tally.unanswered.iter().for_each(|line| println!("unanswered {path} {symbols} {line}"));
            tally.lost_fp.iter().for_each(|line| println!("lost_fp {path} {symbols} {line}"));
            println!(
                "total {path} symbols={symbols} sites={} wrong={} unanswered={} lost_fp={} other_base={} {:?}/site",
                tally.sites,
                tally.wrong.len(),
                tally.unanswered.len(),
                tally.lost_fp.len(),
                tally.other_base,
                began.elapsed() / tally.sites.max(1) as u32
            );
            sites += tally.sites;
            wrong += tally.wrong.len();
            unanswered += tally.unanswered.len();
        }
    }
    assert!(sites >= 1000, "{paths:?} have only {sites} sites");
    assert!(wrong <= sites / 1000, "{wrong} wrong of {sites}");
    assert!(unanswered <= sites / 100, "{unanswered} unanswered of {sites}");
}
