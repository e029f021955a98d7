//! The profiler's DWARF workers, whose CPU time and memory count as the profiler's.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use super::system;

/// The fields of `/proc/PID/stat` from the state on, if the process's name begins with `name`.
fn stat(pid: u32, name: &str) -> Option<Vec<String>> {
    let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (head, fields) = text.rsplit_once(") ")?;
    head.starts_with(&format!("{pid} ({name}")).then(|| fields.split(' ').map(String::from).collect())
}

/// The workers whose parent is `parent`.
fn children_of(parent: u32) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(move |&pid| stat(pid, "profiler-dwarf").is_some_and(|it| it[1] == parent.to_string()))
}

/// The CPU time of all workers that `daemon` has had. That of the ended ones is known only in clock ticks.
pub fn cpu_time(daemon: u32) -> Duration {
    let living: Duration = children_of(daemon).filter_map(|pid| system::process_cpu_time(pid).ok()).sum();
    let fields = stat(daemon, "").unwrap_or_default();
    let ticks: f64 = fields.iter().skip(13).take(2).filter_map(|it| it.parse::<f64>().ok()).sum();
    living + Duration::from_secs_f64(ticks / system::ticks_per_second())
}

/// How often each thread of `daemon` and of its worker has gone to sleep, by its folder in `/proc`.
pub fn sleeps(daemon: u32) -> HashMap<PathBuf, f64> {
    let tasks = children_of(daemon).chain([daemon]).flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task")));
    let count = |task: PathBuf| {
        let status = fs::read_to_string(task.join("status")).ok()?;
        let line = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"))?;
        Some((task, line.trim().parse().ok()?))
    };
    tasks.flatten().flatten().filter_map(|task| count(task.path())).collect()
}

/// The anonymous bytes of the worker of `daemon`, and its pages of files that no other process maps. Most of
/// its code is resident in the daemon too, and is counted there.
pub fn memory(daemon: u32) -> [u64; 2] {
    let rollups =
        children_of(daemon).filter_map(|pid| fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok());
    let text: String = rollups.collect();
    let bytes = |prefix: &str| {
        let lines = text.lines().filter(|line| line.starts_with(prefix));
        lines.filter_map(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok()).sum::<u64>() << 10
    };
    [bytes("Anonymous:"), bytes("Private_").saturating_sub(bytes("Anonymous:"))]
}

/// Waits for the workers that ended profilers have left to this process, which adds their CPU time to that of
/// its children. See [`system::adopt_orphans`].
pub fn reap_orphans() {
    children_of(std::process::id()).for_each(system::reap);
}
