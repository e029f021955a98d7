//! Tells history when the cgroups of processes were throttled.

use std::collections::HashMap;

use super::Tracker;
use crate::model::Filter;
use crate::process::cpu_limits::CpuGroup;
use crate::process::state::Process;
use crate::trace::Update;

fn lineage(process: &Process) -> impl Iterator<Item = &CpuGroup> {
    let group = process.belonging.cpu_group.as_deref().filter(|_| process.belonging.is_shown);
    group.into_iter().flat_map(CpuGroup::lineage)
}

impl Tracker {
    /// Reads the cgroups of the processes that `filter` chooses; without one, all that are due.
    pub(super) fn read_throttling(&mut self, filter: Option<&Filter>) {
        let groups: HashMap<*const CpuGroup, &CpuGroup> = match filter {
            Some(filter) => {
                let chosen = self.processes.values().filter(|process| process.is_chosen_by(filter));
                chosen.flat_map(lineage).map(|group| (std::ptr::from_ref(group), group)).collect()
            }
            None => {
                let due = self.cpu_groups.in_use().filter(|group| group.is_due(self.now));
                due.map(|group| (std::ptr::from_ref(group), group)).collect()
            }
        };
        for group in groups.into_values() {
            let members = || {
                let inside =
                    self.processes.values().filter(|it| lineage(it).any(|it| std::ptr::eq(it, group)));
                inside.map(|process| process.record.key).collect()
            };
            if let Some(news) = group.news(members) {
                self.sampler.updates.push(Update::Throttled(news));
            }
        }
    }
}
