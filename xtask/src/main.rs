//! The project's chores, run as `cargo xtask`. docs/contributing.md is the manual.

mod bpf;
mod command;
mod dirs;
mod install;
mod pins;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::dirs::Dirs;

/// Sets up, builds, runs and tests the profiler.
#[derive(Debug, Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build the BPF programs into the checked-in object
    BuildBpf {
        /// Write nothing, and fail if the checked-in object is stale
        #[arg(long)]
        check: bool,
    },
}

impl Task {
    fn run(self) -> Result<()> {
        let dirs = Dirs::from_env()?;
        match self {
            Self::BuildBpf { check: false } => bpf::update(&dirs),
            Self::BuildBpf { check: true } => bpf::check(&dirs),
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
