//! Flags, and the variables that stand in for them.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{ArgGroup, Args, CommandFactory, FromArgMatches, Parser, Subcommand};

use super::config;
use super::debug_flags::DebugFlags;
use super::diff::Diff;
use super::history_flags::{FolderFlag, HistoryFlags};
use super::label_flags::LabelFlags;
use super::parameter_flags::{FRAMES, ParameterFlags, TABLES, join_switches};
use super::push::PushFlags;
use super::query::Query;
use super::top::Top;
use crate::formats::Format;
use crate::model::{CodeRange, Glob, Pid, ProfileType, Role, ThreadState};
use crate::units::{parse_duration, parse_size};

/// The kernel's clock does not fire more often than every 10 microseconds, and needs time to return.
const HIGHEST_FREQUENCY: u32 = 50_000;

/// An eBPF system profiler. Without a command, it runs `serve`.
#[derive(Parser)]
#[command(
    name = "profiler-daemon",
    version,
    after_help = "`profiler-daemon serve --help` lists the daemon's flags."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

impl Command {
    /// What the process's arguments, its variables and the config file say. A bad flag ends the process.
    pub fn from_environment() -> anyhow::Result<Self> {
        let mut words: Vec<OsString> = std::env::args_os().collect();
        // As flags of the top level, those of `serve` would have their variables checked for every command.
        let is_for_serve = |word: &OsString| {
            word.as_encoded_bytes().starts_with(b"-")
                && !["-h", "--help", "-V", "--version"].iter().any(|general| word == general)
        };
        if words.get(1).is_none_or(is_for_serve) {
            words.insert(words.len().min(1), "serve".into());
        }
        if ["query", "diff", "top"].iter().any(|name| words.get(1).is_some_and(|word| word == name)) {
            join_switches(&mut words);
        }
        let command = Arguments::parse_from(&words).command;
        let Self::Serve(serve) = &command else { return Ok(command) };
        let Some(path) = &serve.config else { return Ok(command) };
        let serve = config::apply(path, Serve::augment_args(clap::Command::new("serve")))?;
        let parser = Arguments::command().mut_subcommand("serve", |_| serve);
        Ok(Arguments::from_arg_matches(&parser.get_matches_from(words))?.command)
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Sample all the time, and answer HTTP and gRPC requests
    Serve(Box<Serve>),
    /// Profile one command or process, with no daemon
    Record(Box<Record>),
    /// Show a profile from a daemon or a pprof file
    Query(Query),
    /// Say what has changed between two profiles, and whether that is more than noise
    Diff(Diff),
    /// Watch a daemon's services, processes and functions in the terminal
    Top(Top),
    /// Show where a library imports the functions that the thread hooks watch
    Imports(Imports),
    /// Say what works on this host, or for one process, and how to mend what does not
    Doctor(Doctor),
    /// Print a shell's completion script
    Completions {
        /// The shell
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Write the man pages
    Man {
        /// The folder to put them in, such as /usr/local/share/man/man1
        folder: PathBuf,
    },
}

#[derive(Args)]
pub struct Serve {
    /// The address to listen on, which without a token must be loopback; port 0 picks a free one
    #[arg(long, env = "PROFILER_LISTEN", default_value = "127.0.0.1:6070", value_name = "ADDRESS", value_parser = address)]
    pub listen: SocketAddr,
    /// A second address, with only /healthz, /readyz and /metrics; it needs no token, and has no TLS
    #[arg(long, env = "PROFILER_METRICS_LISTEN", value_name = "ADDRESS", value_parser = address)]
    pub metrics_listen: Option<SocketAddr>,
    /// Samples per second of CPU time
    #[arg(long, env = "PROFILER_FREQUENCY", default_value = "97", value_name = "HZ", value_parser = frequency)]
    pub frequency: u32,
    /// Sample only this process and its descendants; may be repeated
    #[arg(long, env = "PROFILER_PID", value_delimiter = ',', value_parser = pid)]
    pub pid: Vec<Pid>,
    /// Sample only this cgroup (v2) and those below it; may be repeated
    #[arg(long, env = "PROFILER_CGROUP", value_name = "PATH")]
    pub cgroup: Vec<PathBuf>,
    #[command(flatten)]
    pub store: HistoryFlags,
    /// The most memory that the daemon takes, with its BPF maps [default: 128MiB, more with many CPUs]
    #[arg(long, env = "PROFILER_MEMORY", value_name = "SIZE", value_parser = parse_size)]
    pub memory: Option<u64>,
    /// The highest rate that a live request may ask for
    #[arg(long, env = "PROFILER_MAX_FREQUENCY", default_value = "9973", value_name = "HZ", value_parser = frequency)]
    pub max_frequency: u32,
    /// Require the token in FILE of every client, and show each all processes
    #[arg(long, env = "PROFILER_TOKEN_FILE", value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// Speak TLS, with the PEM certificate chain in FILE
    #[arg(long, env = "PROFILER_TLS_CERT", value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,
    /// The PEM private key of --tls-cert
    #[arg(long, env = "PROFILER_TLS_KEY", value_name = "FILE")]
    pub tls_key: Option<PathBuf>,
    /// A TOML file with these flags as keys; a flag beats a variable, which beats the file
    #[arg(long, env = "PROFILER_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    #[command(flatten)]
    pub labels: LabelFlags,
    #[command(flatten)]
    pub debug: DebugFlags,
    #[command(flatten)]
    pub hooks: HookFlags,
    #[command(flatten)]
    pub cpus: CpuFlags,
    #[command(flatten)]
    pub host: Host,
    #[command(flatten)]
    pub push: PushFlags,
}

#[derive(Args)]
#[command(group(ArgGroup::new("target").args(["pid", "command"])))]
pub struct Record {
    /// Samples per second of CPU time; for a type that counts events, the most on each CPU
    #[arg(long, short = 'F', default_value = "997", value_name = "HZ", value_parser = frequency)]
    pub frequency: u32,
    #[arg(long = "type", default_value = "cpu", value_name = "TYPE", value_parser = ProfileType::parse, help = types_help())]
    pub kind: &'static ProfileType,
    /// With --type wall or offcpu: keep only the time that is running, runnable or blocked
    #[arg(long, value_name = "STATE")]
    pub state: Option<ThreadState>,
    /// Keep only the threads whose names match, such as 'worker-*'
    #[arg(long, value_name = "PATTERN")]
    pub thread: Option<Glob>,
    /// Keep only samples with a frame in START/SIZE@PATH (file offsets, as in perf's filters) or SYMBOL@PATH
    #[arg(long, value_name = "FILTER")]
    pub range: Option<CodeRange>,
    /// Keep only the threads of this role, such as gc or compiler
    #[arg(long, value_name = "ROLE")]
    pub role: Option<Role>,
    /// Write FILE instead of a report; it ends in .pb.gz, .folded, .svg, .txt or .json (speedscope), or is - for
    /// standard output; may be repeated
    #[arg(long, short, value_name = "FILE")]
    pub output: Vec<PathBuf>,
    /// Write pprof, folded, svg, text, speedscope or json, whatever the name of --output; of several outputs, to those
    /// whose names do not tell
    #[arg(long, value_name = "FORMAT")]
    pub format: Option<Format>,
    /// Profile this process and its descendants, until it ends or Ctrl-C
    #[arg(long, short, value_parser = pid)]
    pub pid: Option<Pid>,
    /// Stop after this long; a command and its descendants then get SIGTERM
    #[arg(long, value_name = "N", value_parser = span)]
    pub seconds: Option<Duration>,
    /// Run the command as this user, and give the user the files
    #[arg(long, short, value_name = "NAME", conflicts_with = "pid")]
    pub user: Option<String>,
    #[command(flatten)]
    pub debug: DebugFlags,
    #[command(flatten)]
    pub hooks: HookFlags,
    #[command(flatten)]
    pub cpus: CpuFlags,
    #[command(flatten)]
    pub host: Host,
    /// The command to run and profile, with its descendants
    #[arg(trailing_var_arg = true)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub parameters: ParameterFlags<{ FRAMES | TABLES }>,
}

#[derive(Args)]
pub struct Imports {
    /// Print a JSON array of symbol, section and got_offset
    #[arg(long)]
    pub json: bool,
    /// The library, usually a libjvm.so
    pub file: PathBuf,
}

#[derive(Args)]
pub struct Doctor {
    /// Also examine this process
    #[arg(long, short, value_parser = pid)]
    pub pid: Option<Pid>,
    #[command(flatten)]
    pub folder: FolderFlag,
    #[command(flatten)]
    pub debug: DebugFlags,
    #[command(flatten)]
    pub host: Host,
}

/// Flags of the commands that put thread hooks into JVMs.
#[derive(Args)]
pub struct HookFlags {
    /// Put no uprobes into JVMs; their threads then have no creators
    #[arg(long, env = "PROFILER_NO_HOOKS", value_parser = BoolishValueParser::new())]
    pub no_hooks: bool,
}

/// Flags of the commands that put clocks on CPUs.
#[derive(Args)]
pub struct CpuFlags {
    /// Also sample isolated and nohz_full CPUs, which interrupts whatever runs there
    #[arg(long, env = "PROFILER_ISOLATED_CPUS", value_parser = BoolishValueParser::new())]
    pub isolated_cpus: bool,
}

/// Flags that every sampling command has.
#[derive(Args)]
pub struct Host {
    /// Run on a kernel that sampling may freeze, without the trial that would tell
    #[arg(long, env = "PROFILER_ALLOW_UNSAFE_KERNEL", value_parser = BoolishValueParser::new())]
    pub allow_unsafe_kernel: bool,
}

fn types_help() -> String {
    let types: Vec<_> =
        ProfileType::ALL.iter().map(|kind| format!("{} ({})", kind.name, kind.summary)).collect();
    format!("What to measure: {}", types.join(", "))
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim();
    let on_loopback =
        |port: &str| port.parse().ok().map(|port: u16| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    let address = text.parse().ok().or_else(|| on_loopback(text.strip_prefix("localhost:").unwrap_or(text)));
    address.ok_or_else(|| "expected an address and a port, such as 127.0.0.1:6070".into())
}

fn frequency(text: &str) -> Result<u32, String> {
    let text = text.trim().to_ascii_lowercase();
    let hertz = text.trim_end_matches("hz").trim_end().parse().ok();
    hertz
        .filter(|hertz| (1..=HIGHEST_FREQUENCY).contains(hertz))
        .ok_or_else(|| format!("expected a whole number of hertz from 1 to {HIGHEST_FREQUENCY}"))
}

fn pid(text: &str) -> Result<Pid, String> {
    let number = text.trim().parse::<i32>().ok().filter(|&number| number > 0);
    number
        .map(|number| Pid(number.cast_unsigned()))
        .ok_or_else(|| "expected a process id, as `ps` shows it".into())
}

pub fn span(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|span| !span.is_zero())
        .ok_or_else(|| "expected a duration above zero".into())
}
