//! Finds the table in which a process publishes labels.

use profiler_common::{LABEL_TABLE_MAGIC, LABEL_TABLE_SECTION, LabelTable, SLOT_TEXT_BYTES, SlotHeader};

use super::workers::KokkosWorkers;
use crate::model::Tid;
use crate::runtime::Context;
use crate::target::{Mapping, PageSource, ProgramMemory, RemoteMemory};
use crate::unwind::UserState;

/// Only such libraries are opened to look for a table. Opening all of a host's would take too long.
const LIBRARY_PREFIX: &[u8] = b"libprofiler_";

/// Locates and reads one program's label table.
#[derive(Default)]
pub struct LabelTableReader {
    address: Option<u64>,
    /// The version of the address space that was last searched for it.
    examined: Option<(usize, u64)>,
    pub workers: KokkosWorkers,
}

/// Whether `mapping` is of a library that may have a table.
pub fn may_publish(mapping: &Mapping) -> bool {
    mapping.file_name().starts_with(LIBRARY_PREFIX)
}

impl LabelTableReader {
    /// Looks for a label table, and tells BPF to copy labels from it. Unless `with_program`, only libraries
    /// are searched.
    pub fn find(&mut self, cx: &mut Context<'_>, with_program: bool) {
        if self.examined == Some(cx.space.version()) {
            return;
        }
        let (space, mut is_certain) = (cx.space, with_program);
        let mut candidates = space
            .files()
            .enumerate()
            .filter(|(index, it)| may_publish(&it.mapping) || (with_program && *index == 0));
        let address = candidates.find_map(|(_, mmap)| {
            let image = cx.open(mmap).and_then(|module| module.image());
            is_certain &= image.is_some() || !may_publish(&mmap.mapping);
            let layout = &image?.layout;
            Some(layout.bias(&mmap.mapping).to_process(layout.section(LABEL_TABLE_SECTION)?.address).0)
        });
        self.examined = (is_certain || address.is_some()).then(|| space.version());
        if let Some(address) = address.filter(|&address| self.address.replace(address) != Some(address)) {
            cx.shared.hints.set_label_table(cx.pid, address);
        }
    }

    /// The address of the slot that the thread with `thread_pointer` owns.
    fn own_slot(&self, memory: &dyn RemoteMemory, thread_pointer: u64) -> Option<u64> {
        let table =
            memory.value::<LabelTable>(self.address?).filter(|table| table.magic == LABEL_TABLE_MAGIC)?;
        table.slot(thread_pointer, &memory.value(table.bucket(thread_pointer))?, false)
    }

    /// The text in the slot of a thread that is off its CPU. The fallback slot is ignored, since it may
    /// change at any time.
    pub fn read(&self, memory: &dyn RemoteMemory, thread_pointer: u64) -> Option<Box<[u8]>> {
        let slot = self.own_slot(memory, thread_pointer)?;
        let length = Some(memory.value::<SlotHeader>(slot)?.length as usize)
            .filter(|it| (1..=SLOT_TEXT_BYTES).contains(it))?;
        let text = memory.bytes(slot.wrapping_add(size_of::<SlotHeader>() as u64), length, PageSource::Local);
        (text.len() == length).then(|| text.into())
    }

    /// Whether the labels that came with `user` are those of thread `tid`. `living` is any thread of the process.
    pub fn applies_to(
        &mut self,
        tid: Tid,
        user: &UserState,
        memory: &ProgramMemory,
        living: Option<Tid>,
    ) -> bool {
        if !self.workers.may_be_new(tid, user) {
            return true;
        }
        // A thread keeps its slot between launches, so this can be read after the sample.
        let is_launcher =
            memory.through(living).and_then(|it| self.own_slot(&*it, user.thread_pointer)).is_some();
        if is_launcher {
            self.workers.add(tid, user);
        }
        is_launcher
    }
}
