//! Interpreters whose frames cannot be read.

use super::built;
use crate::support::{Scratch, Stacks, Target, eventually, require_root};

fn await_doctor(scratch: &Scratch, script: &str, finding: &str) {
    let target = Target::start(scratch, script);
    let doctor = format!("$PROFILER doctor --pid {}", target.pid());
    eventually(finding, || scratch.sh(&doctor).contains(finding).then_some(()));
}

#[test]
fn unknown_version_is_named_and_keeps_its_native_stacks() {
    require_root();
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 -rdynamic $W/python/future.c -o python3.99");
    let finding = "gives native stacks only: it is CPython 3.99, and this profiler-daemon knows 3.9 to 3.14";
    let log = scratch.sh("$PROFILER record --frequency 997 --output out.folded -- sh -c './python3.99 0.2; ./python3.99 0.2' 2>&1");
    assert_eq!(log.matches(finding).count(), 1, "{log}");
    let stacks = Stacks::parse(&scratch.sh("cat out.folded"));
    stacks.assert_time(&["[unsupported Python]", "_start", "main", "_PyEval_EvalFrameDefault", "spin"], 0.4);
    await_doctor(&scratch, "exec ./python3.99 600", finding);
}

#[test]
fn doctor_names_the_release_whose_frames_can_be_read() {
    for python in ["python-3.14", "python-3.14t"] {
        await_doctor(
            &Scratch::new(),
            &format!("exec {python} -c 'input()'"),
            "whose Python frames can be read",
        );
    }
}

#[test]
fn build_that_is_not_laid_out_as_its_version_says_is_reported_and_not_read() {
    let scratch = built();
    scratch.sh("ln -s $(dirname $(readlink -f $(command -v python-3.12)))/.. home; cp home/bin/python3.12 .");
    let mut bytes = std::fs::read(scratch.path("python3.12")).expect("the interpreter");
    let elf = goblin::elf::Elf::parse(&bytes).expect("an ELF file");
    let version = elf.dynsyms.iter().find(|it| elf.dynstrtab.get_at(it.st_name) == Some("Py_Version"));
    let version = version.expect("the symbol");
    let section = &elf.section_headers[version.st_shndx];
    let minor = (version.st_value - section.sh_addr + section.sh_offset + 2) as usize;
    bytes[minor] = 13;
    std::fs::write(scratch.path("python3.12"), bytes).expect("the interpreter");

    let python = "env PYTHONHOME=$PWD/home ./python3.12";
    let stacks = scratch.record(&format!("sh -c 'echo mixed mixed mixed | {python} $W/python/tour.py'"));
    stacks
        .assert_time(&["[unsupported Python]", "_PyEval_EvalFrameDefault", "call_back", "burn", "spin"], 0.3);
    let finding = "it calls itself CPython 3.13, but its code objects are not laid out as in that release";
    await_doctor(&scratch, &format!("exec {python} -c 'input()'"), finding);
}
