//! Go's stacks are whole and rightly named, however the program was linked. The workload is `workloads/go`.

use super::go_stacks::{PURE, WITH_C};
use super::tour;
use crate::native::expect::{assert_never, has, is_whole, with};
use crate::support::dialogue::AT_TEST_RATE;
use crate::support::{Daemon, Scratch, Stacks, Target};

/// Builds the workload with `script`, and checks its stacks.
fn check(script: &str, more: &[(&str, &str)]) -> (Scratch, Target, Daemon) {
    let scratch = Scratch::new();
    scratch.sh(&format!("cp $W/go/* .; unset GOROOT GOFLAGS; export CC=gcc CGO_ENABLED=0; {script}"));
    let mut target = Target::start(&scratch, "exec ./tour");
    let daemon = Daemon::for_pid(target.pid(), &AT_TEST_RATE);
    let deep = format!("main.main;main.deep;{}main.spin", "main.descend;".repeat(3001));
    let expected = [&PURE[..], more, &[("main.descend;main.spin", &deep)]].concat();
    let stacks = tour(&mut target, &daemon, &expected);

    assert!(with(&stacks, "main.signal;...;runtime.sigtramp").count(&[]) > 0, "{stacks}");
    assert_never(&stacks, "[unsupported Go]");
    assert_never(&stacks, "main.yield;...;runtime.schedule");
    assert_eq!(daemon.process_rows("")[0]["runtime"], "go");
    (scratch, target, daemon)
}

fn check_stripped(go: &str) {
    let (scratch, target, daemon) = check(&format!("{go} build -ldflags='-s -w' -o tour tour.go"), &[]);
    std::fs::write(scratch.path("profile"), daemon.get("/profile").1).expect("a file");
    let table = scratch.sh("go tool pprof -symbolize=none -top -lines -nodefraction=0 profile");
    let source = std::fs::read_to_string(scratch.path("tour.go")).expect("the source");
    for name in ["outer", "middle", "inner"] {
        let line = 1 + source.lines().position(|it| it.ends_with(&format!("// in {name}"))).expect("a mark");
        let remark = if name == "outer" { "" } else { " (inline)" };
        let (function, place) = (format!(" main.{name} "), format!("/tour.go:{line}{remark}"));
        assert!(
            table.lines().any(|row| row.contains(&function) && row.ends_with(&place)),
            "{place}\n{table}"
        );
    }
    let narrowed = daemon.folded("range=main.outer@tour");
    assert_eq!(narrowed.count(&[]), daemon.folded("").count(&["main.outer"]), "{narrowed}");
    let report = scratch.sh(&format!("$PROFILER doctor --pid {}", target.pid()));
    assert!(report.contains("/tour is built by Go 1.") && !report.contains("stripped"), "{report}");
}

#[test]
fn stripped_program_has_names_lines_and_inlined_frames() {
    check_stripped("go");
}

#[test]
fn so_has_one_from_the_oldest_release() {
    check_stripped("go-1.18");
}

#[test]
fn so_has_one_from_the_release_that_moved_the_inline_trees() {
    check_stripped("GOTOOLCHAIN=go1.27.1 go");
}

/// The stacks and `doctor`'s report, with nonsense in the file for a `word` of `moduledata`. The program runs
/// as ever, since the loader relocates that word.
fn with_broken_word(word: u64) -> (Stacks, String) {
    let scratch = Scratch::new();
    scratch
        .sh("cp $W/go/* .; unset GOROOT GOFLAGS; CGO_ENABLED=0 go-1.18 build -buildmode=pie -o tour tour.go");
    let mut bytes = std::fs::read(scratch.path("tour")).expect("the program");
    let elf = goblin::elf::Elf::parse(&bytes).expect("an ELF file");
    let symbol = elf.syms.iter().find(|it| elf.strtab.get_at(it.st_name) == Some("runtime.firstmoduledata"));
    let symbol = symbol.expect("the symbol");
    let section = &elf.section_headers[symbol.st_shndx];
    let offset = (symbol.st_value - section.sh_addr + section.sh_offset + 8 * word) as usize;
    bytes[offset..offset + 8].fill(1);
    std::fs::write(scratch.path("tour"), bytes).expect("the program");

    let mut target = Target::start(&scratch, "exec ./tour");
    let daemon = Daemon::for_pid(target.pid(), &AT_TEST_RATE);
    target.ask("");
    (daemon.folded(""), scratch.sh(&format!("$PROFILER doctor --pid {}", target.pid())))
}

#[test]
fn tables_that_make_no_sense_are_reported_in_the_profile_and_by_doctor() {
    const FUNCTION_NAMES: u64 = 1;
    const FUNCTION_DATA: u64 = 38;
    for (word, finding) in [
        (FUNCTION_DATA, "has Go's inline trees in an unknown"),
        (FUNCTION_NAMES, "has Go's tables in an unknown"),
    ] {
        let (stacks, report) = with_broken_word(word);
        assert!(report.contains(finding) && !report.contains("come from its own tables"), "{report}");
        let marked = stacks.count(&["[unsupported Go]", "main.spin"]);
        assert!(marked > 50 && marked == stacks.count(&["main.spin"]), "{stacks}");
    }
}

#[test]
fn calls_between_go_and_c_are_joined() {
    check("CGO_ENABLED=1 go-1.18 build -o tour", &WITH_C);
    let (_scratch, target, daemon) = check("CGO_ENABLED=1 go build -o tour", &WITH_C);

    // So they are for threads that were blocked before a daemon first saw the program.
    drop(daemon);
    let stacks = Daemon::for_pid(target.pid(), &[]).folded("type=wall&seconds=0.5");
    for (part, pattern) in [
        ("c_idle", "runtime.goexit;...;main.idleInC;...;runtime.cgocall;runtime.asmcgocall;...;c_idle"),
        ("syscall.Read", "runtime.goexit;runtime.main;main.main;syscall.Read"),
    ] {
        let found = with(&stacks, part);
        let are_true = found.0.iter().all(|(stack, _)| is_whole(stack) && has(stack, pattern));
        assert!(found.count(&[]) > 0 && are_true, "{pattern}:\n{stacks}");
    }
}

#[test]
fn position_independent_program_needs_no_section_headers() {
    let zero = "dd if=/dev/zero of=tour bs=1 seek=60 count=4 conv=notrunc";
    check(&format!("go-1.18 build -buildmode=pie -ldflags='-s -w' -o tour tour.go; {zero}"), &[]);
}

#[test]
fn pointers_that_lld_leaves_to_the_loader_are_found() {
    check("CGO_ENABLED=1 go-1.18 build -buildmode=pie -ldflags=-extldflags=-fuse-ld=lld -o tour", &WITH_C);
}
