//! How far history reaches and how fast it answers, on days that are replayed from real samples of the busy host.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use super::cgroup::Cgroup;
use super::daemon::Daemon;
use super::load::Host;
use super::table::{Goal, Table};
use super::{Bench, Row, host, start};
use crate::command::Run;

const MIB: f64 = (1 << 20) as f64;
const GIB: u64 = 1 << 30;
const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

/// What `bench-replay` has printed.
type Figures = HashMap<String, f64>;

pub fn measure(bench: &Bench<'_>, table: &mut Table) -> Result<()> {
    if ![Row::Day, Row::Month, Row::Wide, Row::Views].into_iter().any(|row| bench.wants(row)) {
        return Ok(());
    }
    if !(bench.options.reuse && bench.folder.join("load").exists()) {
        record_load(bench)?;
    }
    if bench.wants(Row::Day) {
        let figures = replay(bench, 2, hours(bench, 26), None)?;
        let goal = Goal::AtLeast(hours(bench, 26).min(24) as f64);
        table.row("History that memory alone keeps", (figures["days"] * 2400.0).round() / 100.0, "h", goal);
        table.detail("with threads and lines", figures["days_with_lines"] * 1440.0, "min");
        table.detail("its segments", figures["bytes"] / MIB, "MiB");
    }
    if bench.wants(Row::Month) {
        month(bench, table)?;
    }
    if bench.wants(Row::Wide) {
        wide(bench, table)?;
    }
    if bench.wants(Row::Views) {
        views(bench, table)?;
    }
    Ok(())
}

fn hours(bench: &Bench<'_>, usual: u64) -> u64 {
    bench.length(usual).as_secs().max(1)
}

/// Has a daemon keep a minute of the busy host, at a rate that gives as many samples as 100 minutes do at 97 Hz.
fn record_load(bench: &Bench<'_>) -> Result<()> {
    bench.shell("rm -rf load")?.run()?;
    let host = Host::start(bench, Cgroup::new()?)?;
    let _load = host.warm_up(bench)?;
    let flags = ["--frequency", "9973", "--memory", "1GiB"];
    let daemon = Daemon::start_in(&bench.folder.join("load"), bench, &host.cgroup, &flags)?;
    thread::sleep(bench.length(60));
    daemon.stop(bench)
}

/// Plays the load on `cpus` for so many `hours`, into a new folder with a limit, or else into memory.
fn replay(bench: &Bench<'_>, cpus: u64, hours: u64, folder: Option<(&Path, u64)>) -> Result<Figures> {
    let mut command = replayer(bench);
    command.args([cpus, hours, folder.map_or(0, |it| it.1)].map(|it| it.to_string()));
    if let Some((path, _)) = folder {
        Command::new("rm").arg("-rf").arg(path).run()?;
        command.arg(path);
    }
    let text = output(&mut command)?;
    folder.map(|(path, _)| fs::write(path.with_extension("txt"), &text)).transpose()?;
    Ok(parse(&text))
}

fn replayer(bench: &Bench<'_>) -> Command {
    let mut command = Command::new(bench.profiler.with_file_name("bench-replay"));
    command.arg(bench.folder.join("load"));
    command
}

