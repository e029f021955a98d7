//! Joins the BPF programs' reports of mapped files to perf's records of the same mappings.

use std::time::Duration;

use profiler_common::MappedCode;

use super::{Event, EventKind};
use crate::time::Monotonic;

/// A report follows its record within the same system call.
const LONGEST_GAP: Duration = Duration::from_millis(100);

/// The reports that wait for their records.
#[derive(Default)]
pub struct FileKeys(Vec<MappedCode>);

impl FileKeys {
    pub fn add(&mut self, report: &MappedCode) {
        self.0.push(*report);
    }

    /// Gives the mappings among `events` their files' keys. No event up to `until` is still to come.
    pub fn join(&mut self, events: &mut [Event], until: Monotonic) {
        if self.0.is_empty() {
            return;
        }
        self.0.sort_unstable_by_key(|report| (report.tid, report.time));
        for Event { time, tid, kind, .. } in events {
            let EventKind::Mapped(mapping, key) = kind else { continue };
            let next = self.0.get(self.0.partition_point(|it| (it.tid, it.time) < (tid.0, time.0)));
            // Its own report may have been lost. overlayfs may put its layer's number in the upper half.
            let is_its = |it: &&MappedCode| {
                (it.tid, it.file.number as u32) == (tid.0, mapping.inode.number as u32)
                    && it.file.dentry != 0
                    && Monotonic(it.time) - *time < LONGEST_GAP
            };
            *key = next.filter(is_its).map(|it| it.file);
        }
        self.0.retain(|report| report.time > until.0);
        self.0.shrink_to(1024);
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use profiler_common::FileKey;

    use super::*;
    use crate::address::{FileOffset, ProcessAddress};
    use crate::model::{Pid, Tid};
    use crate::target::{Inode, Mapping};

    #[test]
    fn mapping_gets_the_key_of_its_own_report_or_none() {
        let mapped = |(tid, millis, number): (u32, u64, u64)| {
            let (start, end, inode) = (ProcessAddress(0), ProcessAddress(1), Inode { device: 1, number });
            let mapping = Mapping { start, end, file_offset: FileOffset(0), inode, path: "a".into() };
            let (time, kind) = (Monotonic(millis * 1_000_000), EventKind::Mapped(mapping.into(), None));
            Event { time, pid: Pid(1), tid: Tid(tid), kind }
        };
        let mut keys = FileKeys::default();
        for (tid, millis, number, dentry) in
            [(2, 11, 7, 20), (1, 12, 7, 10), (1, 21, 7, 11), (1, 41, 8, 12), (1, 900, 8, 13)]
        {
            let file = FileKey { dentry, number, ..FileKey::zeroed() };
            keys.add(&MappedCode { tid, time: millis * 1_000_000, file, ..MappedCode::zeroed() });
        }
        let mut events = [(1, 10, 7), (1, 20, 7), (1, 30, 7), (1, 50, 8), (3, 10, 7)].map(mapped);
        keys.join(&mut events, Monotonic(100_000_000));
        let dentry =
            |event: Event| if let EventKind::Mapped(_, key) = event.kind { Some(key?.dentry) } else { None };
        assert_eq!(events.map(dentry), [Some(10), Some(11), None, None, None]);
        assert_eq!(keys.0.len(), 1);
    }
}
