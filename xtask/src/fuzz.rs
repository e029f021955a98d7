//! `fuzz`: runs the targets of `profiler-daemon/src/fuzz` under libFuzzer.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::artifacts::Artifacts;
use crate::command::{Run, cargo, path_with};
use crate::dirs::Dirs;
use crate::install::apt;
use crate::{pins, setup};

/// Each target is a unit test in this module.
const MODULE: &str = "fuzz::targets::";
/// Stable rustc has no sanitizers, but it can run LLVM's pass that tells a fuzzer what was covered.
const FLAGS: [&str; 7] = [
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=3",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
    "-Clink-arg=-Wl,--undefined=LLVMFuzzerRunDriver,--export-dynamic-symbol=LLVMFuzzerRunDriver",
    "-Cdebuginfo=line-tables-only",
];

/// Runs each of `chosen`, or else every target, for `seconds`; or on the one file `input`.
pub fn run(dirs: &Dirs, chosen: &[String], seconds: u32, input: Option<&Path>) -> Result<()> {
    setup::for_tests(dirs)?;
    let binary = build(dirs, &libfuzzer()?)?;
    let list = Command::new(&binary).args(["--list", MODULE]).probe().context("cannot list the targets")?;
    let all: Vec<&str> =
        list.lines().filter_map(|line| line.strip_prefix(MODULE)?.strip_suffix(": test")).collect();
    for name in chosen {
        ensure!(all.contains(&&**name), "there is no target {name}: choose among {}", all.join(", "));
    }
    let work = match input {
        Some(file) => fs::canonicalize(file).context("cannot find --input")?.display().to_string(),
        None => format!(
            "-max_total_time={seconds}\n-print_final_stats=1\n-verbosity=0\n-print_funcs=0\ncorpus\nseeds"
        ),
    };
    let mut failed = Vec::new();
    for name in all.into_iter().filter(|name| chosen.is_empty() || chosen.iter().any(|it| it == name)) {
        let folder = dirs.target.join("fuzz").join(name);
        eprintln!("xtask: fuzzing {name} in {}", folder.display());
        for part in ["corpus", "seeds"] {
            fs::create_dir_all(folder.join(part))?;
        }
        let mut test = Command::new(&binary);
        test.args(["--exact", "--nocapture", &format!("{MODULE}{name}")]).current_dir(&folder);
        test.env("PATH", path_with([setup::bin(dirs)])?).env("PROFILER_FUZZ", format!("-timeout=60\n{work}"));
        if test.stdout(Stdio::null()).run().is_err() {
            failed.push(name);
        }
    }
    ensure!(
        failed.is_empty(),
        "mend the findings above, whose inputs are saved, from: {}",
        failed.join(", ")
    );
    Ok(())
}

fn libfuzzer() -> Result<PathBuf> {
    if let Some(archive) = env::var_os("LIBFUZZER") {
        return fs::canonicalize(archive).context("LIBFUZZER names no file: give the path of libFuzzer.a");
    }
    let archive = PathBuf::from(format!("/usr/lib/llvm-{}/lib/libFuzzer.a", pins::LLVM));
    if !archive.exists() {
        apt::install(&[&format!("libfuzzer-{}-dev", pins::LLVM)])
            .context("libFuzzer is missing: set LIBFUZZER to the path of a libFuzzer.a")?;
    }
    Ok(archive)
}

/// Builds the unit tests. The flags apply to the daemon's crate alone, so no dependency is built again.
fn build(dirs: &Dirs, libfuzzer: &Path) -> Result<PathBuf> {
    let mut command = cargo();
    command.current_dir(&dirs.root);
    command.args(["rustc", "--locked", "--package", "profiler-daemon", "--lib", "--profile", "test"]);
    command.args([Artifacts::FLAG, "--"]).args(FLAGS);
    command
        .arg(format!("-Clink-arg={}", libfuzzer.display()))
        .args(["-Clink-arg=-lstdc++", "-Clink-arg=-lc"]);
    let built = Artifacts::of(&mut command).context("cannot build the targets: mend the errors above")?;
    built.file("lib", "profiler_daemon")
}
