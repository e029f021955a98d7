//! The named frames, by id.

use std::sync::Arc;

use hashbrown::HashSet;

use crate::model::{Frame, Function, Published, Stop};
use crate::trace::{FrameId, SpareIds, UnusedFrames};

/// What an id stands for.
enum Meaning {
    /// A [`Shared`] frame, at this offset in its file.
    Frame(Shared, u64),
    Labels(Box<Published>),
}

/// A frame without its offset: one for all the addresses of a line, or of a function without lines.
type Shared = Arc<Frame>;

struct Slot {
    meaning: Meaning,
    /// Whether the unwinder has finished with it.
    released: bool,
    /// Whether it has been found in a stack since the last report.
    was_used: bool,
}

/// Every frame that the unwinder or a live request has.
pub struct FrameTable {
    slots: Vec<Option<Slot>>,
    spare: SpareIds,
    shared: HashSet<Shared>,
    /// Those that were shared lately, by a hash of the address of their functions.
    recent: Vec<Option<Shared>>,
    shared_bytes: usize,
    all: Total,
    /// Those that the unwinder has not released.
    cached: Total,
}

/// Some slots, and their memory without the shared frames.
#[derive(Default)]
struct Total {
    count: usize,
    bytes: usize,
}

impl Total {
    fn add(&mut self, meaning: &Meaning) {
        self.count += 1;
        self.bytes += size(meaning);
    }

    fn remove(&mut self, meaning: &Meaning) {
        self.count -= 1;
        self.bytes -= size(meaning);
    }
}

const RECENT_FRAMES: usize = 4093;
/// Counts of references, and the allocator's header.
const ARC_BYTES: usize = 24;
/// What [`FrameTable::get`] may allocate.
pub const COPY_BYTES: usize = size_of::<Frame>() + ARC_BYTES;

fn size(meaning: &Meaning) -> usize {
    size_of::<Slot>() + if let Meaning::Labels(labels) = meaning { labels.bytes() + ARC_BYTES } else { 0 }
}

fn size_of_shared(frame: &Frame) -> usize {
    // The lines of a function share its name, so each is charged a part of it.
    let name = |it: &Function| (it.name.len() + ARC_BYTES) / if it.line == 0 { 1 } else { 2 };
    let functions =
        size_of_val(&*frame.functions) + ARC_BYTES + frame.functions.iter().map(name).sum::<usize>();
    COPY_BYTES + functions + 2 * size_of::<Arc<Frame>>()
}

impl FrameTable {
    /// A table with the markers in it. It hands ids back through `spare`.
    pub fn new(spare: SpareIds) -> Self {
        let (slots, shared, shared_bytes, all, cached) = Default::default();
        let mut table =
            Self { slots, spare, shared, recent: vec![None; RECENT_FRAMES], shared_bytes, all, cached };
        for stop in Stop::ALL {
            table.define(FrameId::marker(stop), Frame::marker(stop));
        }
        table
    }

    pub fn define(&mut self, id: FrameId, frame: Frame) {
        let meaning = self.share(frame);
        self.set(id, meaning);
    }

    /// Gives `id` better names, if it still stands for `old`.
    pub fn rename(&mut self, id: FrameId, old: &Frame, new: Frame) {
        if self.get(id).is_some_and(|it| *it == *old) {
            let meaning = self.share(new);
            self.slots[id.0 as usize].iter_mut().zip([meaning]).for_each(|(slot, it)| slot.meaning = it);
        }
    }

    /// The frames that are `wanted`, which is asked without their offsets.
    pub fn find(&self, wanted: impl Fn(&Frame) -> bool) -> Vec<(FrameId, Arc<Frame>)> {
        let ids = (0..self.slots.len() as u32)
            .map(FrameId)
            .filter(|&id| self.parts(id).is_some_and(|it| wanted(it.0)));
        ids.filter_map(|id| Some((id, self.get(id)?))).collect()
    }

    fn share(&mut self, mut frame: Frame) -> Meaning {
        let offset = std::mem::take(&mut frame.file_offset);
        // Another address in a function comes with the very same list, whose names need not be read again.
        let recent = &mut self.recent[Arc::as_ptr(&frame.functions).addr() % RECENT_FRAMES];
        if let Some(shared) = recent.as_ref().filter(|it| it.is_clone_of(&frame)) {
            return Meaning::Frame(Arc::clone(shared), offset);
        }
        let shared = Arc::clone(self.shared.get_or_insert_with(&frame, |frame| {
            self.shared_bytes += size_of_shared(frame);
            Arc::new(frame.clone())
        }));
        *recent = Some(Arc::clone(&shared));
        Meaning::Frame(shared, offset)
    }

