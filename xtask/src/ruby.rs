//! `ruby-accuracy`: compares Ruby stacks with rbspy's.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::command::{Run, cargo};
use crate::dirs::Dirs;
use crate::java_accuracy::folded::{Shares, largest_difference};
use crate::setup;

const HERTZ: &str = "499";
const HOTTEST: usize = 10;
const MOST_POINTS_APART: f64 = 3.0;
/// Neither profiler says when it has begun.
const HEAD_START: Duration = Duration::from_secs(2);

/// What to measure, and for how long.
#[derive(Debug, clap::Args)]
pub struct Options {
    /// How often the workload does its work, which takes a few seconds
    #[arg(long, default_value_t = 10)]
    rounds: u32,
    /// Measure this profiler-daemon instead of building one
    #[arg(long, value_name = "FILE")]
    daemon: Option<PathBuf>,
}

/// Has both profilers watch one run of RDoc. Prints the figures, and fails if the self times are too far apart.
pub fn accuracy(dirs: &Dirs, options: &Options) -> Result<()> {
    setup::for_ruby(dirs)?;
    if options.daemon.is_none() {
        let package = ["--package", "profiler-daemon"];
        cargo().args(["build", "--release", "--locked"]).args(package).current_dir(&dirs.root).run()?;
    }
    let profiler = options.daemon.clone().unwrap_or_else(|| dirs.target.join("release/profiler-daemon"));
    let folder = dirs.target.join("ruby-accuracy");
    fs::create_dir_all(&folder)?;
    watch(dirs, &path::absolute(profiler)?, &folder, options.rounds)?;

    let ours = fs::read_to_string(folder.join("ours.folded"))?;
    let peers = fs::read_to_string(folder.join("peer.folded"))?;
    let mut worst = 0.0;
    for (title, is_total) in [("Self", false), ("Total", true)] {
        let (ours, peers) = (shares(&ours, our_method, is_total), shares(&peers, peer_method, is_total));
        let mut hottest: Vec<_> = peers.iter().collect();
        hottest.sort_by(|a, b| b.1.total_cmp(a.1));
        println!("{:>7} {:>7}  {title} time of", "Ours", "rbspy");
        for (name, share) in hottest.into_iter().take(HOTTEST) {
            println!("{:6.2}% {share:6.2}%  {name}", ours.get(name).unwrap_or(&0.0));
        }
        let (name, points) = largest_difference(&ours, &peers, HOTTEST).context("the profiles are empty")?;
        println!("The {HOTTEST} hottest methods are within {points:.2} points ({name})");
        // rbspy samples by the wall clock, and ours by CPU time. Totals add up those differences, and are only shown.
        if !is_total {
            worst = points;
        }
    }
    ensure!(worst <= MOST_POINTS_APART, "the shares are over {MOST_POINTS_APART} points apart");
    Ok(())
}

/// Leaves the two profiles in `folder`.
fn watch(dirs: &Dirs, profiler: &Path, folder: &Path, rounds: u32) -> Result<()> {
    // On 3.3 and later, rbspy 0.45 leaves out frames that the source shows to be there, such as `RDoc::Parser.for`.
    let mut ruby = Command::new("/usr/bin/ruby");
    ruby.arg(dirs.root.join("xtask/workloads/ruby/document.rb")).arg(rounds.to_string());
    let mut target = ruby.env("LC_ALL", "C.UTF-8").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (mut input, output) = target.stdin.take().zip(target.stdout.take()).context("no pipes")?;
    let mut lines = BufReader::new(output).lines();
    lines.next().context("the workload did not start")??;
    let start = |program: &Path, flags: &[&str]| {
        let mut command = Command::new(program);
        command.args(["record", "--pid", &target.id().to_string()]).args(flags).current_dir(folder);
        command.stdout(Stdio::null()).spawn()
    };
    // By default rbspy stops its target for longer the deeper the stack is, and counts that time too.
    let peer_flags = [
        "--silent",
        "--nonblocking",
        "--format",
        "collapsed",
        "--file",
        "peer.folded",
        "--raw-file",
        "peer.raw.gz",
    ];
    let watchers = [
        start(profiler, &["--frequency", HERTZ, "--output", "ours.folded"])?,
        start(&setup::bin(dirs).join("rbspy"), &[&["--rate", HERTZ][..], &peer_flags].concat())?,
    ];
    std::thread::sleep(HEAD_START);
    writeln!(input)?;
    lines.next().context("the workload failed")??;
    for mut watcher in watchers {
        Command::new("sh").args(["-c", &format!("kill -INT {}", watcher.id())]).run()?;
        ensure!(watcher.wait()?.success(), "a profiler failed: run this as root");
    }
    writeln!(input)?;
    target.wait()?;
    Ok(())
}

/// The method and the file of a frame that reads `block in Table#sort (shop/tables.rb:3)`. A marker stands for itself.
fn our_method(frame: &str) -> Option<String> {
    let script = frame.strip_suffix(')').and_then(|it| it.rsplit_once(" ("));
    let method = script.and_then(|(label, place)| method(label, place));
    method.or_else(|| (frame.starts_with('[') && frame.contains("Ruby")).then(|| frame.to_owned()))
}

/// The same of one that reads `block in sort - /srv/shop/tables.rb:3`.
fn peer_method(frame: &str) -> Option<String> {
    frame.split_once(" - ").and_then(|(label, place)| method(label, place))
}

/// None unless `place` is in a Ruby file, so that C counts towards its caller. So does a block towards its method.
fn method(label: &str, place: &str) -> Option<String> {
    let file = place.rsplit('/').next()?.split(':').next().filter(|file| file.ends_with(".rb"))?;
    Some(format!("{} ({file})", label.rsplit([' ', '#', '.']).next()?))
}

/// rbspy also samples the wait before and after the work, so only stacks in RDoc count.
fn shares(folded: &str, method: fn(&str) -> Option<String>, is_total: bool) -> Shares {
    let (mut shares, mut total) = (Shares::new(), 0.0);
    for (stack, count) in folded.lines().filter_map(|line| line.rsplit_once(' ')) {
        let mut methods: Vec<_> = stack.rsplit(';').filter_map(method).collect();
        let is_work = methods.iter().any(|it| it.ends_with("(rdoc.rb)") || it.starts_with('['));
        let Some(count) = count.parse::<f64>().ok().filter(|_| is_work) else { continue };
        // These are in every stack.
        methods.retain(|it| !it.ends_with("(document.rb)") && !it.ends_with("(tmpdir.rb)"));
        methods.truncate(if is_total { usize::MAX } else { 1 });
        methods.sort_unstable();
        methods.dedup();
        methods.into_iter().for_each(|name| *shares.entry(name).or_default() += count);
        total += count;
    }
    shares.values_mut().for_each(|share| *share *= 100.0 / total);
    shares
}
