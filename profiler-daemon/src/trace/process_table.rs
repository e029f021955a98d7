//! The processes that live or have lived, and who descends from whom.

use hashbrown::{HashMap, HashSet};

use super::{Parent, ProcessKey, ProcessRecord};
use crate::model::Pid;

/// A process's record, its slot with the table's slack, and its name. Labels and programs are shared.
pub const PROCESS_BYTES: usize = size_of::<ProcessRecord>() + 16 + 32 + 32;

/// A process that has ended counts as an ancestor over at most this many generations of such.
const MOST_GENERATIONS: usize = 32;

/// Some processes.
#[derive(Clone, Default)]
pub struct ProcessTable {
    /// Boxed, since half of the slots may be empty.
    records: HashMap<ProcessKey, Box<ProcessRecord>>,
}

/// A process and its descendants.
#[derive(Clone, Debug, Default)]
pub struct Family {
    members: HashSet<ProcessKey>,
    /// The newest member with each pid.
    newest: HashMap<Pid, ProcessKey>,
}

impl Family {
    /// Whether that process is a member.
    pub fn contains(&self, key: ProcessKey) -> bool {
        self.members.contains(&key)
    }

    /// Takes in a process. False if it was a member.
    pub fn add(&mut self, record: &ProcessRecord) -> bool {
        let newest = self.newest.entry(record.pid).or_insert(record.key);
        *newest = record.key.max(*newest);
        self.members.insert(record.key)
    }

    /// Takes in a new process, if its parent is a member.
    pub fn adopt(&mut self, child: &ProcessRecord, table: &ProcessTable) {
        let is_member = |parent: Parent| {
            self.newest.get(&parent.pid).and_then(|&key| table.get(key)).is_some_and(|it| parent.is(it))
        };
        if child.parent.is_some_and(is_member) {
            self.add(child);
        }
    }

    /// Forgets the members that `table` has dropped.
    pub fn prune(&mut self, table: &ProcessTable) {
        self.members.retain(|&key| table.get(key).is_some());
        self.newest.retain(|_, key| self.members.contains(key));
    }
}

impl ProcessTable {
    /// Adds a process, or replaces its record. True if it is new.
    pub fn set(&mut self, record: ProcessRecord) -> bool {
        // An ancestor may since have taken the place of a parent that was dropped.
        let parent = self.get(record.key).map_or(record.parent, |known| known.parent);
        self.records.insert(record.key, Box::new(ProcessRecord { parent, ..record })).is_none()
    }

    /// The process with `key`.
    pub fn get(&self, key: ProcessKey) -> Option<&ProcessRecord> {
        self.records.get(&key).map(Box::as_ref)
    }

    /// Every process, in no order.
    pub fn iter(&self) -> impl Iterator<Item = &ProcessRecord> {
        self.records.values().map(Box::as_ref)
    }

    /// Process `root`, and all that descend from it.
    pub fn family(&self, root: ProcessKey) -> Family {
        let mut children: HashMap<Pid, Vec<(Parent, &ProcessRecord)>> = HashMap::new();
        let links = || self.iter().filter_map(|child| Some((child.parent?, child)));
        let has_children =
            self.get(root).is_some_and(|root| links().any(|(parent, _)| parent.pid == root.pid));
        for (parent, child) in links().take_while(|_| has_children) {
            children.entry(parent.pid).or_default().push((parent, child));
        }
        let (mut family, mut next) = (Family::default(), Vec::from_iter(self.get(root)));
        while let Some(member) = next.pop() {
            if family.add(member) {
                let by_pid = children.get(&member.pid).into_iter().flatten();
                next.extend(by_pid.filter(|(parent, _)| parent.is(member)).map(|(_, child)| *child));
            }
        }
        family
    }

    /// The processes that live, and their ancestors that do not.
    pub fn living_lines(&self) -> HashSet<ProcessKey> {
        let mut ended: HashMap<Pid, Vec<&ProcessRecord>> = HashMap::new();
        self.iter().filter(|it| it.ended.is_some()).for_each(|it| ended.entry(it.pid).or_default().push(it));
        let parent_of = |child: &&ProcessRecord| {
            let parent = child.parent?;
            ended.get(&parent.pid)?.iter().copied().find(|it| parent.is(it))
        };
        let line = |record| std::iter::successors(Some(record), parent_of).take(1 + MOST_GENERATIONS);
        self.iter().filter(|it| it.ended.is_none()).flat_map(line).map(|it| it.key).collect()
    }

    /// Drops the processes that `is_wanted` refuses. Their children stay descendants of their ancestors.
    pub fn retain(&mut self, is_wanted: impl Fn(&ProcessRecord) -> bool) {
        let mut dropped: Vec<_> =
            self.records.extract_if(|_, it| !is_wanted(it)).map(|(_, it)| *it).collect();
        if dropped.is_empty() {
            return;
        }
        // A parent comes before its children, so one step leads to an ancestor that stays.
        dropped.sort_unstable_by_key(|record| (record.started, record.pid));
        let mut by_pid: HashMap<Pid, Vec<ProcessRecord>> = HashMap::new();
        let past_dropped = |by_pid: &HashMap<Pid, Vec<ProcessRecord>>, parent: Option<Parent>| {
            let parent = parent?;
            let same_id = by_pid.get(&parent.pid).into_iter().flatten();
            same_id.rev().find(|it| parent.is(it)).map_or(Some(parent), |it| it.parent)
        };
        for mut record in dropped {
            record.parent = past_dropped(&by_pid, record.parent);
            by_pid.entry(record.pid).or_default().push(record);
        }
        self.records.values_mut().for_each(|record| record.parent = past_dropped(&by_pid, record.parent));
        self.records.shrink_to(self.records.len() * 2);
    }

    /// The memory that they take, roughly.
    pub fn bytes(&self) -> usize {
        self.records.len() * PROCESS_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Uid;
    use crate::time::Monotonic;

    fn process(key: u64, pid: u32, parent: u32, life: std::ops::Range<u64>) -> ProcessRecord {
        ProcessRecord {
            key: ProcessKey(key),
            pid: Pid(pid),
            parent: Some(Parent { pid: Pid(parent), seen: Monotonic(life.start) }),
            ppid: Some(Pid(parent)),
            comm: "app".into(),
            program: None,
            runtime: "native",
            started: Monotonic(life.start),
            ended: Some(Monotonic(life.end)),
            needs_hooks: true,
            hooks: "".into(),
            labels: Default::default(),
            user: Uid::ROOT,
        }
    }

    #[test]
    fn family_outlasts_its_middle_generations_and_ignores_a_reused_pid() {
        let mut table = ProcessTable::default();
        let grandchild = process(4, 13, 12, 3..99);
        let lineage = [process(1, 10, 1, 0..99), process(2, 11, 10, 1..5), process(3, 12, 11, 2..5)];
        let strangers = [process(5, 11, 1, 20..99), process(6, 14, 11, 21..99)];
        lineage.into_iter().chain([grandchild.clone()]).chain(strangers).for_each(|it| _ = table.set(it));
        let members = |table: &ProcessTable| {
            let family = table.family(ProcessKey(1));
            (1..=6).filter(|&key| family.contains(ProcessKey(key))).collect::<Vec<_>>()
        };
        assert_eq!(members(&table), [1, 2, 3, 4]);
        table.retain(|record| record.ended == Some(Monotonic(99)));
        table.set(grandchild);
        assert_eq!(members(&table), [1, 4]);
        assert_eq!(table.get(ProcessKey(4)).unwrap().ppid, Some(Pid(12)));
    }
}
