//! Drops the mappings that a process has unmapped, which the kernel does not report.

use std::rc::Rc;
use std::time::Duration;

use super::state::Process;
use crate::modules::AddressRange;
use crate::target::Mapping;
use crate::time::Monotonic;

/// `/proc` is asked once the ranges have doubled, and grown by this many more.
const SPARE_RANGES: usize = 128;
/// Samples from before that may be postponed, but not for this long.
const GRACE: Duration = Duration::from_secs(2);

/// How far the pruning of one process's mappings has come.
#[derive(Default)]
pub struct Pruning {
    /// How many ranges were in place at the last look.
    living: usize,
    /// When that look ended, and the ranges that it did not find, by address.
    gone: Option<(Monotonic, Vec<AddressRange>)>,
}

fn is_in_place(range: &AddressRange, mappings: &[Mapping]) -> bool {
    let first = mappings.partition_point(|mapping| mapping.end <= range.start);
    mappings.get(first).is_some_and(|mapping| mapping.start < range.end)
}

impl Process {
    /// Keeps the number of its ranges in proportion to what it maps. Events have been applied up to `now`.
    pub fn prune_space(&mut self, now: Monotonic) {
        if let Some((_, gone)) = self.pruning.gone.take_if(|(looked, _)| now > *looked + GRACE) {
            // Whatever has been mapped in their place since is another `MmapCall`.
            self.space.retain(|range| {
                let found = gone.binary_search_by_key(&range.start, |it| it.start);
                !found.is_ok_and(|at| Rc::ptr_eq(&gone[at].mmap, &range.mmap))
            });
        }
        let ranges = self.space.ranges();
        if self.pruning.gone.is_none()
            && ranges.len() > self.pruning.living * 2 + SPARE_RANGES
            && let Some((_, mappings)) = self.living_thread().and_then(|tid| self.read_mappings(tid))
        {
            let gone: Vec<AddressRange> =
                ranges.iter().filter(|it| !is_in_place(it, &mappings)).cloned().collect();
            self.pruning =
                Pruning { living: ranges.len() - gone.len(), gone: Some((Monotonic::now(), gone)) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Pid;
    use crate::modules::MmapCall;
    use crate::target::Inode;
    use crate::trace::ProcessKey;

    #[test]
    fn unmapped_pieces_go_once_their_samples_are_through_and_others_stay() {
        let mut process = Process::adopt(
            ProcessKey(1),
            Pid(std::process::id()),
            crate::target::ProgramMemory::new(&crate::target::MemoryPool::live()),
        )
        .unwrap();
        let real = process.space.ranges().len();
        // Nothing is mapped this low.
        let map = |process: &mut Process, start| {
            let (inode, path) = (Inode::default(), "gone".into());
            process
                .space
                .map(MmapCall::new(Mapping { start, end: start + 1, file_offset: 0, inode, path }, None));
        };
        (0..1000).for_each(|start| map(&mut process, start));
        process.prune_space(Monotonic::now());
        map(&mut process, 7);
        process.prune_space(Monotonic::now() - GRACE);
        assert_eq!(process.space.ranges().len(), real + 1000);

        process.prune_space(Monotonic::now() + 2 * GRACE);
        assert_eq!(process.space.ranges().len(), real + 1);
        assert!(process.space.find(7).is_some());
        assert!(process.space.find(is_in_place as *const () as u64).is_some());
    }
}
