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
    const NAME: &str = env!("CARGO_PKG_NAME");
    // For a name with a hyphen, clap_complete's bash script offers nothing after a command.
    let alias = if shell == Shell::Bash { NAME.replace('-', "_") } else { NAME.to_owned() };
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), &alias, &mut script);
    // The lines that register the script end with the name.
    let script = String::from_utf8_lossy(&script).replace(&format!(" {alias}\n"), &format!(" {NAME}\n"));
    print(script.as_bytes())?;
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
