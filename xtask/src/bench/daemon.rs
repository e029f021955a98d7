//! A running daemon, and what it uses.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use super::cgroup::Cgroup;
use super::{Bench, system, workers};
use crate::command::Run;

const BPF_MAP_TYPE_RINGBUF: u64 = 27;

/// `serve` on a free loopback port.
pub struct Daemon {
    child: Child,
    address: SocketAddr,
}

/// What the daemon used and did in each second of a span.
pub struct Rates {
    /// Cores that its threads and its worker kept busy.
    pub own: f64,
    /// Cores that its BPF programs kept busy.
    pub bpf: f64,
    /// How often any of those threads slept.
    pub wake_ups: f64,
    pub samples: f64,
    pub bytes: f64,
}

impl Daemon {
    /// Starts a daemon for `scope` with an empty folder, and waits until it listens.
    pub fn start(bench: &Bench<'_>, scope: &Cgroup, flags: &[&str]) -> Result<Self> {
        bench.shell("rm -rf history")?.run()?;
        Self::start_in(&bench.folder.join("history"), bench, scope, flags)
    }

    /// The same with its history in `folder`.
    pub fn start_in(folder: &Path, bench: &Bench<'_>, scope: &Cgroup, flags: &[&str]) -> Result<Self> {
        let mut command = Command::new(&bench.profiler);
        // As under systemd. An older release, which is measured for comparison, ignores it.
        command.env("STATE_DIRECTORY", folder);
        command.args(["serve", "--listen", "127.0.0.1:0", "--cgroup"]).arg(&scope.folder).args(flags);
        let mut child = command.env("PROFILER_LOG", "warn").stdout(Stdio::piped()).spawn()?;
        let line = child.stdout.take().and_then(|output| BufReader::new(output).lines().next()?.ok());
        let address = line.and_then(|line| line.strip_prefix("Listening on http://")?.parse().ok());
        if address.is_none() {
            child.kill().and_then(|()| child.wait())?;
        }
        Ok(Self { child, address: address.context("the daemon did not start")? })
    }

    pub fn get(&self, path: &str) -> Result<Vec<u8>> {
        get(self.address, path)
    }

    /// For each of `names`, the sum of all series of that metric.
    pub fn metrics<const N: usize>(&self, names: [&str; N]) -> Result<[f64; N]> {
        let text = String::from_utf8(self.get("/metrics")?)?;
        let series = || text.lines().filter_map(|line| line.strip_prefix("profiler_")?.rsplit_once(' '));
        let mut sums = [0.0; N];
        for (sum, name) in sums.iter_mut().zip(names) {
            let values = series().filter(|(series, _)| series.split('{').next() == Some(name));
            let total = values.filter_map(|(_, value)| value.parse::<f64>().ok()).reduce(|a, b| a + b);
            *sum = total.with_context(|| format!("the daemon has no metric profiler_{name}"))?;
        }
        Ok(sums)
    }

    /// Has it store all that it has, and end.
    pub fn stop(mut self, bench: &Bench<'_>) -> Result<()> {
        bench.shell(&format!("kill -TERM {}", self.child.id()))?.run()?;
        ensure!(self.child.wait()?.success(), "the daemon failed");
        Ok(())
    }

    /// The bytes that it has had the kernel write to storage.
    pub fn written(&self) -> Result<f64> {
        let counts = fs::read_to_string(format!("/proc/{}/io", self.child.id()))?;
        Ok(counts
            .lines()
            .find_map(|line| line.strip_prefix("write_bytes: "))
            .context("no count of writes")?
            .parse()?)
    }

