//! The static binary, in a root folder without a C library.

use std::fs;

use crate::scratch;
use crate::support::{HERTZ, Scratch, Stacks};

/// A folder whose `root` has the binary and a static musl program. `./enter COMMAND` runs a command in there,
/// with the kernel's /proc and /sys.
pub fn with_empty_root() -> Scratch {
    let scratch = scratch();
    let enter = r#"#!/bin/sh
        exec unshare --mount sh -ec 'mount -t proc proc root/proc; mount -t sysfs -o ro sysfs root/sys
            exec env -i "$(command -v chroot)" root "$@"' sh "$@""#;
    fs::write(scratch.path("enter"), enter).expect("a script");
    scratch.sh("chmod +x enter; mkdir -p root/proc root/sys; cp dist/profiler-daemon root
                musl-gcc -static -O2 -fomit-frame-pointer $W/chain.c -o root/chain");
    scratch
}

#[test]
fn static_binary_profiles_a_musl_program_with_nothing_else_in_the_root() {
    let scratch = with_empty_root();
    assert_eq!(scratch.sh("find root ! -type d | sort"), "root/chain\nroot/profiler-daemon\n");
    scratch.sh(&format!("./enter /profiler-daemon record -F {HERTZ} -o /out.folded -- /chain 0.4"));
    let stacks = Stacks::parse(&scratch.sh("cat root/out.folded"));
    stacks.assert_time(&["main", "outer", "inner", "spin"], 0.4);
    assert!(stacks.share(&["[incomplete*"]) < 0.02, "{stacks}");
}
