//! Every instruction of a program, as each compiler and linker builds it.

use crate::stepping::assert_steps_replay;

const NO_CFI: &str = "-fno-asynchronous-unwind-tables -fno-unwind-tables";
const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/replay/stepper.c");

/// `compiler` is a command with its flags.
fn assert_replays(compiler: &str) {
    assert_steps_replay(&format!("{compiler} '{SOURCE}' -o stepper; ./stepper"));
}

#[test]
fn every_instruction_unwinds_with_glibc() {
    for flags in ["-O2 -Wl,-z,lazy", "-O0 -no-pie", "-O2 -static", "-Os -fno-plt -fno-omit-frame-pointer"] {
        assert_replays(&format!("gcc {flags}"));
    }
}

#[test]
fn every_instruction_unwinds_through_each_linkers_lazy_stubs() {
    for flags in ["-fuse-ld=lld", "-fuse-ld=mold", "-fuse-ld=gold", "-fcf-protection -Wl,-z,ibtplt"] {
        assert_replays(&format!("gcc -O2 -Wl,-z,lazy {flags}"));
    }
}

#[test]
fn every_instruction_unwinds_with_musl() {
    for flags in ["-O2", "-O2 -static", &format!("-Os {NO_CFI}")] {
        assert_replays(&format!("musl-gcc {flags}"));
    }
}

#[test]
fn every_instruction_unwinds_in_assembly_and_in_openssl() {
    assert_replays("gcc -O2 -DASSEMBLY -Wl,--no-as-needed -l:libcrypto.so.3");
}

#[test]
fn every_instruction_unwinds_without_cfi() {
    for flags in ["-O2", "-O0", "-O3 -fno-omit-frame-pointer", "-O2 -g"] {
        assert_replays(&format!("gcc {NO_CFI} {flags}"));
    }
}
