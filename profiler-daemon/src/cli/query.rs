//! `query`: any profile, from a daemon or from a file.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::Args;

use super::client::{Client, DaemonFlags, for_daemon};
use super::output::{Output, OutputFlags};
use super::parameter_flags::{FILTERS, FRAMES, ParameterFlags, SUBJECT, TABLES, TIMES};
use super::say;
use crate::api::files;
use crate::formats::{Format, describe_empty, describe_missing};
use crate::model::printable;

#[derive(Args)]
pub struct Query {
    /// A pprof file to read in place of a daemon, or - for standard input
    #[arg(conflicts_with = "url")]
    file: Option<PathBuf>,
    #[command(flatten)]
    daemon: DaemonFlags,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    parameters: ParameterFlags<{ FILTERS | TIMES | SUBJECT | FRAMES | TABLES }>,
}

pub fn run(Query { file, daemon, output, parameters }: Query) -> Result<ExitCode> {
    let output = Output::prepare(output.output.as_deref(), output.format)?;
    let params = parameters.0.with("format", [output.format.name()]);
    let (bytes, empty, missing) = match &file {
        Some(path) => {
            let (bytes, counts) = files::profile(path, params)?;
            (bytes, counts.empty.as_ref().map(describe_empty), describe_missing(&counts.missing))
        }
        None => {
            let reply = Client::new(&daemon)?.get("profile", &for_daemon(params.clone())?)?;
            let [id, empty, missing] = ["id", "empty", "missing"]
                .map(|it| reply.header(&format!("x-profile-{it}")).map(str::to_owned));
            if let Some(id) =
                id.filter(|_| params.get("seconds").is_some() && std::io::stderr().is_terminal())
            {
                say(format_args!(
                    "For 15 minutes, `--id {}` shows this recording again in any way.",
                    printable(&id)
                ));
            }
            (reply.body, empty, missing)
        }
    };
    if let Some(reason) = empty {
        bail!("there is nothing to show ({reason})");
    }
    ensure!(!bytes.is_empty(), "there is nothing to show: all samples together are less than one period");
    output.write(&bytes)?;
    if let Some(causes) = missing.filter(|_| output.format != Format::Text) {
        say(format_args!("Missing: {}", printable(&causes)));
    }
    Ok(ExitCode::SUCCESS)
}
