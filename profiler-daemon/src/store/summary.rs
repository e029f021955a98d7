//! What a block knows besides stacks: processes, threads, and each thread's totals in each bucket of time.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
use prost::Message;
use prost::bytes::Bytes;

use super::index::Header;
use super::table::{Coding, Column, Lists, Pool, Row, Table, corrupt, row};
use crate::model::{Binary, KERNEL_RUNTIME, Labels, NATIVE_RUNTIME, Pid, Role, Task, Throttled, Tid, Uid};
use crate::runtime::LOADERS;
use crate::time::Monotonic;
use crate::trace::{Owner, Parent, ProcessKey, ProcessRecord, ProcessTable, Thread, ThreadKey, ThreadRecord};

/// The name of the thread that stands for all of a process's.
const MERGED_THREADS: &str = "[merged threads]";
/// `/proc` gives the start of a process only to a tick.
const TICK: u64 = 10_000_000;
/// A thread's start is the time of an event in one run, and from `/proc` in the next.
const THREAD_TICK: u64 = 1_000_000_000;

pub const NEEDS_HOOKS: u32 = 1;
pub const NAME_IS_CUT: u32 = 2;
/// Nearly every process has this, so the column takes next to no room.
pub const PPID_IS_PARENT: u32 = 1;

row! {
    /// What many processes or owners have in common. All but numbers are strings or lists.
    struct ClassRow {
        comm: u32 = Plain,
        /// Names and values in turn.
        labels: u32 = Plain,
        user: u32 = Plain,
        runtime: u32 = Plain,
        hooks: u32 = Plain,
        flags: u32 = Plain,
        program: u32 = Plain,
        build_id: u32 = Plain,
        identity: u64 = Plain,
        /// A process's [`ProcessRecord::program`]. The three before are an owner's executable.
        process_program: u32 = Plain,
    }
}

row! {
    /// A [`ProcessRecord`]. It replaces any earlier row of its slot.
    struct ProcessRow {
        slot: u32 = Delta,
        pid: u32 = Delta,
        class: u32 = Plain,
        started: u64 = Delta,
        /// Its lifetime plus 1, or 0 while it lives.
        lasted: u64 = Plain,
        /// Its parent's pid plus 1, or 0.
        parent: u32 = Delta,
        /// How long after its start that was seen.
        parent_seen: i64 = Plain,
        /// 0 if it is unknown, [`PPID_IS_PARENT`], or else [`ProcessRecord::ppid`] plus 2.
        ppid: u32 = Plain,
    }
}

row! {
    /// A [`Thread`]. It replaces any earlier row of its slot.
    struct ThreadRow {
        slot: u32 = Delta,
        process: u32 = Delta,
        tid: u32 = Delta,
        name: u32 = Plain,
        role: u32 = Plain,
        flags: u32 = Plain,
        vm_thread: u64 = Plain,
        cpu: u64 = Plain,
        started: u64 = Delta,
        lasted: u64 = Plain,
        /// An owner's number plus 1, or 0.
        creator: u32 = Plain,
        /// A list of frames, root first.
        creation: u32 = Plain,
    }
}

row! {
    /// An [`Owner`]. Slot 0 is no process or thread.
    struct OwnerRow {
        process: u32 = Delta,
        thread: u32 = Delta,
        pid: u32 = Delta,
        /// The tid minus the pid, unless it is 0 for all of the process's threads.
        tid: i64 = Plain,
        class: u32 = Plain,
        /// The thread's name plus 1, or 0 for all threads.
        name: u32 = Plain,
    }
}

row! {
    /// A [`Cell`].
    struct CellRow {
        second: u64 = Delta,
        owner: u32 = Delta,
        samples: u64 = Plain,
        /// Their weight beyond one period each.
        extra_weight: i64 = Plain,
        kernel_cpu: u64 = Plain,
        folded: u32 = Plain,
    }
}

row! {
    /// A change to what a bucket has lost. A later sample makes the same losses a smaller part of its time.
    struct LossRow {
        second: u64 = Delta,
        samples: u64 = Plain,
        nanos: i64 = Plain,
    }
}

