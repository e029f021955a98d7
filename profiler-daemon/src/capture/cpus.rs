//! Which CPUs get clocks.

use std::sync::LazyLock;
use std::{fs, io};

/// The lists of the CPUs that the kernel's command line spares interrupts.
static ISOLATED_AT_BOOT: LazyLock<[String; 2]> = LazyLock::new(|| {
    ["isolated", "nohz_full"]
        .map(|name| fs::read_to_string(format!("/sys/devices/system/cpu/{name}")).unwrap_or_default())
});
/// The list of the CPUs in isolated cpuset partitions, which may change.
const PARTITIONED: &str = "/sys/fs/cgroup/cpuset.cpus.isolated";

/// The CPUs that are online.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Cpus {
    pub sampled: Vec<u32>,
    /// These have no clock. Their records of mappings cost no interrupt, and are needed when a task moves.
    pub left_out: Vec<u32>,
}

impl Cpus {
    /// As they are now. Isolated ones are left out, unless `with_isolated`.
    pub fn read(with_isolated: bool) -> io::Result<Self> {
        let online = aya::util::online_cpus().map_err(|(_, error)| error)?;
        if with_isolated {
            return Ok(Self { sampled: online, left_out: Vec::new() });
        }
        let partitioned = fs::read_to_string(PARTITIONED).unwrap_or_default();
        let is_isolated =
            |&cpu: &u32| ISOLATED_AT_BOOT.iter().chain([&partitioned]).any(|list| is_listed(cpu, list));
        let (left_out, sampled) = online.into_iter().partition(is_isolated);
        Ok(Self { sampled, left_out })
    }

    pub fn online(&self) -> impl Iterator<Item = u32> {
        self.sampled.iter().chain(&self.left_out).copied()
    }
}

/// Whether `cpu` is in a list such as `1,4-7`.
fn is_listed(cpu: u32, list: &str) -> bool {
    list.trim().split(',').any(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        matches!((first.parse(), last.parse()), (Ok(first), Ok(last)) if (first..=last).contains(&cpu))
    })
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
            assert_eq!((0..140).filter(|&cpu| is_listed(cpu, &list)).collect::<Vec<_>>(), cpus, "{list}");
        }
        // Some kernels write this for `nohz_full` without any.
        assert!(!is_listed(0, "(null)\n"));
    }
}
