//! `musl-python`: the tests of Python on musl. No registry has such a build from its makers, and building one takes
//! too long for CI.

use std::fs;
use std::process::Command;

use anyhow::Result;

use crate::command::{Run, cargo, path_with};
use crate::dirs::Dirs;
use crate::scratch::Scratch;
use crate::{root, setup};

/// Builds the interpreter once, and runs the tests.
pub fn python(dirs: &Dirs) -> Result<()> {
    let as_root = root::cargo_args()?;
    setup::for_musl(dirs)?;
    let prefix = dirs.tools.join("python-musl");
    let stamp = prefix.join(".xtask-installed");
    if !stamp.exists() {
        eprintln!("xtask: building CPython against musl");
        let scratch = Scratch::new("musl")?;
        Command::new("sh")
            .current_dir(&scratch.0)
            .args(["-ec", include_str!("python.sh"), "sh"])
            .arg(&prefix)
            .run()?;
        fs::write(stamp, "")?;
    }
    cargo()
        .args(["test", "--locked", "--package", "profiler-daemon", "--test", "system"])
        .args(as_root)
        .args(["--", "--ignored", "--test-threads=1", "python::tour::musl"])
        .env("PATH", path_with(setup::folders(dirs))?)
        .env("PROFILER_TEST_MUSL_PYTHON", prefix)
        .current_dir(&dirs.root)
        .run()
}
