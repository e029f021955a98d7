//! Builds a block's summary, all at once or a few seconds at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;

use super::level::Level;
use super::summary::{
    Cell, CellRow, ClassRow, LossRow, NAME_IS_CUT, NEEDS_HOOKS, OwnerRow, PPID_IS_PARENT, ProcessRow,
    SummaryMessage, ThreadRow, ThrottlingRow,
};
use super::table::{Coding, Column, Interned, Pool, encode};
use crate::model::{Labels, Throttled};
use crate::time::{Monotonic, nanos};
use crate::trace::{Owner, ProcessKey, ProcessRecord, Thread, ThreadKey};

/// Once merged, times are kept to a millisecond, and the scheduler's counts to a microsecond.
const MERGED_UNITS: [u64; 2] = [1_000_000, 1000];

/// A summary in the making.
pub struct SummaryWriter {
    period: u64,
    time_unit: u64,
    cpu_unit: u64,
    strings: Pool<u8>,
    lists: Pool<u32>,
    classes: Interned<ClassRow>,
    owners: Interned<OwnerRow>,
    process_slots: HashMap<ProcessKey, u32>,
    thread_slots: HashMap<ThreadKey, u32>,
    /// How many cells and owners are in earlier parts.
    stored_cells: u32,
    stored_owners: usize,
    new: Gained,
}

/// What is not stored yet.
#[derive(Default)]
struct Gained {
    processes: Vec<ProcessRow>,
    threads: Vec<ThreadRow>,
    cells: Vec<Cell>,
    cell_numbers: HashMap<(u64, u32), u32>,
    losses: BTreeMap<u64, (u64, i64)>,
    throttling: BTreeMap<(u64, u32), Throttled>,
}

/// The slot of `key`, counted from 1.
fn slot<Key: Eq + std::hash::Hash>(slots: &mut HashMap<Key, u32>, key: Key) -> u32 {
    let next = slots.len() as u32 + 1;
    *slots.entry(key).or_insert(next)
}

impl SummaryWriter {
    pub fn new(period: u64, level: Level) -> Self {
        let [time_unit, cpu_unit] = if level == Level::LOG { [1, 1] } else { MERGED_UNITS };
        let (strings, lists, classes, owners, process_slots, thread_slots, new) = Default::default();
        Self {
            period,
            time_unit,
            cpu_unit,
            strings,
            lists,
            classes,
            owners,
            process_slots,
            thread_slots,
            stored_cells: 0,
            stored_owners: 0,
            new,
        }
    }

    pub fn knows_process(&self, key: ProcessKey) -> bool {
        self.process_slots.contains_key(&key)
    }

    pub fn knows_thread(&self, key: ThreadKey) -> bool {
        self.thread_slots.contains_key(&key)
    }

    /// Slots that are taken in the order of the processes' starts make rows that differ little.
    pub fn process_slot(&mut self, key: ProcessKey) -> u32 {
        if key == ProcessKey::NONE { 0 } else { slot(&mut self.process_slots, key) }
    }

    pub fn thread_slot(&mut self, key: ThreadKey) -> u32 {
        if key == ThreadKey::NONE { 0 } else { slot(&mut self.thread_slots, key) }
    }

    fn class(&mut self, comm: &str, labels: &Labels, row: ClassRow) -> u32 {
        let texts = labels.iter().flat_map(|(name, value)| [name, value]);
        let labels: Vec<u32> = texts.map(|text| self.strings.intern_text(text)).collect();
        self.classes.intern(ClassRow {
            comm: self.strings.intern_text(comm),
            labels: self.lists.intern(&labels),
            ..row
        })
    }

    fn life(&self, started: Monotonic, ended: Option<Monotonic>) -> (u64, u64) {
        let started = started.0 / self.time_unit;
        (
            started,
            ended.map_or(0, |ended| (ended.0 / self.time_unit).saturating_sub(started).saturating_add(1)),
        )
    }

    fn in_cpu_units(&self, nanos: u64) -> u64 {
        nanos.saturating_add(self.cpu_unit / 2) / self.cpu_unit
    }

