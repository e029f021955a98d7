//! `bench-replay SOURCE CPUS HOURS DISK [FOLDER]`: days of history, without waiting for days.
//!
//! `SOURCE` is a folder in which a daemon has kept a real load at a high rate. This plays that load at 97 Hz on so many
//! `CPUS`, for the `HOURS` up to now, into a history with the default budget. Then it prints `name value` lines.
//!
//! `bench-replay SOURCE FOLDER` prints how true the profiles of such a history are.

mod load;
mod shares;

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, bail};
use profiler_daemon::budget::{Budget, MIB};
use profiler_daemon::engine::period_of;
use profiler_daemon::history::History;
use profiler_daemon::store::{Archive, Keeper, Level, Limits, Run};
use profiler_daemon::time::{Monotonic, WallClock};
use profiler_daemon::trace::SpareIds;

use self::load::{Load, Player};

const HERTZ: u32 = 97;
const DAY: Duration = Duration::from_hours(24);

fn main() -> Result<()> {
    match &std::env::args().collect::<Vec<_>>()[..] {
        [_, source, folder] => shares::compare(source.as_ref(), folder.as_ref()),
        [_, source, cpus, hours, disk, folder @ ..] => {
            let folder = folder.first().map(PathBuf::from).zip(Some(disk.parse()?));
            play(&Load::read(source.as_ref())?, cpus.parse()?, Duration::from_hours(hours.parse()?), folder)
        }
        _ => bail!("run this through `cargo xtask bench`"),
    }
}

/// Plays `load` into a `folder` with its limit, or else into memory.
fn play(load: &Load, cpus: usize, length: Duration, folder: Option<(PathBuf, u64)>) -> Result<()> {
    // Nothing is held to that budget, since this process also holds the load. The kernel's buffers take 12 MiB of it.
    let (plan, budget) = (Budget::new(128 * MIB, 12 * MIB).plan(), Budget::unbounded());
    let bytes = plan.history;
    let limits = match folder {
        Some((folder, disk)) => Limits { folder: Some(folder), disk, ..Limits::in_memory(30 * DAY, bytes) },
        None => Limits::in_memory(DAY, bytes),
    };
    let (archive, spare, start) = (Archive::new(limits, &budget), SpareIds::default(), Monotonic(0) + DAY);
    let clock = WallClock::with_origin(SystemTime::now() - length - DAY);
    let run = Run { boot: "replay".into(), scope: String::new(), start, period: period_of(HERTZ), clock };
    let mut history = History::new(run.clone(), Some(archive.clone()), spare, &budget);
    let (mut keeper, mut player) = (Keeper::new(&archive), Player::new(load, cpus, run, &mut history));

    let (began, end, last_day) = (Instant::now(), start + length, length.min(DAY));
    let (mut written_before, mut merging) = (None, Duration::ZERO);
    while history.reached() < end {
        if history.reached() >= end - last_day && written_before.is_none() {
            written_before = Some(written()?);
        }
        player.play_second(&mut history);
        // What a daemon leaves it while the caches have all of their share.
        history.allow(plan.history - plan.caches);
        let now = Instant::now();
        keeper.catch_up();
        merging += now.elapsed();
    }
    let snapshot = history.snapshot().context("nothing was recorded")?;
    history.stop_recording();
    drop(archive.close(Duration::ZERO));
    keeper.catch_up();

    let status = archive.status(&snapshot);
    let at_floor = snapshot.segments.iter().filter(|it| it.segment.level() == Level::FLOOR);
    let floor_time: Duration = at_floor.clone().map(|it| it.span().end - it.span().start).sum();
    for (name, value) in [
        ("service", f64::from(player.service().context("the load has no lasting process")?.0)),
        ("samples", player.samples as f64),
        ("seconds", began.elapsed().as_secs_f64()),
        ("merging_seconds", merging.as_secs_f64()),
        ("days", status.range.duration().div_duration_f64(DAY)),
        ("days_with_lines", status.range.until.duration_since(status.lines_from)?.div_duration_f64(DAY)),
        ("bytes", status.bytes as f64),
        ("written_a_day", (written()? - written_before.unwrap_or(0.0)) / last_day.div_duration_f64(DAY)),
        (
            "least_a_day",
            at_floor.map(|it| it.segment.bytes() as f64).sum::<f64>() / floor_time.div_duration_f64(DAY),
        ),
    ] {
        println!("{name} {value}");
    }
    Ok(())
}

/// The bytes that this process has had the kernel write to storage, in whole pages.
fn written() -> Result<f64> {
    let counts = fs::read_to_string("/proc/self/io")?;
    Ok(counts
        .lines()
        .find_map(|line| line.strip_prefix("write_bytes: "))
        .context("no count of writes")?
        .parse()?)
}
