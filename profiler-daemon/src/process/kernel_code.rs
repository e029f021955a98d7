//! The code that the kernel has generated or freed while the daemon runs: BPF programs and trampolines.
//!
//! One program's memory soon goes to the next, so an address has a name only for a time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::model::{Binary, Frame, FrameKind};
use crate::time::Monotonic;
use crate::trace::{FrameId, Location, UnusedFrames, UpdateBuffer};

/// Addresses are reused, so only a host with as many programs at once gets here.
const MAX_PIECES: usize = 1 << 14;

struct Piece {
    end: u64,
    /// None for code that was there before the daemon, and has been freed.
    name: Option<Arc<str>>,
    life: Range<Monotonic>,
    frame: Option<FrameId>,
}

/// The latest code at each address that has had any.
pub struct KernelCode {
    pieces: BTreeMap<u64, Piece>,
    unnamed: FrameId,
}

fn frame(name: Arc<str>) -> Frame {
    Frame { binary: Some(Binary::new("[kernel]", "").into()), ..Frame::plain(FrameKind::Kernel, name) }
}

impl KernelCode {
    pub fn new(updates: &mut UpdateBuffer) -> Self {
        let unnamed = updates.define(Location::Known(Frame { named: false, ..frame("[unnamed]".into()) }));
        Self { pieces: BTreeMap::new(), unnamed }
    }

    /// Notes that from `time` on, `code` has `name`, or without one, is freed.
    pub fn change(
        &mut self,
        code: Range<u64>,
        name: Option<Arc<str>>,
        time: Monotonic,
        updates: &mut UpdateBuffer,
    ) {
        if let Some(piece) = self.pieces.get_mut(&code.start).filter(|_| name.is_none()) {
            piece.life.end = piece.life.end.min(time);
            return;
        }
        // What is left of an overlapped piece stays known as freed.
        let mut remains = Vec::new();
        while let Some((&start, _)) =
            self.pieces.range(..code.end).next_back().filter(|it| it.1.end > code.start)
        {
            let Some(old) = self.pieces.remove(&start) else { break };
            updates.release(old.frame);
            remains.extend([start..code.start, code.end..old.end].into_iter().filter(|it| !it.is_empty()));
        }
        for (code, name) in [(code, name)].into_iter().chain(remains.into_iter().map(|it| (it, None))) {
            if self.pieces.len() < MAX_PIECES {
                self.pieces.insert(
                    code.start,
                    Piece { end: code.end, name, life: time..Monotonic::NEVER, frame: None },
                );
            }
        }
    }

    /// The frame that was at `address` at `time`. None if no code there has changed.
    #[inline]
    pub fn frame(&mut self, address: u64, time: Monotonic, updates: &mut UpdateBuffer) -> Option<FrameId> {
        let (_, piece) = self.pieces.range_mut(..=address).next_back().filter(|it| address < it.1.end)?;
        let Some(name) = piece.name.as_ref().filter(|_| piece.life.contains(&time)) else {
            return Some(self.unnamed);
        };
        Some(*piece.frame.get_or_insert_with(|| updates.define(Location::Known(frame(Arc::clone(name))))))
    }

    /// Releases the frames that are `unused`.
    pub fn forget_unused(&mut self, unused: &UnusedFrames, updates: &mut UpdateBuffer) {
        updates
            .release(self.pieces.values_mut().filter_map(|it| it.frame.take_if(|id| unused.contains(*id))));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn address_has_a_name_only_while_its_program_is_loaded() {
        let updates = &mut UpdateBuffer::new(Default::default());
        let mut code = KernelCode::new(updates);
        code.change(100..200, Some("first".into()), Monotonic(10), updates);
        code.change(100..200, None, Monotonic(20), updates);
        let [early, first, late] = [5, 15, 25].map(|time| code.frame(150, Monotonic(time), updates).unwrap());
        assert!(early == code.unnamed && late == code.unnamed && first != code.unnamed);

        code.change(120..140, Some("second".into()), Monotonic(30), updates);
        let found = [99, 110, 130, 150, 200].map(|address| code.frame(address, Monotonic(35), updates));
        assert_eq!(
            found.map(|it| it.map(|id| id == code.unnamed)),
            [None, Some(true), Some(false), Some(true), None]
        );
        assert_eq!(code.frame(130, Monotonic(15), updates), Some(code.unnamed));
    }
}