fn output(replayer: &mut Command) -> Result<String> {
    let output = replayer.output().context("cannot start bench-replay")?;
    ensure!(output.status.success(), "bench-replay failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

fn parse(text: &str) -> Figures {
    text.lines()
        .filter_map(|line| line.split_once(' '))
        .filter_map(|(name, value)| Some((name.into(), value.parse().ok()?)))
        .collect()
}

/// The median milliseconds of a request for `path` and the `length` seconds up to `until`.
fn time(bench: &Bench<'_>, daemon: &Daemon, path: &str, until: u64, length: u64) -> Result<f64> {
    let [time] = bench.medians(|| {
        let began = Instant::now();
        daemon.get(&format!("{path}from={}&until={until}", until - length))?;
        Ok([began.elapsed().as_secs_f64() * 1e3])
    })?;
    Ok(time)
}

/// When the replay into `folder` ended, in Unix seconds. Its clock stood still while it ran.
fn end_of(folder: &Path, figures: &Figures) -> Result<u64> {
    let finished =
        fs::metadata(folder.with_extension("txt"))?.modified()?.duration_since(SystemTime::UNIX_EPOCH)?;
    Ok((finished - Duration::from_secs_f64(figures["seconds"])).as_secs() - 10)
}

fn month(bench: &Bench<'_>, table: &mut Table) -> Result<()> {
    let folder = &bench.folder.join("month");
    let figures = match fs::read_to_string(folder.with_extension("txt")) {
        Ok(text) if bench.options.reuse => parse(&text),
        _ => replay(bench, 2, hours(bench, 31 * 24), Some((folder, GIB)))?,
    };
    table.row("History that 1 GiB keeps", figures["days"], "days", Goal::AtLeast(30.0));
    table.row("Of that, with threads and lines", figures["days_with_lines"], "days", Goal::AtLeast(1.0));
    table.detail("the folder", figures["bytes"] / MIB, "MiB");
    table.detail(
        "writing and merging, of one core",
        figures["merging_seconds"] / (hours(bench, 31 * 24) * HOUR) as f64 * 100.0,
        "%",
    );
    table.row("Written on the last day", figures["written_a_day"] / MIB, "MiB", Goal::Under(500.0));
    let errors = parse(&output(replayer(bench).arg(folder))?);
    for (range, key) in [("an hour", "hours"), ("a day", "days"), ("all", "all")] {
        table.row(
            &format!("Largest error of a function, in {range}"),
            errors[key],
            "points",
            Goal::Under(0.5),
        );
    }
    table.detail("self and total shares above 1%", errors["functions"], "");

    let (end, reach) = (end_of(folder, &figures)?, (figures["days"] * DAY as f64) as u64);
    let scope = Cgroup::new()?;
    let daemon = Daemon::start_in(folder, bench, &scope, &[])?;
    let (service, mut slowest) = (format!("/profile?pid={}&", figures["service"]), 0.0_f64);
    let ages = [0, 3 * HOUR, reach / 4, reach / 2, reach - reach / 20]
        .map(|age| time(bench, &daemon, &service, end - age, 300));
    for time in ages {
        slowest = slowest.max(time?);
    }
    table.row("/profile?pid= of five minutes, at its slowest age", slowest, "ms", Goal::Under(50.0));
    let hours = [0, 3 * HOUR, reach / 2].map(|age| time(bench, &daemon, "/profile?", end - age, HOUR));
    let slowest = hours.into_iter().try_fold(0.0_f64, |slowest, time| time.map(|it| it.max(slowest)))?;
    table.row("The whole host for an hour, at its slowest age", slowest, "ms", Goal::Under(300.0));
    for (name, path, length, goal) in [
        ("The whole host for the newest day", "/profile?", DAY, 1000.0),
        ("The whole host for 30 days", "/profile?", 30 * DAY, 5000.0),
        ("/processes of 30 days", "/processes?", 30 * DAY, 500.0),
        ("/series of 30 days, by hour and service", "/series?step=1h&by=service&", 30 * DAY, 500.0),
    ] {
        table.row(name, time(bench, &daemon, path, end, length)?, "ms", Goal::Under(goal));
    }
    drop((daemon, scope));

    start::add_row("Start to first sample, with that folder", bench, table, |it| {
        Daemon::start_in(folder, bench, it, &[])
    })?;
    let scope = Cgroup::new()?;
    let daemon = Daemon::start_in(folder, bench, &scope, &[])?;
    let busy = Host::start(bench, scope)?;
    let _load = busy.warm_up(bench)?;
    // The first log ends after ten minutes. Frames that are no longer used go after as long.
    host::add_memory_row("Memory on the busy host, with that folder", bench.length(900), &daemon, table)
}

fn views(bench: &Bench<'_>, table: &mut Table) -> Result<()> {
    let folder = &bench.folder.join("views");
    let figures = replay(bench, 2, 3, Some((folder, GIB)))?;
    let (end, daemon) = (end_of(folder, &figures)?, Daemon::start_in(folder, bench, &Cgroup::new()?, &[])?);
    let baseline = format!("base.from={}&base.until={}", end - 2 * HOUR, end - HOUR);
    let views = ["functions", "own", "tree", "tree&invert=true", "lines", "binaries", "stacks"];
    let groups = ["thread", "pid", "role", "label:service"];
    let mut paths = vec!["/profile?format=text".to_owned(), "/profile?format=json".to_owned()];
    paths.extend(views.map(|view| format!("/profile?view={view}")));
    paths.extend(["callers", "callees"].map(|view| format!("/profile?view={view}&focus=(?i)alloc")));
    paths.extend(groups.map(|group| format!("/profile?view=tree&group={group}")));
    paths.extend(
        ["/page/tree?frames=java", "/page/tree?invert=true", "/page/tree?type=cpu"].map(str::to_owned),
    );
    paths.extend(["/processes?format=text", "/series?format=text&by=service"].map(str::to_owned));
    paths.extend(["/diff", "/page/difference"].map(|route| format!("{route}?{baseline}")));
    for path in paths {
        let name = format!("An hour of {}", path.trim_end_matches(&format!("?{baseline}")));
        table.row(&name, time(bench, &daemon, &format!("{path}&"), end, HOUR)?, "ms", Goal::Under(500.0));
    }
    Ok(())
}

fn wide(bench: &Bench<'_>, table: &mut Table) -> Result<()> {
    let (folder, length, mut costs) = (&bench.folder.join("wide"), hours(bench, 2), Vec::new());
    for cpus in [8, 64] {
        let figures = replay(bench, cpus, length, Some((folder, 64 * GIB)))?;
        let daemon = Daemon::start_in(folder, bench, &Cgroup::new()?, &["--disk", "64GiB"])?;
        let query = time(bench, &daemon, "/profile?", end_of(folder, &figures)?, HOUR)?;
        table.detail(
            &format!("{cpus} CPUs: recording and merging, for each sample"),
            figures["seconds"] / figures["samples"] * 1e6,
            "µs",
        );
        table.detail("its bytes", figures["bytes"] / figures["samples"], "bytes");
        table.detail("the whole host for an hour", query, "ms");
        costs.push([figures["seconds"], figures["bytes"], query]);
    }
    for (place, name) in ["Time to keep", "Space for", "Time to query"].into_iter().enumerate() {
        table.row(
            &format!("{name} 64 CPUs, over 8 CPUs"),
            costs[1][place] / costs[0][place],
            "times",
            Goal::Under(10.0),
        );
    }
    // A full folder would take days of replay. A smaller one shows what a day takes with the least detail.
    let figures = replay(bench, 64, hours(bench, 5), Some((folder, GIB / 16)))?;
    table.detail("a day of 64 CPUs with the least detail", figures["least_a_day"] / MIB, "MiB");
    Ok(())
}
