//! `arm-test`: builds the daemon and `tests/aarch64` for aarch64, and runs them in an emulated guest.

mod guest;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

pub use self::guest::Kernel;
use crate::arch::Arch;
use crate::artifacts::Artifacts;
use crate::command::{Run, path_with};
use crate::dirs::Dirs;
use crate::install::rust::Toolchain;
use crate::{cross, setup};

/// The dependencies that read kernels, programs and stacks. To optimise the others too would double the build's time.
const OPTIMISED: [&str; 9] =
    ["aya", "aya-obj", "blazesym", "cpp_demangle", "gimli", "goblin", "miniz_oxide", "object", "zstd-sys"];

/// Which tests to run, and where.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// Boot only these kernels [default: all]
    #[arg(long, value_delimiter = ',')]
    kernel: Vec<Kernel>,
    /// Test this profiler-daemon, such as that of `dist`, instead of a quick build
    #[arg(long, value_name = "FILE")]
    daemon: Option<PathBuf>,
    /// Arguments for the test binary
    #[arg(last = true)]
    args: Vec<OsString>,
}

/// What the guest runs.
pub struct Built {
    /// Static, and of the `dev` profile, since a release takes three times as long to build.
    pub daemon: PathBuf,
    tests: PathBuf,
    workloads: PathBuf,
}

/// Runs all tests on each kernel, the long ones too.
pub fn run(dirs: &Dirs, options: &Options) -> Result<()> {
    prepare(dirs)?;
    let built = build(dirs)?;
    let args: Vec<OsString> = ["--include-ignored".into()].into_iter().chain(options.args.clone()).collect();
    let kernels = if options.kernel.is_empty() { &Kernel::ALL[..] } else { &options.kernel };
    let daemon = options.daemon.as_ref().unwrap_or(&built.daemon);
    kernels.iter().try_for_each(|&kernel| guest::run(dirs, kernel, &built, daemon, &args))
}

/// Runs the tests that CI has time for.
pub fn run_briefly(dirs: &Dirs, built: &Built) -> Result<()> {
    guest::run(dirs, Kernel::Linux6_1, built, &built.daemon, &[])
}

/// Installs what [`build`] and [`run_briefly`] need.
pub fn prepare(dirs: &Dirs) -> Result<()> {
    setup::for_arm_tests(dirs)?;
    guest::prepare(dirs, Kernel::Linux6_1).map(drop)
}

/// Cargo or a plug-in of it, with the flags of [`build`], so that they share the outputs of build scripts.
pub fn cargo(dirs: &Dirs, toolchain: &Toolchain, words: [&str; 2]) -> Result<Command> {
    let mut command = cross::cargo(dirs, toolchain, Arch::Aarch64, words)?;
    // The guest holds every file in its memory.
    command.env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static\x1f-Cdebuginfo=0");
    for (package, level) in OPTIMISED.map(|it| (it, 1)).into_iter().chain([("*", 0)]) {
        command.arg(format!("--config=profile.dev.package.{package:?}.opt-level={level}"));
    }
    command.args(["--package", "profiler-daemon", "--test", "aarch64"]);
    Ok(command)
}

/// Builds the daemon, the tests and their workloads.
pub fn build(dirs: &Dirs) -> Result<Built> {
    let built =
        Artifacts::of(cargo(dirs, &Toolchain::pinned(dirs)?, ["cargo", "build"])?.arg(Artifacts::FLAG))?;
    let workloads = dirs.target.join("aarch64-workloads");
    build_workloads(dirs, &workloads)?;
    Ok(Built {
        daemon: built.file("bin", "profiler-daemon")?,
        tests: built.file("test", "aarch64")?,
        workloads,
    })
}

/// The guest has no compilers.
fn build_workloads(dirs: &Dirs, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let tests = dirs.root.join("profiler-daemon/tests");
    Command::new("make")
        .args(["--silent", "--file"])
        .arg(tests.join("aarch64/workloads.mk"))
        .current_dir(folder)
        .env("PATH", path_with(setup::folders(dirs))?)
        .env("TESTS", tests)
        .env("GUEST", guest::root(dirs))
        .run()
}
