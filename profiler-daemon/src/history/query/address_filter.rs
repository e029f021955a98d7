//! Keeps the stacks that have a frame in a range of code.
//!
//! History outlasts the files. Where one is gone, its frames still have their offsets and names.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashMap;

use super::Context;
use crate::model::{Binary, CodePart, CodeRange, Frame, FrameKind, RangeReading};
use crate::trace::{FrameId, StackId};

/// Tries stacks against one range.
pub struct AddressFilter<'a> {
    range: &'a CodeRange,
    cx: &'a Context<'a>,
    is_frame_inside: HashMap<FrameId, bool>,
    /// What frames tell of the files at the range's path that have not been read.
    unread: Vec<(Arc<Binary>, SampledRange)>,
}

/// The frames of one file that are in the range.
#[derive(Default)]
struct SampledRange {
    offsets: Option<Range<u64>>,
    functions: BTreeSet<Arc<str>>,
}

impl<'a> AddressFilter<'a> {
    pub fn new(range: &'a CodeRange, cx: &'a Context<'a>) -> Self {
        Self { range, cx, is_frame_inside: HashMap::new(), unread: Vec::new() }
    }

    /// Whether any frame of `stack` is in the range.
    pub fn keeps(&mut self, stack: StackId) -> bool {
        let cx = self.cx;
        let mut is_kept = false;
        for id in cx.tree.frames(stack) {
            is_kept |= self.is_frame_inside.get(&id).copied().unwrap_or_else(|| {
                let is_inside = cx.frames.frame(id).is_some_and(|frame| self.is_inside(&frame));
                self.is_frame_inside.insert(id, is_inside);
                is_inside
            });
        }
        is_kept
    }

    fn is_inside(&mut self, frame: &Frame) -> bool {
        let Some(binary) = &frame.binary else { return false };
        let (name, offset) = (&frame.functions[0].name, frame.file_offset);
        match self.range.files.iter().find(|file| file.binary == *binary) {
            Some(file) if !file.is_from_samples => return file.contains(offset),
            // The kernel's frames have no offsets.
            None if frame.kind == FrameKind::Kernel || !self.range.is_about(&binary.path) => {
                return false;
            }
            _ => {}
        }
        let place = self.unread.iter().position(|(known, _)| known == binary).unwrap_or_else(|| {
            self.unread.push((Arc::clone(binary), SampledRange::default()));
            self.unread.len() - 1
        });
        let (is_inside, offsets) = match &self.range.part {
            CodePart::Offsets(wanted) => (wanted.contains(&offset), wanted.clone()),
            CodePart::Symbol(wanted) => (**name == **wanted, offset..offset.saturating_add(1)),
        };
        let sampled = &mut self.unread[place].1;
        if is_inside || matches!(self.range.part, CodePart::Offsets(_)) {
            let known = sampled.offsets.get_or_insert(offsets.clone());
            *known = known.start.min(offsets.start)..known.end.max(offsets.end);
        }
        if is_inside && frame.named {
            sampled.functions.insert(Arc::clone(name));
        }
        is_inside
    }

    /// How the range was read in each file. One that has no function of the range's name has no offsets.
    pub fn readings(self) -> Vec<RangeReading> {
        let read = self.range.files.iter().filter(|file| !file.offsets.is_empty()).cloned();
        let unread = self.unread.into_iter().map(|(binary, SampledRange { offsets, functions })| {
            let empty = RangeReading::empty(Arc::clone(&binary), Arc::clone(&binary.path));
            let mut reading =
                RangeReading { offsets: Vec::from_iter(offsets), is_from_samples: true, ..empty };
            functions.into_iter().for_each(|name| reading.add_function(|| name));
            reading
        });
        read.chain(unread).collect()
    }
}
