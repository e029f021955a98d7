//! Interpreters whose frames cannot be read.

use super::with_stripped_library;
use crate::support::{Scratch, Target};

/// What `doctor` says of `ruby`.
fn doctor(scratch: &Scratch, ruby: &str) -> String {
    let mut target = Target::start(scratch, &format!("exec {ruby} $W/ruby/tour.rb"));
    target.ask("");
    scratch.sh(&format!("$PROFILER doctor --pid {}", target.pid()))
}

/// Asserts what becomes of a Ruby 4.0 whose library says that it is `version`.
fn assert_native_only(version: &[u8; 3], finding: &str) {
    let scratch = Scratch::new();
    let (library, ruby) = with_stripped_library(&scratch, "ruby-4.0");
    let mut bytes = std::fs::read(scratch.path(&library)).expect("the library");
    let elf = goblin::elf::Elf::parse(&bytes).expect("an ELF file");
    let symbol = elf.dynsyms.iter().find(|it| elf.dynstrtab.get_at(it.st_name) == Some("ruby_version"));
    let symbol = symbol.expect("the symbol");
    let section = &elf.section_headers[symbol.st_shndx];
    let start = (symbol.st_value - section.sh_addr + section.sh_offset) as usize;
    bytes[start..start + version.len()].copy_from_slice(version);
    std::fs::write(scratch.path(&library), bytes).expect("the library");

    let stacks = scratch.record(&format!("sh -c \"echo mixed mixed mixed | {ruby} $W/ruby/tour.rb\""));
    stacks.assert_time(&["[unsupported Ruby]", "ruby_run_node", "rb_hash_foreach", "deflate"], 0.3);
    assert_eq!(
        stacks.count(&["Object#*"]) + stacks.count(&["[Ruby*"]) + stacks.count(&["[unknown Ruby*"]),
        0
    );
    let report = doctor(&scratch, &ruby);
    assert!(
        report.lines().any(|it| it.contains("gives native stacks only") && it.contains(finding)),
        "{report}"
    );
}

#[test]
fn unknown_version_is_named_and_keeps_its_native_stacks() {
    assert_native_only(b"9.7", "it is CRuby 9.7.");
}

#[test]
fn build_that_is_not_laid_out_as_its_version_says_is_reported_and_not_read() {
    assert_native_only(b"3.2", "but its frames are not laid out as in that release");
    assert_native_only(b"3.4", "but its classes are not laid out as in that release");
}

#[test]
fn doctor_names_a_known_version_and_asks_for_no_perf_map() {
    let report = doctor(&Scratch::new(), "ruby-4.0 --yjit --yjit-call-threshold=1");
    assert!(report.contains("it runs CRuby 4.0.") && !report.contains("[generated code]"), "{report}");
}
