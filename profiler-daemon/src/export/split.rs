//! Divides samples into profiles that are small enough for one request each.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

use crate::model::{Frame, FrameKind, Profile, Sample, Task, printable};

/// Pyroscope's default limit.
pub(super) const MOST_SAMPLES: usize = 16_000;
/// Uncompressed. Pyroscope lets bursts of 2 MB through, and gRPC servers take 4 MiB.
pub(super) const MOST_BYTES: usize = 1 << 20;
/// Stands for the middle of a stack that is too long to send.
pub(super) const GAP: &str = "[frames omitted]";
/// Frames that such a stack keeps at its root.
const ROOT_FRAMES: usize = 100;
/// More than either encoding needs for one entry of a table, or one label, apart from its text.
const ENTRY_BYTES: usize = 48;
/// An index into a table of fewer than 2²¹ entries.
const INDEX_BYTES: usize = 3;

/// The frames of a profile, and the most room that each can take in a request.
pub(super) struct Splitter<'a> {
    whole: &'a Profile,
    frames: Vec<(Arc<Frame>, usize)>,
    deepest: usize,
    gap: u32,
}

impl<'a> Splitter<'a> {
    /// No stack will have more than `deepest` frames.
    pub fn new(whole: &'a Profile, deepest: usize) -> Self {
        let frames = whole.frames.iter().map(|frame| (Arc::clone(frame), frame_bytes(frame))).collect();
        let mut splitter = Self { whole, frames, deepest, gap: 0 };
        splitter.gap = splitter.add_marker(GAP);
        splitter
    }

    /// Adds a frame for stacks to refer to.
    pub fn add_marker(&mut self, name: &str) -> u32 {
        let frame = Frame::plain(FrameKind::Marker, name);
        let bytes = frame_bytes(&frame);
        self.frames.push((Arc::new(frame), bytes));
        self.frames.len() as u32 - 1
    }

    /// Profiles that hold each of `samples` once, and only the frames that they need. Each is made when it is
    /// asked for, so that only one is in memory.
    pub fn split(&self, samples: impl IntoIterator<Item = Sample>) -> impl Iterator<Item = Profile> {
        let shortened = samples.into_iter().map(|mut sample| {
            self.shorten(&mut sample.stack);
            sample
        });
        let mut samples = shortened.peekable();
        std::iter::from_fn(move || {
            let mut part = ProfilePart::new(self.whole);
            part.add(samples.next()?, &self.frames);
            while part.profile.samples.len() < MOST_SAMPLES
                && let Some(sample) =
                    samples.next_if(|sample| part.bytes + part.bytes_for(sample, &self.frames) <= MOST_BYTES)
            {
                part.add(sample, &self.frames);
            }
            Some(part.profile)
        })
    }

    /// Pyroscope would cut off the leaf without a trace, and so charge its time to some caller.
    fn shorten(&self, stack: &mut Vec<u32>) {
        let room = MOST_BYTES / 2;
        let at_most: usize = stack.iter().map(|&frame| INDEX_BYTES + self.frames[frame as usize].1).sum();
        if stack.len() <= self.deepest && (at_most <= room || self.fitting(stack.iter(), room) == stack.len())
        {
            return;
        }
        let root = self.fitting(stack.iter().take(ROOT_FRAMES), room / 4);
        let leaf = self.fitting(stack[root..].iter().rev().take(self.deepest - root - 1), room - room / 4);
        stack.splice(root..stack.len() - leaf, [self.gap]);
    }

    /// How many of `frames` fit into `room`.
    fn fitting<'s>(&self, frames: impl Iterator<Item = &'s u32>, room: usize) -> usize {
        let (mut seen, mut bytes) = (HashSet::new(), 0);
        let fits = |&&frame: &&u32| {
            bytes += INDEX_BYTES + if seen.insert(frame) { self.frames[frame as usize].1 } else { 0 };
            bytes <= room
        };
        frames.take_while(fits).count()
    }
}

/// A profile that is being filled.
struct ProfilePart {
    profile: Profile,
    /// Where it has each of the splitter's frames.
    places: HashMap<u32, u32>,
    bytes: usize,
}

impl ProfilePart {
    fn new(whole: &Profile) -> Self {
        Self {
            profile: Profile::empty(whole.kind, whole.range, whole.period),
            places: HashMap::new(),
            bytes: 0,
        }
    }

    /// At least what `sample` would add.
    fn bytes_for(&self, sample: &Sample, frames: &[(Arc<Frame>, usize)]) -> usize {
        let new = sample.stack.iter().filter(|frame| !self.places.contains_key(*frame));
        self.own_bytes(sample) + new.map(|&frame| frames[frame as usize].1).sum::<usize>()
    }

    fn own_bytes(&self, sample: &Sample) -> usize {
        let is_new_task = self.profile.samples.last().is_none_or(|last| last.task != sample.task);
        ENTRY_BYTES
            + INDEX_BYTES * sample.stack.len()
            + text_bytes(sample.published.iter().flat_map(|(key, value)| [key, value]))
            + if is_new_task { task_bytes(&sample.task) } else { 0 }
    }

    fn add(&mut self, mut sample: Sample, frames: &[(Arc<Frame>, usize)]) {
        self.bytes += self.own_bytes(&sample);
        for index in &mut sample.stack {
            let (frame, bytes) = &frames[*index as usize];
            *index = *self.places.entry(*index).or_insert_with(|| {
                self.bytes += bytes;
                self.profile.frames.push(Arc::clone(frame));
                self.profile.frames.len() as u32 - 1
            });
        }
        self.profile.completeness.samples += sample.count;
        self.profile.samples.push(sample);
    }
}

fn text_bytes<'a>(texts: impl IntoIterator<Item = &'a str>) -> usize {
    texts.into_iter().map(|text| ENTRY_BYTES + printable(text).len()).sum()
}

fn frame_bytes(frame: &Frame) -> usize {
    let binary = frame.binary.iter().flat_map(|binary| [&*binary.path, &*binary.build_id]);
    let functions = frame.functions.iter().flat_map(|it| [Some(&*it.name), it.file.as_deref()]).flatten();
    ENTRY_BYTES + text_bytes(binary.chain(functions))
}

fn task_bytes(task: &Task) -> usize {
    let labels = task.labels.iter().flat_map(|(name, value)| [name, value]);
    4 * ENTRY_BYTES + text_bytes(labels.chain([&*task.comm, &*task.thread]))
}