    pub fn define_labels(&mut self, id: FrameId, labels: Published) {
        self.set(id, Meaning::Labels(labels.into()));
    }

    fn set(&mut self, id: FrameId, meaning: Meaning) {
        let index = id.0 as usize;
        if index >= self.slots.len() {
            self.slots.resize_with(index + 1, || None);
        }
        self.all.add(&meaning);
        self.cached.add(&meaning);
        self.slots[index] = Some(Slot { meaning, released: false, was_used: false });
    }

    pub fn release(&mut self, id: FrameId) {
        if let Some(Some(slot)) = self.slots.get_mut(id.0 as usize)
            && !slot.released
        {
            slot.released = true;
            self.cached.remove(&slot.meaning);
        }
    }

    pub fn get(&self, id: FrameId) -> Option<Arc<Frame>> {
        Some(match self.parts(id)? {
            (frame, 0) => Arc::clone(frame),
            (frame, file_offset) => Arc::new(Frame { file_offset, ..Frame::clone(frame) }),
        })
    }

    /// A frame without its offset, and that offset.
    pub fn parts(&self, id: FrameId) -> Option<(&Arc<Frame>, u64)> {
        if let Meaning::Frame(frame, offset) = self.meaning(id)? { Some((frame, *offset)) } else { None }
    }

    /// Every frame, without its offset.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Frame>> + Clone {
        self.shared.iter()
    }

    /// The labels that `id` stands for, if it is no frame's.
    pub fn labels(&self, id: FrameId) -> Option<&Published> {
        if let Meaning::Labels(labels) = self.meaning(id)? { Some(labels) } else { None }
    }

    fn meaning(&self, id: FrameId) -> Option<&Meaning> {
        Some(&self.slots.get(id.0 as usize)?.as_ref()?.meaning)
    }

    /// Drops the released frames that are not among `used`.
    pub fn sweep(&mut self, used: impl Iterator<Item = FrameId>) {
        let mut is_used = vec![false; self.slots.len()];
        used.for_each(|id| is_used[id.0 as usize] = true);
        let mut freed = Vec::new();
        for (index, slot) in self.slots.iter_mut().enumerate() {
            if let Some(slot) = slot.take_if(|slot| slot.released && !is_used[index]) {
                self.all.remove(&slot.meaning);
                freed.push(FrameId(index as u32));
            } else if let Some(slot) = slot {
                slot.was_used |= is_used[index];
            }
        }
        self.recent.fill(None);
        for frame in self.shared.extract_if(|frame| Arc::strong_count(frame) == 1) {
            self.shared_bytes -= size_of_shared(&frame);
        }
        self.shared.shrink_to(self.shared.len() * 2);
        self.spare.give_back(freed);
    }

    /// Notes that samples have had these frames.
    pub fn mark_used(&mut self, used: impl Iterator<Item = FrameId>) {
        used.for_each(|id| {
            self.slots.get_mut(id.0 as usize).into_iter().flatten().for_each(|it| it.was_used = true)
        });
    }

    /// Tells the unwinder which frames have not been found in use since the last call.
    pub fn report_unused(&mut self) {
        let is_unused = |slot: &mut Slot| !std::mem::take(&mut slot.was_used);
        let unused = self.slots.iter_mut().map(|slot| slot.as_mut().is_some_and(is_unused));
        self.spare.report(UnusedFrames(unused.collect()));
    }

    pub fn count(&self) -> usize {
        self.all.count
    }

    /// The memory that the frames take, roughly.
    pub fn bytes(&self) -> usize {
        self.all.bytes + self.shared_bytes
    }

    /// The same for those that the unwinder still has.
    pub fn cached_bytes(&self) -> usize {
        self.cached.bytes + self.shared_bytes * self.cached.count / self.all.count
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::FrameKind;

    #[test]
    fn addresses_of_a_function_share_it_until_the_last_is_gone() {
        let mut table = FrameTable::new(SpareIds::default());
        let (empty, ids) = (table.bytes(), [100, 101, 102].map(FrameId));
        for (id, name) in ids.into_iter().zip(["parse", "parse", "emit"]) {
            table.define(id, Frame { file_offset: id.0.into(), ..Frame::plain(FrameKind::Native, name) });
            table.release(id);
        }
        let [first, second, other] = ids.map(|id| table.get(id).unwrap());
        assert_eq!(table.iter().count(), Stop::ALL.len() + 2);
        assert_eq!((first.file_offset, second.file_offset, &*other.functions[0].name), (100, 101, "emit"));

        table.sweep([ids[1]].into_iter());
        assert_eq!(&*table.get(ids[1]).unwrap().functions[0].name, "parse");
        table.sweep(std::iter::empty());
        assert_eq!((table.bytes(), table.cached_bytes()), (empty, empty));
    }
}