row! {
    /// How much one cgroup was throttled in a bucket.
    struct ThrottlingRow {
        second: u64 = Delta,
        /// A list of owners, one for each of its processes.
        members: u32 = Plain,
        nanos: u64 = Plain,
        periods: u64 = Plain,
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct SummaryMessage {
    /// The pids and tids in `processes`, `threads` and `owners`: sorted, and as differences.
    #[prost(message, optional, tag = "1")]
    pub ids: Option<Column>,
    /// The nanoseconds in a unit of time, and in a unit of `cpu` or `kernel_cpu`.
    #[prost(uint64, tag = "2")]
    pub time_unit: u64,
    #[prost(uint64, tag = "3")]
    pub cpu_unit: u64,
    #[prost(message, optional, tag = "4")]
    pub strings: Option<Lists>,
    #[prost(message, optional, tag = "5")]
    pub lists: Option<Lists>,
    #[prost(message, optional, tag = "6")]
    pub classes: Option<Table>,
    #[prost(message, optional, tag = "7")]
    pub processes: Option<Table>,
    #[prost(message, optional, tag = "8")]
    pub threads: Option<Table>,
    #[prost(message, optional, tag = "9")]
    pub owners: Option<Table>,
    #[prost(message, optional, tag = "10")]
    pub cells: Option<Table>,
    #[prost(message, optional, tag = "11")]
    pub losses: Option<Table>,
    #[prost(message, optional, tag = "12")]
    pub throttling: Option<Table>,
}

/// The start of a [`SummaryMessage`].
#[derive(Clone, PartialEq, Message)]
struct Ids {
    #[prost(message, optional, tag = "1")]
    ids: Option<Column>,
}

/// Whether the summary in `part` has a process or thread with this `id`.
pub fn mentions(part: Bytes, id: u32) -> io::Result<bool> {
    Ok(Ids::decode(part)?.ids.unwrap_or_default().decode(Coding::Delta).any(|it| it == i64::from(id)))
}

/// Numbers in a segment's dictionary, root first.
pub type StoredStack = Arc<[u32]>;

/// One owner's totals in one bucket. A log may have several cells for the same two.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cell {
    /// The bucket's first second, counted from 1970.
    pub second: u64,
    /// A place in [`Summary::owners`].
    pub owner: u32,
    /// How many samples were taken.
    pub samples: u64,
    /// What they stand for.
    pub weight: u64,
    /// The scheduler's count, in nanoseconds.
    pub kernel_cpu: u64,
    /// In an overview: how many brief processes, which it does not list, have their first cell in this one.
    pub folded: u32,
}

/// A block's summary. Keys are made of what identifies a process or thread, so they are the same in every block.
#[derive(Default)]
pub struct Summary {
    /// Those that lived in the block's time, and their ancestors.
    pub processes: ProcessTable,
    /// Those that lived in the block's time.
    pub threads: HashMap<ThreadKey, Thread<StoredStack>>,
    /// Whom cells belong to.
    pub owners: Vec<Arc<Owner>>,
    /// The totals.
    pub cells: Vec<Cell>,
    /// Lost samples.
    pub losses: Vec<LossRow>,
    /// A bucket's first second, an owner for each process of a cgroup, and how much that was throttled.
    pub throttling: Vec<(u64, Arc<[u32]>, Throttled)>,
}

/// Stands for all threads of the process of `owner`.
pub fn merge_threads(owner: &Owner) -> Owner {
    let task = Task { tid: Tid(0), thread: MERGED_THREADS.into(), ..Task::clone(&owner.task) };
    Owner { thread: ThreadKey::NONE, task: Arc::new(task), ..*owner }
}

/// Stands for all processes that have the name, labels and user of `owner`.
pub fn without_process(owner: &Owner) -> Owner {
    let task = Task { pid: Pid(0), tid: Tid(0), thread: MERGED_THREADS.into(), ..Task::clone(&owner.task) };
    Owner { process: ProcessKey::NONE, thread: ThreadKey::NONE, task: Arc::new(task), user: owner.user }
}

/// The tables of all parts of a summary, in nanoseconds.
#[derive(Default)]
struct Rows {
    strings: Pool<u8>,
    lists: Pool<u32>,
    classes: Vec<ClassRow>,
    processes: Vec<ProcessRow>,
    threads: Vec<ThreadRow>,
    owners: Vec<OwnerRow>,
    cells: Vec<CellRow>,
    losses: Vec<LossRow>,
    throttling: Vec<ThrottlingRow>,
}

impl Rows {
    fn append(&mut self, message: SummaryMessage) -> io::Result<()> {
        let known = (self.processes.len(), self.threads.len(), self.cells.len());
        self.strings.decode(message.strings)?;
        self.lists.decode(message.lists)?;
        Row::decode(message.classes, &mut self.classes)?;
        Row::decode(message.processes, &mut self.processes)?;
        Row::decode(message.threads, &mut self.threads)?;
        Row::decode(message.owners, &mut self.owners)?;
        Row::decode(message.cells, &mut self.cells)?;
        Row::decode(message.losses, &mut self.losses)?;
        Row::decode(message.throttling, &mut self.throttling)?;

        let (time, cpu) = (message.time_unit, message.cpu_unit);
        let lasted =
            |units: u64| units.checked_sub(1).map_or(0, |it| it.saturating_mul(time).saturating_add(1));
        for row in &mut self.processes[known.0..] {
            (row.started, row.lasted) = (row.started.saturating_mul(time), lasted(row.lasted));
            row.parent_seen = row.parent_seen.saturating_mul(time.cast_signed());
        }
        for row in &mut self.threads[known.1..] {
            (row.started, row.lasted) = (row.started.saturating_mul(time), lasted(row.lasted));
            row.cpu = row.cpu.saturating_mul(cpu);
        }
        self.cells[known.2..].iter_mut().for_each(|row| row.kernel_cpu = row.kernel_cpu.saturating_mul(cpu));
        Ok(())
    }
}

/// A [`ClassRow`], with its texts.
struct Class {
    comm: Arc<str>,
    labels: Labels,
    user: Uid,
    runtime: &'static str,
    hooks: Arc<str>,
    needs_hooks: bool,
    program: Option<Arc<Binary>>,
    process_program: Option<Arc<str>>,
}

/// Turns [`Rows`] into a [`Summary`]. Each method gives None for a number that refers to nothing.
struct Decoder<'a> {
    rows: &'a Rows,
    shift: Duration,
    texts: Vec<Arc<str>>,
    lists: HashMap<u32, Arc<[u32]>>,
    classes: Vec<Class>,
    process_keys: HashMap<u32, ProcessKey>,
    thread_keys: HashMap<u32, ThreadKey>,
}

