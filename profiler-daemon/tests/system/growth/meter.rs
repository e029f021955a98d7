//! A daemon, and what it and its DWARF workers take by the kernel's count. None of this relies on its own metrics.

use std::collections::HashMap;
use std::fs;
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use profiler_daemon::model::Pid;
use profiler_daemon::sync::lock;
use profiler_daemon::target::proc::process_cpu_time;

use super::MIB;
use super::workers::Workers;
use crate::support::{Daemon, PROGRAM, Scratch, Target};

/// A daemon that has 256 descriptors, and logs to the file `log`.
pub struct Metered(pub Daemon, Arc<Mutex<Workers>>);

impl Deref for Metered {
    type Target = Daemon;

    fn deref(&self) -> &Daemon {
        &self.0
    }
}

pub(super) fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

impl Metered {
    /// `cargo xtask growth` and `soak` name an optimised daemon in `PROFILER_UNDER_TEST`.
    pub fn start(scratch: &Scratch, target: &Target, flags: &str) -> Self {
        Self::with_variables(scratch, target, "", flags)
    }

    /// The same with `variables`, which are assignments in the shell's syntax.
    pub fn with_variables(scratch: &Scratch, target: &Target, variables: &str, flags: &str) -> Self {
        let program = std::env::var("PROFILER_UNDER_TEST").unwrap_or(PROGRAM.into());
        let script = format!(
            r#"ulimit -n 256; {variables} exec "$0" serve --pid {} {flags} "$@" 2>log"#,
            target.pid()
        );
        Self::watch(Daemon::start(scratch.shell(&script).arg(program)))
    }

    pub fn watch(daemon: Daemon) -> Self {
        let workers = Workers::watch(daemon.child.id());
        Self(daemon, workers)
    }

    fn workers(&self) -> MutexGuard<'_, Workers> {
        let mut workers = lock(&self.1);
        workers.look();
        workers
    }

    /// The pid of its DWARF worker, if it has one now.
    pub fn worker(&self) -> Option<u32> {
        self.workers().current.map(|pid| pid.0)
    }

    /// How many workers it has been seen to start.
    pub fn workers_seen(&self) -> usize {
        self.workers().count
    }

    fn file(&self, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{name}", self.child.id())).unwrap_or_default()
    }

    fn descriptor_numbers(&self) -> Vec<String> {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.child.id())).expect("a living daemon");
        entries.flatten().map(|entry| entry.file_name().display().to_string()).collect()
    }

    pub fn descriptors(&self) -> u64 {
        self.descriptor_numbers().len() as u64
    }

    pub fn threads(&self) -> u64 {
        field(&self.file("status"), "Threads:").expect("a living daemon")
    }

    pub fn cpu_time(&self) -> Duration {
        let own = process_cpu_time(Pid(self.child.id())).expect("a living daemon");
        let worker = self.workers().current.and_then(process_cpu_time).unwrap_or(0);
        let daemon = procfs::process::Process::new(self.child.id().cast_signed());
        let stat = daemon.and_then(|it| it.stat()).expect("a living daemon");
        let ended = (stat.cutime + stat.cstime) as f64 / procfs::ticks_per_second() as f64;
        Duration::from_nanos(own + worker) + Duration::from_secs_f64(ended)
    }

    /// Its bytes now: resident pages, BPF maps with the ring once, all of its memory files, and its worker.
    pub fn memory(&self) -> u64 {
        self.with_kernel("VmRSS:") + self.workers().bytes
    }

    /// The same with the most resident pages that it has ever had, and that any worker has.
    pub fn peak(&self) -> u64 {
        self.with_kernel("VmHWM:") + self.workers().peak
    }

    /// The bytes of its memory files.
    pub fn memory_files(&self) -> u64 {
        let mut files = HashMap::new();
        for number in self.descriptor_numbers() {
            let path = format!("/proc/{}/fd/{number}", self.child.id());
            if fs::read_link(&path).is_ok_and(|link| link.to_string_lossy().starts_with("/memfd:")) {
                files.extend(fs::metadata(&path).ok().map(|file| (file.ino(), file.blocks() * 512)));
            }
        }
        files.values().sum()
    }

    fn with_kernel(&self, resident: &str) -> u64 {
        let mut maps = HashMap::new();
        for number in self.descriptor_numbers() {
            let info = self.file(&format!("fdinfo/{number}"));
            let ring = field(&info, "max_entries:").filter(|_| field(&info, "map_type:") == Some(27));
            maps.extend(field(&info, "map_id:").zip(field(&info, "memlock:").max(ring)));
        }
        let smaps = self.file("smaps");
        let mapped_maps: u64 =
            smaps.split("anon_inode:bpf-map").skip(1).filter_map(|it| field(it, "Rss:")).sum();
        let status = self.file("status");
        let bytes = |name| field(&status, name).expect("a living daemon") << 10;
        let unmapped = self.memory_files().saturating_sub(bytes("RssShmem:"));
        bytes(resident) - (mapped_maps << 10) + maps.values().sum::<u64>() + unmapped
    }

    /// Its `--memory`, whose default depends on the host.
    pub fn budget(&self) -> u64 {
        self.metric_value("profiler_memory_limit_bytes") as u64
    }

    #[track_caller]
    pub fn assert_peak_below(&self, mebibytes: u64) {
        let peak = self.peak();
        println!("peak: {:.1} of {mebibytes} MiB", peak as f64 / MIB as f64);
        assert!(peak < mebibytes * MIB, "the peak is {} MiB:\n{}", peak / MIB, self.memory_metrics());
    }

    pub fn memory_metrics(&self) -> String {
        let metrics = self.text("/metrics");
        metrics.lines().filter(|line| line.starts_with("profiler_memory")).collect::<Vec<_>>().join("\n")
    }

    /// How often it has given up `what`.
    pub fn shed(&self, what: &str) -> f64 {
        self.metric_value(&format!("profiler_memory_shed_total{{what=\"{what}\"}}"))
    }
}
