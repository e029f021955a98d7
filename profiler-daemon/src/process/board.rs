//! Finds the board on which a process publishes labels, and gives each distinct text an id.

use hashbrown::HashMap;
use profiler_common::{BOARD_MAGIC, BOARD_SECTION, Board, SHEET_TEXT_BYTES, Stamp};

use super::state::Process;
use super::workers::Workers;
use crate::capture::Hints;
use crate::model::{Published, Tid};
use crate::modules::{Locator, Modules};
use crate::target::{Mapping, PageSource};
use crate::time::Monotonic;
use crate::trace::{FrameId, UpdateBuffer};

/// Only such libraries are opened to look for a board. Opening all of a host's would take too long.
const LIBRARY_PREFIX: &[u8] = b"libprofiler_";
/// What the texts that are remembered may take. Any others get a new id when they come again.
const MAX_TEXT_BYTES: usize = 128 << 10;

/// What is known about a process's board. A new program starts without.
#[derive(Default)]
pub struct ProcessBoard {
    address: Option<u64>,
    /// The version of its mappings that has been looked through.
    examined: Option<(usize, u64)>,
    pub(super) workers: Workers,
}

/// Whether `mapping` is of a library that may have a board.
pub fn may_publish(mapping: &Mapping) -> bool {
    mapping
        .original_path()
        .file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(LIBRARY_PREFIX))
}

impl Process {
    /// Has its samples come with its labels, if it has mapped a board. The program itself is looked at only if
    /// it `is_sampled`.
    pub fn look_for_board(
        &mut self,
        is_sampled: bool,
        (modules, hints): (&mut Modules, Option<&mut Hints>),
        now: Monotonic,
    ) {
        let version = Some(self.space.version());
        if self.board.examined == version {
            return;
        }
        let (locator, mut is_certain) = (Locator::new(self.living_thread(), None), is_sampled);
        let files = self.space.ranges().iter().map(|range| &range.mmap).filter(|it| it.mapping.is_file());
        let candidates =
            files.enumerate().filter(|(index, it)| may_publish(&it.mapping) || (is_sampled && *index == 0));
        let address = candidates.into_iter().find_map(|(_, mmap)| {
            let image = modules.open(mmap, &locator, now).and_then(|module| module.image());
            is_certain &= image.is_some() || !may_publish(&mmap.mapping);
            let image = image?;
            Some(image.layout.section(BOARD_SECTION)?.address.wrapping_add(image.layout.bias(&mmap.mapping)))
        });
        self.board.examined = version.filter(|_| is_certain || address.is_some());
        if let Some(address) = address
            && self.board.address.replace(address) != Some(address)
            && let Some(hints) = hints
        {
            hints.set_board(self.record.pid, address);
        }
    }

    /// The address of the sheet that the thread with `thread_pointer` owns, read through thread `tid`.
    pub(super) fn own_sheet(&self, tid: Tid, thread_pointer: u64) -> Option<u64> {
        let memory = self.board.address.and_then(|_| self.memory.through(Some(tid)))?;
        let board = memory.value::<Board>(self.board.address?).filter(|board| board.magic == BOARD_MAGIC)?;
        board.sheet(thread_pointer, &memory.value(board.bucket(thread_pointer))?, false)
    }

    /// The text on the sheet of thread `tid`, which must not run meanwhile. What is lent to a thread that
    /// waits may change at any time, so that does not count.
    pub fn read_labels(&self, tid: Tid, thread_pointer: u64) -> Option<Box<[u8]>> {
        let memory = self.board.address.and_then(|_| self.memory.through(Some(tid)))?;
        let sheet = self.own_sheet(tid, thread_pointer)?;
        let length = Some(memory.value::<Stamp>(sheet)?.length as usize)
            .filter(|it| (1..=SHEET_TEXT_BYTES).contains(it))?;
        let mut text = vec![0; length];
        (memory.read(sheet.wrapping_add(size_of::<Stamp>() as u64), &mut text, PageSource::Local) == length)
            .then(|| text.into())
    }
}

/// The ids of the latest texts, of whichever process.
#[derive(Default)]
pub struct LabelIds {
    ids: HashMap<Box<[u8]>, FrameId>,
    bytes: usize,
}

impl LabelIds {
    /// The id that stands for the labels in `text`.
    pub fn id(&mut self, text: &[u8], updates: &mut UpdateBuffer) -> FrameId {
        if let Some(&id) = self.ids.get(text) {
            return id;
        }
        if self.bytes > MAX_TEXT_BYTES {
            updates.release(std::mem::take(self).ids.into_values());
        }
        let labels = Published::parse(text);
        self.bytes += text.len() + labels.bytes() + 64;
        let id = updates.define_labels(labels);
        self.ids.insert(text.into(), id);
        id
    }
}
