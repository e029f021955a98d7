//! `python-accuracy`: Python stacks and their cost, beside py-spy's. docs/figures.md has the method.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{self, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::command::{Run, cargo};
use crate::dirs::Dirs;
use crate::java_accuracy::folded::{Shares, largest_difference};
use crate::setup;

const PACKAGES: [&str; 2] = ["py-spy==0.4.1", "pycodestyle==2.14.0"];
const HERTZ: &str = "499";
const HOTTEST: usize = 10;
const MOST_POINTS_APART: f64 = 3.0;
/// Neither profiler says when it has begun.
const HEAD_START: Duration = Duration::from_secs(2);
/// The unit of the times in `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;

/// What to measure, and for how long.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// How often the workload does its work, which takes about a second
    #[arg(long, default_value_t = 20)]
    rounds: u32,
    /// Measure this profiler-daemon instead of building one
    #[arg(long, value_name = "FILE")]
    daemon: Option<PathBuf>,
}

#[derive(Clone, Copy)]
enum Profiler {
    Ours,
    PySpy,
}

/// The programs, and a folder to work in.
struct Bench {
    profiler: PathBuf,
    python: PathBuf,
    workload: PathBuf,
    folder: PathBuf,
    rounds: u32,
}

/// Prints the figures, and fails if the shares are too far apart.
pub fn run(dirs: &Dirs, options: &Options) -> Result<()> {
    setup::for_tests(dirs)?;
    if options.daemon.is_none() {
        let package = ["--package", "profiler-daemon"];
        cargo().args(["build", "--release", "--locked"]).args(package).current_dir(&dirs.root).run()?;
    }
    let profiler = options.daemon.clone().unwrap_or_else(|| dirs.target.join("release/profiler-daemon"));
    let bench = Bench {
        profiler: path::absolute(profiler)?,
        python: setup::bin(dirs).join("python-3.13"),
        workload: dirs.root.join("xtask/workloads/python/check_style.py"),
        folder: dirs.target.join("python-accuracy"),
        rounds: options.rounds,
    };
    if !bench.folder.join("bin/py-spy").exists() {
        let install = ["-m", "pip", "install", "--quiet", "--target"];
        Command::new(&bench.python).args(install).arg(&bench.folder).args(PACKAGES).run()?;
    }

    bench.watch(&[Profiler::Ours, Profiler::PySpy])?;
    let ours = bench.our_shares()?;
    let peers = peer_shares(&fs::read_to_string(bench.folder.join("peer.folded"))?);
    let mut hottest: Vec<_> = peers.iter().collect();
    hottest.sort_by(|a, b| b.1.total_cmp(a.1));
    println!("{:>7} {:>7}  Self time of", "Ours", "py-spy");
    for (name, share) in hottest.into_iter().take(HOTTEST) {
        println!("{:6.2}% {share:6.2}%  {name}", ours.get(name).unwrap_or(&0.0));
    }
    let (name, points) = largest_difference(&ours, &peers, HOTTEST).context("the profiles are empty")?;
    println!("The {HOTTEST} hottest functions are within {points:.2} points ({name})");

    let (alone, _) = bench.watch(&[])?;
    println!("Alone, the program takes {alone:.2} s");
    for (title, profiler) in [("profiler-daemon", Profiler::Ours), ("py-spy", Profiler::PySpy)] {
        let (seconds, cpu) = bench.watch(&[profiler])?;
        println!(
            "{title} at {HERTZ} Hz: it takes {:.3} times that, and the profiler {cpu:.2} s of CPU",
            seconds / alone
        );
    }
    ensure!(points <= MOST_POINTS_APART, "the shares are over {MOST_POINTS_APART} points apart");
    Ok(())
}

impl Bench {
    /// Runs the workload under `profilers`. Gives the seconds that its work took, and their CPU seconds.
    fn watch(&self, profilers: &[Profiler]) -> Result<(f64, f64)> {
        let mut command = Command::new(&self.python);
        command.arg(&self.workload).arg(self.rounds.to_string()).env("PYTHONPATH", &self.folder);
        let mut target = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (mut input, output) = target.stdin.take().zip(target.stdout.take()).context("no pipes")?;
        let mut lines = BufReader::new(output).lines();
        lines.next().context("the workload did not start")??;
        let before = cpu_of_children()?;
        let watchers = profilers.iter().map(|&it| self.start(it, target.id())).collect::<Result<Vec<_>>>()?;
        std::thread::sleep(HEAD_START);
        writeln!(input)?;
        let seconds = lines.next().context("the workload failed")??.parse()?;
        for mut watcher in watchers {
            Command::new("sh").args(["-c", &format!("kill -INT {}", watcher.id())]).run()?;
            ensure!(watcher.wait()?.success(), "a profiler failed: run this as root");
        }
        let cpu = cpu_of_children()? - before;
        writeln!(input)?;
        target.wait()?;
        Ok((seconds, cpu))
    }

    fn start(&self, profiler: Profiler, pid: u32) -> Result<Child> {
        let (program, flags): (_, &[&str]) = match profiler {
            Profiler::Ours => (self.profiler.clone(), &["--frequency", HERTZ, "--output", "ours.pb.gz"]),
            Profiler::PySpy => (
                self.folder.join("bin/py-spy"),
                &["--rate", HERTZ, "--format", "raw", "--output", "peer.folded"],
            ),
        };
        let mut command = Command::new(program);
        command.args(["record", "--pid", &pid.to_string()]).args(flags).current_dir(&self.folder);
        Ok(command.stdout(Stdio::null()).spawn()?)
    }

    /// With all but Python's frames hidden, native code counts towards its caller, as it does for py-spy.
    fn our_shares(&self) -> Result<Shares> {
        let flags = [
            "-top",
            "-symbolize=none",
            "-nodefraction=0",
            "-unit=ms",
            r"-show=\.py$|^<frozen |^<string>$|^\[.*Python",
        ];
        let table = Command::new("go")
            .args(["tool", "pprof"])
            .args(flags)
            .arg(self.folder.join("ours.pb.gz"))
            .probe();
        let table = table.context("`go tool pprof` cannot read the profile")?;
        Ok(shares(table.lines().filter_map(|line| {
            let columns: Vec<&str> = line.split_whitespace().collect();
            // py-spy leaves the class out.
            Some((columns.get(5)?.rsplit('.').next()?, columns[0].strip_suffix("ms")?.parse().ok()?))
        })))
    }
}

/// py-spy's frames read `name (file:line)`.
fn peer_shares(folded: &str) -> Shares {
    shares(folded.lines().filter_map(|line| {
        let (stack, count) = line.rsplit_once(' ')?;
        Some((stack.rsplit(';').next()?.split_once(" (")?.0, count.parse().ok()?))
    }))
}

fn shares<'a>(weights: impl Iterator<Item = (&'a str, f64)>) -> Shares {
    let mut shares = Shares::new();
    weights.for_each(|(name, weight)| *shares.entry(name.to_owned()).or_default() += weight);
    let total: f64 = shares.values().sum();
    shares.values_mut().for_each(|share| *share *= 100.0 / total);
    shares
}

/// The seconds of all children that have been waited for.
fn cpu_of_children() -> Result<f64> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    Ok(fields.skip(13).take(2).filter_map(|ticks| ticks.parse::<f64>().ok()).sum::<f64>() / TICKS_PER_SECOND)
}
