//! `diff`: what has changed between two files, or two choices of a daemon's samples.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Args;

use super::client::{Client, DaemonFlags, for_daemon};
use super::output::{Output, OutputFlags};
use super::parameter_flags::{FILTERS, FRAMES, ParameterFlags, SUBJECT, TABLES, TERMS, TIMES};
use super::say;
use crate::api::files;
use crate::formats::Format;
use crate::model::printable;

/// The status of a gate that has failed. 1 is an error, and 2 a bad flag.
const REGRESSED: u8 = 3;

#[derive(Args)]
#[command(
    after_help = "The baseline inherits each flag that chooses samples or frames, unless it has its own: \
    --base-version, --base-from and so on. An empty value unsets one."
)]
pub struct Diff {
    /// Two pprof files to compare in place of a daemon's samples
    #[arg(num_args = 2, value_names = ["BASE", "NEW"], conflicts_with = "url")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    daemon: DaemonFlags,
    #[command(flatten)]
    output: OutputFlags,
    #[command(flatten)]
    parameters: ParameterFlags<{ FILTERS | TIMES | SUBJECT | FRAMES | TABLES | TERMS }>,
}

pub fn run(Diff { files, daemon, output: flags, parameters }: Diff) -> Result<ExitCode> {
    let mut output = Output::prepare(flags.output.as_deref(), flags.format)?;
    // A comparison has no other JSON.
    if flags.format.is_none() && output.format == Format::Speedscope {
        output.format = Format::Json;
    }
    let params = parameters.0.with("format", [output.format.name()]);
    let is_gate = params.get("fail_above").is_some();
    let (bytes, verdict) = match &files[..] {
        [] if !params.iter().any(|(name, _)| name.starts_with("base.")) => {
            bail!("there is no baseline: give two files, or a flag such as --base-version or --base-from")
        }
        [] => {
            let reply = Client::new(&daemon)?.get("diff", &for_daemon(params)?)?;
            let verdict = reply.header("x-profile-verdict").and_then(|it| it.split_once(": "));
            let verdict = verdict.map(|(word, why)| (word.to_owned(), why.to_owned()));
            (reply.body, verdict)
        }
        [base, new] => {
            let rendered = files::diff([base, new], params)?;
            (rendered.bytes, rendered.verdict.map(|(word, why)| (word.to_owned(), why)))
        }
        _ => bail!("there are {} files: give two, the baseline first", files.len()),
    };
    output.write(&bytes)?;
    match verdict.as_ref().map(|(word, why)| (&**word, why)) {
        None if !is_gate => Ok(ExitCode::SUCCESS),
        Some(("pass", _)) => Ok(ExitCode::SUCCESS),
        Some(("fail", why)) => {
            say(format_args!("Failed: {}", printable(why)));
            Ok(ExitCode::from(REGRESSED))
        }
        Some((_, why)) => bail!("{why}"),
        None => bail!("the reply has no verdict: have a proxy pass on the header X-Profile-Verdict"),
    }
}
