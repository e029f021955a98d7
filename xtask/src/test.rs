//! `test`: everything that must pass, apart from the lints.

use std::env;
use std::ffi::OsString;

use anyhow::Result;

use crate::command::{Run, cargo, path_with};
use crate::dirs::Dirs;
use crate::{bpf, install_check, root, setup};

/// Runs all tests, and passes `args` to each test binary.
pub fn run(dirs: &Dirs, args: &[OsString]) -> Result<()> {
    let as_root = root::cargo_args()?;
    setup::for_tests(dirs)?;
    bpf::check(dirs)?;
    cargo()
        .current_dir(&dirs.root)
        .env("PATH", path_with([setup::bin(dirs)])?)
        .args(["test", "--locked", "--no-fail-fast"])
        .args(as_root)
        .arg("--")
        .args(default_threads(args))
        .args(args)
        .run()?;
    if env::var_os("CI").is_some_and(|value| value == "true") {
        install_check::run(dirs)?;
    }
    Ok(())
}

/// Tests measure shares of CPU time, which a neighbour would skew. The harness refuses the flag twice.
fn default_threads(args: &[OsString]) -> Option<&'static str> {
    let chosen = args.iter().any(|arg| arg.to_string_lossy().starts_with("--test-threads"));
    (!chosen).then_some("--test-threads=1")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_thread_unless_the_user_chooses() {
        assert_eq!(default_threads(&["unwind".into()]), Some("--test-threads=1"));
        assert_eq!(default_threads(&["--test-threads=4".into()]), None);
        assert_eq!(default_threads(&["--test-threads".into(), "4".into()]), None);
    }
}
