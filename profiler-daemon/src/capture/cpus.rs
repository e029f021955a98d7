//! Which CPUs get clocks.

use std::fs::{self, File};
use std::io;
use std::mem::MaybeUninit;

const FOLDER: &str = "/sys/devices/system/cpu";
/// The list of the CPUs in isolated cpuset partitions, which may change.
const PARTITIONED: &str = "/sys/fs/cgroup/cpuset.cpus.isolated";
/// Enough for every other one of 8,192 CPUs, the most that Linux has.
const LIST_BYTES: usize = 20 << 10;

/// The CPUs that are online.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Cpus {
    pub sampled: Vec<u32>,
    /// These have no clock. Their records of mappings cost no interrupt, and are needed when a task moves.
    pub left_out: Vec<u32>,
}

impl Cpus {
    pub fn online(&self) -> impl Iterator<Item = u32> {
        self.sampled.iter().chain(&self.left_out).copied()
    }
}

/// The kernel's lists of CPUs. Those that can change stay open, since they are read every second.
pub struct CpuLists {
    online: File,
    partitioned: Option<File>,
    /// The CPUs that the kernel's command line spares interrupts.
    isolated_at_boot: Vec<u32>,
}

impl CpuLists {
    /// Isolated CPUs will be left out, unless `with_isolated`.
    pub fn open(with_isolated: bool) -> io::Result<Self> {
        let online = File::open(format!("{FOLDER}/online"))?;
        if with_isolated {
            return Ok(Self { online, partitioned: None, isolated_at_boot: Vec::new() });
        }
        let at_boot = |name| parse(&fs::read_to_string(format!("{FOLDER}/{name}")).unwrap_or_default());
        let isolated_at_boot = ["isolated", "nohz_full"].map(at_boot).concat();
        Ok(Self { online, partitioned: File::open(PARTITIONED).ok(), isolated_at_boot })
    }

    /// The CPUs as they are now.
    pub fn read(&self) -> io::Result<Cpus> {
        let partitioned = self.partitioned.as_ref().and_then(|it| read_list(it).ok()).unwrap_or_default();
        let is_isolated = |cpu: &u32| self.isolated_at_boot.contains(cpu) || partitioned.contains(cpu);
        let (left_out, sampled) = read_list(&self.online)?.into_iter().partition(is_isolated);
        Ok(Cpus { sampled, left_out })
    }
}

/// The kernel writes the list anew for each read from its start.
fn read_list(file: &File) -> io::Result<Vec<u32>> {
    let mut buffer = [MaybeUninit::uninit(); LIST_BYTES];
    let (bytes, _) = rustix::io::pread(file, &mut buffer, 0)?;
    Ok(parse(&String::from_utf8_lossy(bytes)))
}

/// The CPUs in a list such as `1,4-7`.
fn parse(list: &str) -> Vec<u32> {
    let ranges = list.trim().split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    });
    ranges.flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn list_has_exactly_the_cpus_that_it_was_written_from() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let cpus: Vec<u32> = (0..random.u32(..130)).filter(|_| random.bool()).collect();
            let ranges = cpus.chunk_by(|one, next| one + 1 == *next).map(|run| match run {
                [only] => only.to_string(),
                _ => format!("{}-{}", run[0], run[run.len() - 1]),
            });
            let list = ranges.collect::<Vec<_>>().join(",") + "\n";
            assert_eq!(parse(&list), cpus, "{list}");
        }
        // Some kernels write this for `nohz_full` without any.
        assert!(parse("(null)\n").is_empty());
    }
}