    /// Adds a process, or replaces what was added of it.
    pub fn add_process(&mut self, record: &ProcessRecord) {
        let texts = [record.runtime, &record.hooks, record.program.as_deref().unwrap_or_default()];
        let [runtime, hooks, process_program] = texts.map(|text| self.strings.intern_text(text));
        let flags = u32::from(record.needs_hooks) * NEEDS_HOOKS;
        let class =
            ClassRow { user: record.user.0, runtime, hooks, flags, process_program, ..ClassRow::default() };
        let (started, lasted) = self.life(record.started, record.ended);
        let row = ProcessRow {
            slot: self.process_slot(record.key),
            pid: record.pid.0,
            class: self.class(&record.comm, &record.labels, class),
            started,
            lasted,
            parent: record.parent.map_or(0, |parent| parent.pid.0.wrapping_add(1)),
            parent_seen: record
                .parent
                .map_or(0, |it| (it.seen.0 / self.time_unit).wrapping_sub(started).cast_signed()),
            ppid: match record.ppid {
                None => 0,
                Some(ppid) if record.parent.is_some_and(|it| it.pid == ppid) => PPID_IS_PARENT,
                Some(ppid) => ppid.0.wrapping_add(2),
            },
        };
        self.new.processes.push(row);
    }

    /// Adds a thread, or replaces what was added of it. `frames` are those of its creation.
    pub fn add_thread<Stack>(&mut self, thread: &Thread<Stack>, frames: &[u32]) {
        let (record, (started, lasted)) =
            (&thread.record, self.life(thread.record.started, thread.record.ended));
        let row = ThreadRow {
            slot: self.thread_slot(record.key),
            process: self.process_slot(record.process),
            tid: record.tid.0,
            name: self.strings.intern_text(&record.name),
            role: self.strings.intern_text(record.role.name()),
            flags: (u32::from(thread.has_hooks) * NEEDS_HOOKS)
                | (u32::from(record.name_is_cut) * NAME_IS_CUT),
            vm_thread: record.vm_thread.unwrap_or(0),
            cpu: self.in_cpu_units(record.cpu),
            started,
            lasted,
            creator: thread.creation.as_ref().map_or(0, |(creator, _)| self.owner(creator) + 1),
            creation: self.lists.intern(frames),
        };
        self.new.threads.push(row);
    }

    /// The number of `owner`.
    pub fn owner(&mut self, Owner { process, thread, task, user }: &Owner) -> u32 {
        let mut class = ClassRow { user: user.0, ..ClassRow::default() };
        if let Some(program) = task.program.as_ref().map(Arc::as_ref) {
            [class.program, class.build_id] =
                [&program.path, &program.build_id].map(|it| self.strings.intern_text(it));
            class.identity = program.identity;
        }
        let is_merged = *thread == ThreadKey::NONE && task.tid.0 == 0;
        let row = OwnerRow {
            process: self.process_slot(*process),
            thread: self.thread_slot(*thread),
            pid: task.pid.0,
            tid: if is_merged { 0 } else { i64::from(task.tid.0) - i64::from(task.pid.0) },
            class: self.class(&task.comm, &task.labels, class),
            name: if is_merged { 0 } else { self.strings.intern_text(&task.thread) + 1 },
        };
        self.owners.intern(row)
    }

    /// Adds the totals of `cell` to those of its bucket and owner, and returns their number.
    pub fn add_cell(&mut self, cell: Cell) -> u32 {
        let Gained { cells, cell_numbers, .. } = &mut self.new;
        let place = *cell_numbers.entry((cell.second, cell.owner)).or_insert_with(|| {
            cells.push(Cell { second: cell.second, owner: cell.owner, ..Cell::default() });
            cells.len() as u32 - 1
        });
        let sum = &mut cells[place as usize];
        sum.samples = sum.samples.saturating_add(cell.samples);
        sum.weight = sum.weight.saturating_add(cell.weight);
        sum.kernel_cpu = sum.kernel_cpu.saturating_add(cell.kernel_cpu);
        sum.folded = sum.folded.saturating_add(cell.folded);
        self.stored_cells + place
    }

