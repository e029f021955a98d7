//! `growth`, `soak` and `kills`: the system tests that are too long for CI. The first two measure an optimised daemon.
//! docs/figures.md has the method.

use std::path::{self, PathBuf};

use anyhow::Result;

use crate::command::{Run, cargo, path_with};
use crate::dirs::Dirs;
use crate::{root, setup};

/// The daemon to measure.
#[derive(Debug, clap::Args)]
pub struct Subject {
    /// Measure this profiler-daemon instead of building one
    #[arg(long, value_name = "FILE")]
    daemon: Option<PathBuf>,
}

/// Prints time and memory at the usual size and at ten times that, for the cases with `word` in their names.
pub fn growth(dirs: &Dirs, subject: Subject, word: &str) -> Result<()> {
    run(dirs, subject, "growth::scale::", ("PROFILER_GROWTH_CASE", word))
}

/// Fails unless memory and descriptors stay flat for `minutes`.
pub fn soak(dirs: &Dirs, subject: Subject, minutes: u32) -> Result<()> {
    run(dirs, subject, "growth::soak::", ("PROFILER_SOAK_MINUTES", &minutes.to_string()))
}

/// Fails unless history is right after each of 200 kills.
pub fn kills(dirs: &Dirs) -> Result<()> {
    crate::test::run(dirs, &["--ignored", "--nocapture", "store::kills::"].map(Into::into), false)
}

fn run(dirs: &Dirs, subject: Subject, test: &str, (setting, value): (&str, &str)) -> Result<()> {
    let as_root = root::cargo_args()?;
    setup::for_tests(dirs)?;
    let package = ["--locked", "--package", "profiler-daemon"];
    if subject.daemon.is_none() {
        cargo().args(["build", "--release"]).args(package).current_dir(&dirs.root).run()?;
    }
    let daemon = subject.daemon.unwrap_or_else(|| dirs.target.join("release/profiler-daemon"));
    cargo()
        .args(["test", "--test", "system"])
        .args(package)
        .args(as_root)
        .args(["--", "--ignored", "--nocapture", test])
        .env("PROFILER_UNDER_TEST", path::absolute(daemon)?)
        .env(setting, value)
        .env("PATH", path_with([setup::bin(dirs)])?)
        .current_dir(&dirs.root)
        .run()
}
