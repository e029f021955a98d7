//! `musl-python`: the tests of Python on musl. No registry has such a build from its makers, and building one takes
//! too long for CI.

use std::fs;
use std::process::Command;

use anyhow::Result;

use crate::command::Run;
use crate::dirs::Dirs;
use crate::scratch::Scratch;
use crate::{setup, test};

/// Builds the interpreter once, and runs the tests.
pub fn python(dirs: &Dirs) -> Result<()> {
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
    test::cargo_test(dirs, &["--test", "system"], &[])?
        .args(["--ignored", "--test-threads=1", "python::tour::musl"])
        .env("PROFILER_TEST_MUSL_PYTHON", prefix)
        .run()
}