    pub fn add_loss(&mut self, LossRow { second, samples, nanos }: LossRow) {
        let sum = self.new.losses.entry(second).or_default();
        *sum = (sum.0.saturating_add(samples), sum.1.saturating_add(nanos));
    }

    /// `members` are numbers of owners.
    pub fn add_throttling(&mut self, second: u64, mut members: Vec<u32>, throttled: Throttled) {
        members.sort_unstable();
        members.dedup();
        *self.new.throttling.entry((second, self.lists.intern(&members))).or_default() += throttled;
    }

    /// The cells that are not stored yet, each with the number of its owner's class.
    pub fn new_cells(&self) -> impl Iterator<Item = (&Cell, u32)> {
        self.new.cells.iter().map(|cell| (cell, self.owners.rows[cell.owner as usize].class))
    }

    /// The first and the last second that it has gained anything for.
    pub fn new_seconds(&self) -> Option<[u64; 2]> {
        let Gained { cells, losses, throttling, .. } = &self.new;
        let seconds = cells.iter().map(|cell| cell.second).chain(losses.keys().copied());
        let seconds = seconds.chain(throttling.keys().map(|(second, _)| *second));
        Some([seconds.clone().min()?, seconds.max()?])
    }

    /// How many processes and threads it has gained.
    pub fn new_records(&self) -> usize {
        self.new.processes.len() + self.new.threads.len()
    }

    /// What it has gained since the last [`SummaryWriter::commit`].
    pub fn gained(&self) -> SummaryMessage {
        let Gained { processes, threads, cells, losses, throttling, .. } = &self.new;
        let of_owners = self.owners.rows[self.stored_owners..].iter().map(|it| i64::from(it.pid) + it.tid);
        let ids = processes.iter().map(|it| it.pid).chain(threads.iter().map(|it| it.tid));
        let mut ids: Vec<i64> = ids.map(i64::from).chain(of_owners).collect();
        ids.sort_unstable();
        ids.dedup();
        let cell = |&Cell { second, owner, samples, weight, kernel_cpu, folded }| {
            let extra_weight = weight.wrapping_sub(samples.wrapping_mul(self.period)).cast_signed();
            CellRow {
                second,
                owner,
                samples,
                extra_weight,
                kernel_cpu: self.in_cpu_units(kernel_cpu),
                folded,
            }
        };
        let losses = losses.iter().map(|(&second, &(samples, nanos))| LossRow { second, samples, nanos });
        let throttling = throttling.iter().map(|(&(second, members), throttled)| ThrottlingRow {
            second,
            members,
            nanos: nanos(throttled.time),
            periods: throttled.periods,
        });
        SummaryMessage {
            ids: Some(Column::encode(ids.into_iter(), Coding::Delta)),
            time_unit: self.time_unit,
            cpu_unit: self.cpu_unit,
            strings: self.strings.gained(),
            lists: self.lists.gained(),
            classes: self.classes.gained(),
            processes: encode(processes),
            threads: encode(threads),
            owners: self.owners.gained(),
            cells: encode(&cells.iter().map(cell).collect::<Vec<_>>()),
            losses: encode(&losses.collect::<Vec<_>>()),
            throttling: encode(&throttling.collect::<Vec<_>>()),
        }
    }

    /// Notes that what it has gained is stored.
    pub fn commit(&mut self) {
        self.strings.commit();
        self.lists.commit();
        self.classes.commit();
        self.owners.commit();
        self.stored_owners = self.owners.rows.len();
        self.stored_cells += std::mem::take(&mut self.new).cells.len() as u32;
    }

    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        let Gained { processes, threads, cells, cell_numbers, .. } = &self.new;
        let new = size_of_val(&processes[..]) + size_of_val(&threads[..]) + size_of_val(&cells[..]);
        let slots = self.process_slots.allocation_size() + self.thread_slots.allocation_size();
        let tables = self.strings.bytes() + self.lists.bytes() + self.classes.bytes() + self.owners.bytes();
        new + cell_numbers.allocation_size() + slots + tables
    }
}