fn key_of(identity: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(identity)
}

impl Decoder<'_> {
    fn text(&self, id: u32) -> Option<Arc<str>> {
        self.texts.get(id as usize).cloned()
    }

    fn list(&mut self, id: u32) -> Option<Arc<[u32]>> {
        let list = self.rows.lists.get(id)?;
        Some(Arc::clone(self.lists.entry(id).or_insert_with(|| list.into())))
    }

    fn life(&self, started: u64, lasted: u64) -> (Monotonic, Option<Monotonic>) {
        let started = Monotonic(started) + self.shift;
        (started, lasted.checked_sub(1).map(|nanos| started + Duration::from_nanos(nanos)))
    }

    fn class(&self, row: &ClassRow, known: &mut HashMap<u32, Labels>) -> Option<Class> {
        if !known.contains_key(&row.labels) {
            let pairs = self.rows.lists.get(row.labels)?.as_chunks().0.iter();
            let pairs = pairs.map(|&[name, value]| self.text(name).zip(self.text(value)));
            known.insert(row.labels, pairs.collect::<Option<Labels>>()?);
        }
        let (runtime, path, build_id) =
            (self.text(row.runtime)?, self.text(row.program)?, self.text(row.build_id)?);
        let mut runtimes = LOADERS.iter().map(|loader| loader.name).chain([KERNEL_RUNTIME]);
        Some(Class {
            comm: self.text(row.comm)?,
            labels: known[&row.labels].clone(),
            user: Uid(row.user),
            runtime: runtimes.find(|name| **name == *runtime).unwrap_or(NATIVE_RUNTIME),
            hooks: self.text(row.hooks)?,
            needs_hooks: row.flags & NEEDS_HOOKS != 0,
            program: (row.program != 0)
                .then(|| Arc::new(Binary { path, build_id, identity: row.identity, code: None })),
            process_program: Some(self.text(row.process_program)?).filter(|text| !text.is_empty()),
        })
    }

    fn process(&self, row: &ProcessRow) -> Option<ProcessRecord> {
        let (class, (started, ended)) =
            (self.classes.get(row.class as usize)?, self.life(row.started, row.lasted));
        let seen = Monotonic(started.0.saturating_add_signed(row.parent_seen));
        let parent = row.parent.checked_sub(1).map(Pid);
        Some(ProcessRecord {
            key: self.process_keys[&row.slot],
            pid: Pid(row.pid),
            parent: parent.map(|pid| Parent { pid, seen }),
            ppid: if row.ppid == PPID_IS_PARENT { parent } else { row.ppid.checked_sub(2).map(Pid) },
            comm: Arc::clone(&class.comm),
            program: class.process_program.clone(),
            runtime: class.runtime,
            started,
            ended,
            needs_hooks: class.needs_hooks,
            hooks: Arc::clone(&class.hooks),
            labels: class.labels.clone(),
            user: class.user,
        })
    }

    fn process_key(&self, slot: u32) -> ProcessKey {
        self.process_keys.get(&slot).copied().unwrap_or(ProcessKey::NONE)
    }

    fn owner(&self, row: &OwnerRow, merged: &Arc<str>) -> Option<Arc<Owner>> {
        let Class { comm, labels, user, program, .. } = self.classes.get(row.class as usize)?;
        let (tid, thread) = match row.name.checked_sub(1) {
            Some(name) => (Tid(row.pid.wrapping_add(row.tid as u32)), self.text(name)?),
            None => (Tid(0), Arc::clone(merged)),
        };
        let (comm, labels, program) = (Arc::clone(comm), labels.clone(), program.clone());
        Some(Arc::new(Owner {
            process: self.process_key(row.process),
            thread: self.thread_keys.get(&row.thread).copied().unwrap_or(ThreadKey::NONE),
            task: Arc::new(Task { pid: Pid(row.pid), tid, comm, thread, labels, program }),
            user: *user,
        }))
    }

    fn thread(&mut self, row: &ThreadRow, owners: &[Arc<Owner>]) -> Option<Thread<StoredStack>> {
        let ((started, ended), role) = (self.life(row.started, row.lasted), self.text(row.role)?);
        let creation = match row.creator.checked_sub(1) {
            Some(creator) => Some((Arc::clone(owners.get(creator as usize)?), self.list(row.creation)?)),
            None => None,
        };
        let record = ThreadRecord {
            key: self.thread_keys[&row.slot],
            process: self.process_key(row.process),
            tid: Tid(row.tid),
            name: self.text(row.name)?,
            name_is_cut: row.flags & NAME_IS_CUT != 0,
            role: Role::ALL.into_iter().find(|it| *it.name() == *role).unwrap_or_default(),
            vm_thread: Some(row.vm_thread).filter(|&address| address != 0),
            cpu: row.cpu,
            started,
            ended,
        };
        Some(Thread { record, creation, has_hooks: row.flags & NEEDS_HOOKS != 0 })
    }

    fn summary(mut self, header: &Header) -> Option<Summary> {
        let (rows, mut summary, boot) = (self.rows, Summary::default(), key_of(&header.boot));
        self.texts = (0..rows.strings.len() as u32)
            .map(|id| rows.strings.text(id).map(Arc::from))
            .collect::<Option<_>>()?;
        let mut labels = HashMap::new();
        self.classes = rows.classes.iter().map(|row| self.class(row, &mut labels)).collect::<Option<_>>()?;
        let process_key =
            |row: &ProcessRow| (row.slot, ProcessKey(key_of((boot, row.pid, row.started / TICK))));
        self.process_keys = rows.processes.iter().map(process_key).collect();
        let thread_key = |row: &ThreadRow| {
            (row.slot, ThreadKey(key_of((self.process_key(row.process), row.tid, row.started / THREAD_TICK))))
        };
        self.thread_keys = rows.threads.iter().map(thread_key).collect();

        for row in &rows.processes {
            summary.processes.set(self.process(row)?);
        }
        let merged = MERGED_THREADS.into();
        summary.owners = rows.owners.iter().map(|row| self.owner(row, &merged)).collect::<Option<_>>()?;
        summary.threads.reserve(self.thread_keys.len());
        for row in &rows.threads {
            let thread = self.thread(row, &summary.owners)?;
            summary.threads.insert(thread.record.key, thread);
        }
        let is_owner = |owner: u32| (owner as usize) < summary.owners.len();
        let cell = |&CellRow { second, owner, samples, extra_weight, kernel_cpu, folded }| {
            let weight = samples.wrapping_mul(header.period).wrapping_add_signed(extra_weight);
            is_owner(owner).then_some(Cell { second, owner, samples, weight, kernel_cpu, folded })
        };
        summary.cells = rows.cells.iter().map(cell).collect::<Option<_>>()?;
        summary.losses.clone_from(&rows.losses);
        for &ThrottlingRow { second, members, nanos, periods } in &rows.throttling {
            let throttled = Throttled { time: Duration::from_nanos(nanos), periods };
            summary.throttling.push((second, self.list(members)?, throttled));
        }
        Some(summary)
    }
}

impl Summary {
    /// The summary that is stored as `parts`, with `shift` added to its times.
    pub(super) fn decode(
        parts: impl Iterator<Item = io::Result<Bytes>>,
        header: &Header,
        shift: Duration,
    ) -> io::Result<Self> {
        let mut rows = Rows::default();
        for part in parts {
            rows.append(SummaryMessage::decode(part?)?)?;
        }
        let (texts, lists, classes, process_keys, thread_keys) = Default::default();
        let decoder = Decoder { rows: &rows, shift, texts, lists, classes, process_keys, thread_keys };
        decoder.summary(header).ok_or_else(corrupt)
    }

    /// The owners in `members`, which is from [`Summary::throttling`].
    pub fn members(&self, members: &[u32]) -> impl Iterator<Item = &Arc<Owner>> {
        members.iter().filter_map(|&owner| self.owners.get(owner as usize))
    }
}
