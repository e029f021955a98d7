//! Names do not depend on how a file is laid out.

use super::expect::{assert_always, assert_many, built, record_script, with};
use crate::support::Scratch;

#[test]
fn names_are_the_same_under_every_linker() {
    let scratch = Scratch::new();
    scratch.sh("gcc -O2 -fPIE -c $W/chain.c");
    let mut programs = Vec::new();
    for linker in ["bfd", "gold", "lld", "mold"] {
        for kind in ["pie", "no-pie", "static", "static-pie"] {
            // gold cannot make such a file.
            if (linker, kind) != ("gold", "static-pie") {
                scratch.sh(&format!("gcc -fuse-ld={linker} -{kind} chain.o -o {linker}-{kind}"));
                programs.push(format!("{linker}-{kind}"));
            }
        }
    }
    let stacks = record_script(&scratch, &format!("for it in {}; do ./$it 0.15; done", programs.join(" ")));
    for program in programs {
        let pattern = format!("{program};_start;...;main;outer;inner;spin");
        assert_always(&with(&stacks, &program), "spin", &pattern);
    }
}

#[test]
fn file_without_section_headers_is_unwound_and_keeps_its_exported_names() {
    for linker in ["bfd", "lld", "mold"] {
        let scratch = built("loader", "");
        scratch
            .sh(&format!("gcc -O2 -shared -fPIC -fuse-ld={linker} -DNAME=own $W/native/plugin.c -o bare.so"));
        let mut bytes = std::fs::read(scratch.path("bare.so")).expect("the library");
        // `e_shoff`, then `e_shnum` and `e_shstrndx`.
        bytes[40..48].fill(0);
        bytes[60..64].fill(0);
        std::fs::write(scratch.path("bare.so"), bytes).expect("the library");
        assert_many(&scratch.record("./loader load:./bare.so run"), "main;run;bare.so+0x*;bare.so+0x*");
    }
}
