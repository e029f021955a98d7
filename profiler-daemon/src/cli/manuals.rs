//! `completions` and `man`, both made from the definitions of the flags.

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::CommandFactory;
use clap_complete::Shell;

use super::arguments::Arguments;
use super::output::print;

pub fn completions(shell: Shell) -> Result<ExitCode> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), env!("CARGO_PKG_NAME"), &mut script);
    print(&script)?;
    Ok(ExitCode::SUCCESS)
}

/// Writes a page for the program, and one for each command.
pub fn man_pages(folder: &Path) -> Result<ExitCode> {
    fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Arguments::command(), folder))
        .map_err(|error| {
            anyhow!("cannot write to {} ({error}): name a folder that you may write to", folder.display())
        })?;
    Ok(ExitCode::SUCCESS)
}
