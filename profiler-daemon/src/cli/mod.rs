//! The command line: `serve`, `record`, `query`, `diff`, `top`, `imports`, `doctor`, `completions` and `man`.

mod account;
mod arguments;
mod client;
mod config;
mod debug_flags;
mod diff;
mod doctor;
mod doctor_history;
mod doctor_hooks;
mod doctor_names;
mod history_flags;
mod imports;
mod label_flags;
mod listeners;
mod local_time;
mod manuals;
mod output;
mod parameter_flags;
mod progress;
mod push;
mod query;
mod read_only;
mod record;
mod record_command;
mod record_outputs;
mod record_range;
mod report;
mod secret_files;
mod serve;
mod stream;
mod supervisor;
mod top;

use std::io::Write;
use std::process::ExitCode;

use tracing::level_filters::LevelFilter;

use self::arguments::Command;
use crate::model::printable;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        say(format_args!("error: {}", printable(&format!("{error:#}"))));
        ExitCode::FAILURE
    })
}

fn run() -> anyhow::Result<ExitCode> {
    let command = Command::from_environment()?;
    start_log(if matches!(command, Command::Serve(_)) { LevelFilter::INFO } else { LevelFilter::WARN });
    match command {
        Command::Serve(arguments) if arguments.store.read_only => read_only::run(&arguments),
        Command::Serve(arguments) => serve::run(&arguments),
        Command::Record(arguments) => record::run(&arguments),
        Command::Query(arguments) => query::run(arguments),
        Command::Diff(arguments) => diff::run(arguments),
        Command::Top(arguments) => top::run(arguments),
        Command::Imports(arguments) => imports::run(&arguments),
        Command::Doctor(arguments) => doctor::run(&arguments),
        Command::Completions { shell } => manuals::completions(shell),
        Command::Man { folder } => manuals::man_pages(&folder),
    }
}

/// Writes a line for the user to standard error. Unlike `eprintln!`, it does not panic if that is closed.
fn say(line: std::fmt::Arguments<'_>) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

fn start_log(default: LevelFilter) {
    use tracing_subscriber::filter::Targets;
    use tracing_subscriber::prelude::*;

    let level =
        std::env::var("PROFILER_LOG").ok().and_then(|name| name.trim().parse().ok()).unwrap_or(default);
    // Libraries warn about every odd file, with text that a target chose.
    let libraries = if level == LevelFilter::TRACE { level } else { LevelFilter::OFF };
    let filter = Targets::new().with_default(libraries).with_target("profiler", level);
    let format = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    tracing_subscriber::registry().with(format.log_internal_errors(false)).with(filter).init();
}
