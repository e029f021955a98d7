//! Builds the files that serve as seeds.

use std::process::Command;

use tempfile::TempDir;

/// Compiler flags that each give other tables, or other code.
pub const FLAGS: [&str; 7] = [
    "-O2",
    "-O2 -fno-plt -fno-asynchronous-unwind-tables -Wl,--hash-style=sysv",
    "-O2 -fcf-protection -Wl,-z,ibtplt,-z,now,--no-eh-frame-hdr",
    "-O0 -fno-asynchronous-unwind-tables -g",
    "-O2 -fno-asynchronous-unwind-tables -g -gz",
    "-O2 -g -gdwarf-4",
    "-O2 -m32",
];

/// A folder in which `script` has run, with `$W` for the folder of the sources.
pub fn built(script: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    let sources = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads/fuzz");
    let status = Command::new("sh").args(["-ec", script]).env("W", sources).current_dir(&folder).status();
    assert!(status.unwrap().success(), "{script}");
    folder
}

/// A library of a few KiB without padding, so that most edits hit something.
pub fn library(flags: &str) -> Vec<u8> {
    let folder = built(&format!(
        "gcc {flags} -shared -fPIC -nostdlib -Wl,--build-id,-z,noseparate-code,-z,norelro $W/sample.c -o lib
         objcopy --add-gnu-debuglink=lib lib"
    ));
    std::fs::read(folder.path().join("lib")).unwrap()
}
