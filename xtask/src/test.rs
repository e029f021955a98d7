//! `test`: everything that must pass, apart from the lints.

use std::ffi::OsString;
use std::process::Command;
use std::sync::mpsc;
use std::thread;

use anyhow::Result;

use crate::command::{Run, cargo, path_with};
use crate::dirs::Dirs;
use crate::{bpf, dist, install_check, root, setup, vm};

/// Runs all tests, and passes `args` to each test binary. With any, it leaves out what takes minutes to build.
pub fn run(dirs: &Dirs, args: &[OsString]) -> Result<()> {
    let mut tests = cargo_test(dirs, &[], args)?;
    tests.args(default_threads(args));
    setup::for_tests(dirs)?;
    bpf::check(dirs)?;
    tests.env("PROFILER_TEST_KOKKOS", dist::kokkos_library(dirs)?);
    if !args.is_empty() {
        return tests.run();
    }
    setup::for_dist(dirs)?;
    // The tests run one at a time, and leave enough of the machine idle for the two other builds.
    let (built, packaged) = mpsc::channel();
    thread::scope(|scope| {
        let install = scope.spawn(move || {
            use_only_idle_time();
            let _ = built.send(dist::run(dirs));
            install_check::install(dirs)
        });
        let tested = tests.run().and_then(|()| packaged.recv()?).and_then(|_| packages(dirs, args));
        tested.inspect_err(|error| eprintln!("xtask: {error:#}; waiting for the builds"))?;
        install_check::check(dirs, &install.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
    })
}

/// Has the calling thread, and the programs that it starts, give way to all others.
fn use_only_idle_time() {
    // SAFETY: the parameters are valid for reads.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &libc::sched_param { sched_priority: 0 }) };
}

/// Makes the packages, and runs their tests side by side, since each guest keeps to one CPU.
pub fn packages(dirs: &Dirs, args: &[OsString]) -> Result<()> {
    let mut tests = cargo_test(dirs, &["--test", "packages"], args)?;
    setup::for_dist_tests(dirs)?;
    tests.env("PROFILER_TEST_GUEST", vm::prepare(dirs)?).env("PROFILER_TEST_DIST", dist::run(dirs)?).run()
}

fn cargo_test(dirs: &Dirs, targets: &[&str], args: &[OsString]) -> Result<Command> {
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
