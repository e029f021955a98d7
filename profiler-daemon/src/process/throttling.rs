//! Tells history when the cgroups of processes were throttled.

use std::collections::HashMap;

use super::cpu_limits::CpuGroup;
use super::state::Process;
use super::table::ProcessTable;
use crate::model::Filter;
use crate::trace::{Update, UpdateBuffer};

fn lineage(process: &Process) -> impl Iterator<Item = &CpuGroup> {
    let group = process.label_sources.cpu_group.as_deref().filter(|_| process.summary.is_shown);
    group.into_iter().flat_map(CpuGroup::lineage)
}

/// Reads the cgroups of the processes that `filter` chooses; without one, all that are due.
pub fn read(table: &mut ProcessTable, filter: Option<&Filter>, updates: &mut UpdateBuffer) {
    let groups: HashMap<*const CpuGroup, &CpuGroup> = match filter {
        Some(filter) => {
            let chosen = table.processes.values().filter(|process| process.is_chosen_by(filter));
            chosen
                .flat_map(|process| lineage(process))
                .map(|group| (std::ptr::from_ref(group), group))
                .collect()
        }
        None => {
            let due = table.labelling.cpu_groups.in_use().filter(|group| group.is_due(table.now));
            due.map(|group| (std::ptr::from_ref(group), group)).collect()
        }
    };
    for group in groups.into_values() {
        let members = || {
            let inside = table.processes.values().filter(|it| lineage(it).any(|it| std::ptr::eq(it, group)));
            inside.map(|process| process.summary.record.key).collect()
        };
        if let Some(new_throttling) = group.new_throttling(members) {
            updates.push(Update::Throttled(new_throttling));
        }
    }
}
