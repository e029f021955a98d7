//! `test`: everything that must pass.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::{self, ScopedJoinHandle};

use anyhow::Result;

use crate::arch::Arch;
use crate::artifacts::Artifacts;
use crate::command::{Run, cargo, path_with};
use crate::dirs::Dirs;
use crate::{arm, bpf, dist, install_check, lint, root, setup, vm};

/// Runs all tests, and passes `args` to each test binary. With any, it leaves out what takes minutes to build.
pub fn run(dirs: &Dirs, args: &[OsString], with_lint: bool) -> Result<()> {
    let mut tests = cargo_test(dirs, &[], args)?;
    tests.args(default_threads(args));
    setup::for_daemon(dirs)?;
    thread::scope(|scope| {
        // The set-up mostly waits for downloads.
        let built = scope.spawn(|| cargo_test(dirs, &["--no-run"], &[])?.run());
        tests.env("PROFILER_TEST_KOKKOS", prepare(dirs, args.is_empty())?);
        if !args.is_empty() {
            return outcome(built).and_then(|()| tests.run());
        }
        // The tests run one at a time, and leave enough of the machine idle for the other builds.
        let others = scope.spawn(move || {
            use_only_idle_time();
            // The rest would lock the folder that the tests are being built in, so this comes first.
            let installed = install_check::install(dirs)?;
            if with_lint {
                lint::run(dirs)?;
            }
            anyhow::Ok((installed, package_for_tests(dirs)?))
        });
        let tested = outcome(built).and_then(|()| tests.run());
        tested.inspect_err(|error| eprintln!("xtask: {error:#}; waiting for the builds"))?;
        let (installed, (dist, for_arm)) = outcome(others)?;
        let on_arm = scope.spawn(move || arm::run_briefly(dirs, &for_arm));
        let packages = test_packages(dirs, &dist, args);
        outcome(on_arm).and(packages)?;
        install_check::check(dirs, &installed)
    })
}

/// Installs what the tests need, with the packages' and the guests' if `is_whole`. Returns the Kokkos Tools library.
fn prepare(dirs: &Dirs, is_whole: bool) -> Result<PathBuf> {
    setup::for_tests(dirs)?;
    if is_whole {
        setup::for_dist(dirs)?;
        setup::for_dist_tests(dirs)?;
        arm::prepare(dirs)?;
        vm::prepare(dirs)?;
    }
    bpf::check(dirs)?;
    dist::kokkos_library(dirs, Arch::HOST)
}

fn outcome<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// The folder of the packages, and what the aarch64 guest runs.
fn package_for_tests(dirs: &Dirs) -> Result<(PathBuf, arm::Built)> {
    let built =
        Artifacts::of(&mut cargo_test(dirs, &["--no-run", "--test", "packages", Artifacts::FLAG], &[])?)?;
    let for_arm = arm::build(dirs)?;
    Ok((dist::for_tests(dirs, &built.file("lib", "profiler_daemon")?, &for_arm.daemon)?, for_arm))
}

/// Has the calling thread, and the programs that it starts, give way to all others.
fn use_only_idle_time() {
    // SAFETY: the parameters are valid for reads.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &libc::sched_param { sched_priority: 0 }) };
}

/// Runs the tests on the releases of each runtime that [`run`] leaves out.
pub fn releases(dirs: &Dirs) -> Result<()> {
    let mut tests = cargo_test(dirs, &["--lib", "--test", "system"], &[])?;
    setup::for_ruby(dirs)?;
    tests
        .args(["--ignored", "--test-threads=1", "--skip", "musl", "java::", "hooks::", "python::", "ruby::"])
        .run()
}

/// Makes the packages, and runs their tests.
pub fn packages(dirs: &Dirs, args: &[OsString]) -> Result<()> {
    test_packages(dirs, &dist::run(dirs)?, args)
}

/// They run side by side, since each guest keeps to one CPU.
fn test_packages(dirs: &Dirs, dist: &Path, args: &[OsString]) -> Result<()> {
    let mut tests = cargo_test(dirs, &["--test", "packages"], args)?;
    setup::for_dist_tests(dirs)?;
    tests.env("PROFILER_TEST_GUEST", vm::prepare(dirs)?).env("PROFILER_TEST_DIST", dist).run()
}

/// `cargo test` for `targets`, which runs as root and passes `args` to each test binary.
pub fn cargo_test(dirs: &Dirs, targets: &[&str], args: &[OsString]) -> Result<Command> {
    let mut command = cargo();
    command
        .current_dir(&dirs.root)
        .env("PATH", path_with(setup::folders(dirs))?)
        .args(["test", "--locked", "--no-fail-fast"])
        .args(targets)
        .args(root::cargo_args()?)
        .arg("--")
        .args(args);
    Ok(command)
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
