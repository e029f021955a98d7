//! The project's chores, run as `cargo xtask`. docs/contributing.md is the manual.

mod arch;
mod arm;
mod artifacts;
mod bench;
mod bpf;
mod command;
mod cross;
mod dirs;
mod dist;
mod fuzz;
mod growth;
mod install;
mod install_check;
mod java_accuracy;
mod lint;
mod musl;
mod page;
mod pins;
mod python_accuracy;
mod root;
mod ruby;
mod run;
mod scratch;
mod setup;
mod test;
mod vm;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::dirs::Dirs;

/// Sets up, builds, runs and tests the profiler.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build the daemon and start it as root
    Run {
        /// Arguments for `profiler-daemon serve`
        #[arg(last = true)]
        args: Vec<OsString>,
    },
    /// Set up, check the BPF object, and run all tests as root
    Test {
        /// Run `lint` too, in the time that the tests leave idle
        #[arg(long, conflicts_with = "args")]
        lint: bool,
        /// Arguments for the test binaries
        #[arg(last = true)]
        args: Vec<OsString>,
    },
    /// Run rustfmt and clippy over every crate
    Lint,
    /// Install the programs that the tests need, if they are missing
    Setup,
    /// Build the BPF programs into the checked-in objects
    BuildBpf {
        /// Write nothing, and fail if a checked-in object is stale
        #[arg(long)]
        check: bool,
    },
    /// Make the static binary, the Kokkos Tools library, the tarball, the Debian package and the rpm, for each architecture
    Dist,
    /// Make the packages, and test them and all that is in deploy/
    DistTest {
        /// Arguments for the test binary
        #[arg(last = true)]
        args: Vec<OsString>,
    },
    /// Boot the packages on Linux 6.1 and 6.12 in QEMU: that part of dist-test
    VmTest,
    /// Run the tests of aarch64 in QEMU on three kernels, with the long ones that CI leaves out
    ArmTest(arm::Options),
    /// Install the last commit as a user would, with no BPF tools, and record a profile with it
    InstallCheck,
    /// Measure Java stacks on javac and Spring Boot, and beside async-profiler (needs root and Maven)
    JavaAccuracy(java_accuracy::Options),
    /// Measure Python stacks and their cost beside py-spy (needs root and PyPI)
    PythonAccuracy(python_accuracy::Options),
    /// Measure Ruby stacks beside rbspy (needs root)
    RubyAccuracy(ruby::Options),
    /// Run the tests of Java, Python and Ruby on the releases between the oldest and the newest (needs root)
    Releases,
    /// Build CPython against musl, and run the tests of Python on it (needs root)
    MuslPython,
    /// Fuzz the readers of untrusted bytes, guided by coverage
    Fuzz {
        /// The targets to run [default: all]
        targets: Vec<String>,
        /// How long to run each
        #[arg(long, default_value_t = 40, value_parser = clap::value_parser!(u32).range(1..))]
        seconds: u32,
        /// Run only this saved input
        #[arg(long, requires = "targets")]
        input: Option<PathBuf>,
    },
    /// Measure what the profiler costs, beside perf and async-profiler (needs root and an idle machine)
    Bench(bench::Options),
    /// Measure time and memory at the usual size and at ten times that
    Growth {
        /// Only the cases with this word in their names
        word: Option<String>,
        #[command(flatten)]
        subject: growth::Subject,
    },
    /// Have processes, threads and binaries come and go, and fail unless memory and descriptors stay flat
    Soak {
        /// For how long
        #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(5..))]
        minutes: u32,
        #[command(flatten)]
        subject: growth::Subject,
    },
    /// Kill a daemon 200 times, and check what its history has each time (needs root)
    Kills,
    /// Become a program, as root. Cargo calls this as its runner
    #[command(name = root::SUBCOMMAND, hide = true)]
    AsRoot {
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
}

impl Task {
    fn run(self) -> Result<()> {
        let dirs = Dirs::from_env()?;
        match self {
            Self::Run { args } => run::run(&dirs, &args),
            Self::Test { lint, args } => test::run(&dirs, &args, lint),
            Self::Lint => lint::run(&dirs),
            Self::Setup => setup::for_tests(&dirs)
                .and_then(|()| setup::for_dist_tests(&dirs))
                .and_then(|()| arm::prepare(&dirs))
                .and_then(|()| vm::prepare(&dirs).map(drop)),
            Self::BuildBpf { check: false } => bpf::update(&dirs),
            Self::BuildBpf { check: true } => bpf::check(&dirs),
            Self::Dist => dist::run(&dirs).map(drop),
            Self::DistTest { args } => test::packages(&dirs, &args),
            Self::VmTest => test::packages(&dirs, &["vm::".into(), "--nocapture".into()]),
            Self::ArmTest(options) => arm::run(&dirs, &options),
            Self::InstallCheck => install_check::run(&dirs),
            Self::JavaAccuracy(options) => java_accuracy::run(&dirs, &options),
            Self::PythonAccuracy(options) => python_accuracy::run(&dirs, &options),
            Self::RubyAccuracy(options) => ruby::accuracy(&dirs, &options),
            Self::Releases => test::releases(&dirs),
            Self::MuslPython => musl::python(&dirs),
            Self::Fuzz { targets, seconds, input } => fuzz::run(&dirs, &targets, seconds, input.as_deref()),
            Self::Bench(options) => bench::run(&dirs, &options),
            Self::Growth { word, subject } => growth::growth(&dirs, subject, &word.unwrap_or_default()),
            Self::Soak { minutes, subject } => growth::soak(&dirs, subject, minutes),
            Self::Kills => growth::kills(&dirs),
            Self::AsRoot { command } => root::exec(&command),
        }
    }
}

fn main() -> ExitCode {
    match Task::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