    /// Watches it for `length`.
    pub fn watch(&self, length: Duration) -> Result<Rates> {
        let counts =
            || self.metrics(["samples_total", "captured_bytes_total"]).map(|it| (it, Instant::now()));
        let times = || -> Result<_> {
            let bpf: u64 = self.bpf_objects("prog_id")?.iter().filter_map(|it| it.get("run_time_ns")).sum();
            let own = workers::cpu_time(self.child.id()) + system::process_cpu_time(self.child.id())?;
            Ok((own, Duration::from_nanos(bpf), Instant::now(), workers::sleeps(self.child.id())))
        };
        let _timing = system::time_bpf_programs().context("cannot time BPF programs")?;
        // The requests for the counts fall outside the span that is timed.
        let ((first, counted), before) = (counts()?, times()?);
        thread::sleep(length);
        let (after, (last, recounted)) = (times()?, counts()?);
        let cores = |time: Duration| time.div_duration_f64(after.2 - before.2);
        let [samples, bytes] = [0, 1].map(|it| (last[it] - first[it]) / (recounted - counted).as_secs_f64());
        ensure!(samples == 0.0 || !after.1.is_zero(), "this kernel does not time BPF programs");
        Ok(Rates {
            own: cores(after.0.saturating_sub(before.0)),
            bpf: cores(after.1 - before.1),
            wake_ups: after
                .3
                .iter()
                .map(|(tid, count)| count - before.3.get(tid).unwrap_or(&0.0))
                .sum::<f64>()
                / (after.2 - before.2).as_secs_f64(),
            samples,
            bytes,
        })
    }

    /// Its and its worker's bytes in memory: anonymous ones, those of mapped files, and those of BPF maps and perf's buffers.
    pub fn memory(&self) -> Result<[u64; 3]> {
        let [mut anonymous, mut files] = workers::memory(self.child.id()).map(u64::cast_signed);
        let mut kernel = 0;
        let smaps = fs::read_to_string(format!("/proc/{}/smaps", self.child.id()))?;
        let mut mapping = "";
        for line in smaps.lines() {
            let mut words = line.split_whitespace();
            let (key, kib) =
                (words.next().unwrap_or_default(), words.next().and_then(|it| it.parse::<i64>().ok()));
            match (key, kib.unwrap_or(0) << 10) {
                _ if !key.ends_with(':') => mapping = line,
                // The ring is mapped twice. It is counted with the other maps.
                _ if mapping.ends_with("bpf-map") => {}
                ("Size:", bytes) if mapping.ends_with("[perf_event]") => kernel += bytes,
                _ if mapping.ends_with("[perf_event]") => {}
                ("Rss:", bytes) => files += bytes,
                ("Anonymous:", bytes) => (anonymous, files) = (anonymous + bytes, files - bytes),
                _ => {}
            }
        }
        for map in self.bpf_objects("map_id")? {
            let field = |name| map.get(name).copied().unwrap_or(0);
            // Before Linux 6.4, `memlock` leaves a ring's data out.
            let ring = if field("map_type") == BPF_MAP_TYPE_RINGBUF { field("max_entries") } else { 0 };
            kernel += field("memlock").max(ring).cast_signed();
        }
        Ok([anonymous, files, kernel].map(i64::cast_unsigned))
    }

    /// The numbers in the `fdinfo` of each BPF object that has an `id`, however many descriptors it has.
    fn bpf_objects(&self, id: &str) -> Result<Vec<HashMap<String, u64>>> {
        let mut objects = HashMap::new();
        for entry in fs::read_dir(format!("/proc/{}/fdinfo", self.child.id()))? {
            // A descriptor may have been closed since.
            let text = fs::read_to_string(entry?.path()).unwrap_or_default();
            let fields = text.lines().filter_map(|line| line.split_once(':'));
            let fields: HashMap<String, u64> = fields
                .filter_map(|(name, value)| Some((name.to_owned(), value.trim().parse().ok()?)))
                .collect();
            // A link has its program's id too, but no `memlock`.
            if let Some(&id) = fields.get(id).filter(|_| fields.contains_key("memlock")) {
                objects.insert(id, fields);
            }
        }
        Ok(objects.into_values().collect())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// The body of a reply that must be a success.
pub fn get(address: SocketAddr, path: &str) -> Result<Vec<u8>> {
    let mut stream = TcpStream::connect(address)?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())?;
    let mut reply = Vec::new();
    stream.read_to_end(&mut reply)?;
    ensure!(reply.get(9..12) == Some(b"200"), "{path} failed: {}", String::from_utf8_lossy(&reply));
    let head = reply.windows(4).position(|bytes| bytes == b"\r\n\r\n").context("a reply has no body")?;
    Ok(reply.split_off(head + 4))
}
