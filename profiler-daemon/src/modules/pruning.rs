//! Drops the mappings that a process has unmapped, which the kernel does not report.

use std::rc::Rc;
use std::time::Duration;

use super::{AddressRange, AddressSpace};
use crate::target::Mapping;
use crate::time::Monotonic;

/// `/proc` is read once the number of ranges has doubled, and grown by this many more.
const SPARE_RANGES: usize = 128;
/// Unmapped ranges stay this long, which is longer than any earlier sample is postponed.
const GRACE: Duration = Duration::from_secs(2);

/// How far the pruning of one process's mappings has come.
#[derive(Default)]
pub struct Pruning {
    /// How many ranges were still mapped at the last reading of `/proc`.
    living: usize,
    /// When that reading ended, and the ranges that it did not find, by address.
    gone: Option<(Monotonic, Vec<AddressRange>)>,
}

fn is_in_place(range: &AddressRange, mappings: &[Mapping]) -> bool {
    let first = mappings.partition_point(|mapping| mapping.end <= range.start);
    mappings.get(first).is_some_and(|mapping| mapping.start < range.end)
}

impl Pruning {
    /// Keeps the number of ranges in `space` in proportion to the mappings that `read` gives.
    /// Events have been applied up to `now`.
    pub fn prune(
        &mut self,
        space: &mut AddressSpace,
        read: impl FnOnce() -> Option<Vec<Mapping>>,
        now: Monotonic,
    ) {
        if let Some((_, gone)) = self.gone.take_if(|(looked, _)| now > *looked + GRACE) {
            // Whatever has been mapped in their place since is another `MmapCall`.
            space.retain(|range| {
                let found = gone.binary_search_by_key(&range.start, |it| it.start);
                !found.is_ok_and(|at| Rc::ptr_eq(&gone[at].mmap, &range.mmap))
            });
        }
        let ranges = space.ranges();
        if self.gone.is_none()
            && ranges.len() > self.living * 2 + SPARE_RANGES
            && let Some(mappings) = read()
        {
            let gone: Vec<AddressRange> =
                ranges.iter().filter(|it| !is_in_place(it, &mappings)).cloned().collect();
            *self = Pruning { living: ranges.len() - gone.len(), gone: Some((Monotonic::now(), gone)) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::address::{FileOffset, ProcessAddress};
    use crate::model::Tid;
    use crate::modules::MmapCall;
    use crate::target::{Inode, proc};

    #[test]
    fn unmapped_ranges_go_once_their_samples_are_through_and_others_stay() {
        let read = || Some(proc::executable_mappings(Tid(std::process::id())));
        let (mut pruning, space) = (Pruning::default(), &mut AddressSpace::default());
        read().unwrap().into_iter().for_each(|mapping| space.map(MmapCall::new(mapping, None)));
        let real = space.ranges().len();
        // Nothing is mapped this low.
        let map = |space: &mut AddressSpace, start| {
            let (inode, path) = (Inode::default(), "gone".into());
            space.map(MmapCall::new(
                Mapping {
                    start: ProcessAddress(start),
                    end: ProcessAddress(start + 1),
                    file_offset: FileOffset(0),
                    inode,
                    path,
                },
                None,
            ));
        };
        (0..1000).for_each(|start| map(space, start));
        pruning.prune(space, read, Monotonic::now());
        map(space, 7);
        pruning.prune(space, read, Monotonic::now() - GRACE);
        assert_eq!(space.ranges().len(), real + 1000);

        pruning.prune(space, read, Monotonic::now() + 2 * GRACE);
        assert_eq!(space.ranges().len(), real + 1);
        assert!(space.find(ProcessAddress(7)).is_some());
        assert!(space.find(ProcessAddress(is_in_place as *const () as u64)).is_some());
    }
}
