//! Stacks as sequences of names: what is left for the formats that know nothing of addresses and lines.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hashbrown::HashMap;

use crate::model::{Binary, Frame, FrameKind, Profile, Sample, comm_bytes, function_name, process_name};

/// The printable names of the functions of `stack`, inlined ones too, in its order.
pub fn stack_names(stack: &[Arc<Frame>]) -> Vec<String> {
    let names =
        stack.iter().flat_map(|frame| frame.functions.iter().map(|it| function_name(frame.kind, &it.name)));
    names.map(String::from).collect()
}

/// A position in [`Names`]. Ids sort as their names do.
pub(super) type NameId = u32;

/// Samples that read the same, and their weight. It borrows the frames of one, since a copy of all stacks would
/// take as much memory as the profile.
#[derive(Clone, Copy)]
pub(super) struct Stack<'a> {
    /// None in a profile without such roots.
    pub process: Option<NameId>,
    frames: &'a [u32],
    pub weight: u64,
}

/// The names of a profile's processes and functions, each spelt once rather than once per stack.
pub(super) struct Names<'a> {
    sorted: Vec<String>,
    /// Process names are absent: they are of no kind.
    kinds: BTreeMap<NameId, FrameKind>,
    of_frame: Vec<Vec<NameId>>,
    of_process: HashMap<&'a str, NameId>,
}

impl<'a> Names<'a> {
    /// Names that are printable, and otherwise as they were.
    pub fn new(profile: &'a Profile) -> Self {
        Self::spelt(profile, &HashMap::new(), |name| name, |name| name)
    }

    /// Printable names for a format without a table of functions, changed further by `process` and `function`.
    /// There the root of a stack tells one program's `main` from another's.
    pub fn respelt(
        profile: &'a Profile,
        process: fn(String) -> String,
        function: fn(String) -> String,
    ) -> Self {
        let redundant = if profile.has_process_roots { redundant_suffixes(profile) } else { HashMap::new() };
        Self::spelt(profile, &redundant, process, function)
    }

    /// The functions of each binary in `redundant` lose that ending. Names that come out equal share an id.
    fn spelt(
        profile: &'a Profile,
        redundant: &HashMap<&Binary, String>,
        process: fn(String) -> String,
        function: fn(String) -> String,
    ) -> Self {
        let rooted = profile.samples.iter().filter(|_| profile.has_process_roots);
        let comms: BTreeSet<&str> = rooted.map(|sample| &*sample.task.comm).collect();
        let comms: Vec<_> =
            comms.into_iter().map(|comm| (comm, process(process_name(comm).into()))).collect();
        let frames: Vec<Vec<String>> = profile
            .frames
            .iter()
            .map(|frame| {
                let ending =
                    frame.binary.as_deref().and_then(|it| redundant.get(it)).map_or("", String::as_str);
                let plain = frame.functions.iter().map(|it| it.name.strip_suffix(ending).unwrap_or(&it.name));
                plain.map(|name| function(function_name(frame.kind, name).into())).collect()
            })
            .collect();

        let distinct: BTreeSet<&String> =
            frames.iter().flatten().chain(comms.iter().map(|(_, name)| name)).collect();
        let ids: HashMap<&String, NameId> = distinct.iter().copied().zip(0..).collect();
        let of_frame: Vec<Vec<NameId>> =
            frames.iter().map(|names| names.iter().map(|name| ids[&name]).collect()).collect();

        let mut kinds = BTreeMap::new();
        for (frame, names) in profile.frames.iter().zip(&of_frame) {
            for &id in names {
                let kind = kinds.entry(id).or_insert(frame.kind);
                // A function may be named like a marker. The order of frames must not decide which wins.
                if frame.kind == FrameKind::Marker {
                    *kind = frame.kind;
                }
            }
        }
        let of_process = comms.iter().map(|(comm, name)| (*comm, ids[&name])).collect();
        Self { sorted: distinct.into_iter().cloned().collect(), kinds, of_frame, of_process }
    }

    /// Every name, in the order of their ids.
    pub fn all(&self) -> &[String] {
        &self.sorted
    }

    pub fn get(&self, id: NameId) -> &str {
        &self.sorted[id as usize]
    }

    /// The name of every function, with its kind.
    pub fn functions(&self) -> impl Iterator<Item = (&str, FrameKind)> {
        self.kinds.iter().map(|(&id, &kind)| (self.get(id), kind))
    }

    /// The functions of `stack` from root to leaf, inlined ones too.
    pub fn functions_in<'s>(
        &'s self,
        stack: &Stack<'s>,
    ) -> impl DoubleEndedIterator<Item = NameId> + use<'s, 'a> {
        self.expand(stack.frames)
    }

    /// The functions of two stacks, without some or all of the callers that they share.
    pub fn differing<'s>(
        &'s self,
        a: &Stack<'s>,
        b: &Stack<'s>,
    ) -> [impl Iterator<Item = NameId> + use<'s, 'a>; 2] {
        let reads_the_same =
            |a: u32, b: u32| a == b || self.of_frame[a as usize] == self.of_frame[b as usize];
        let shared = a.frames.iter().zip(b.frames).take_while(|&(&a, &b)| reads_the_same(a, b)).count();
        [a.frames, b.frames].map(|frames| self.expand(&frames[shared..]))
    }

    fn expand<'s>(&'s self, frames: &'s [u32]) -> impl DoubleEndedIterator<Item = NameId> + use<'s, 'a> {
        frames.iter().flat_map(|&frame| &self.of_frame[frame as usize]).copied()
    }

    /// Merges the samples that read the same. Callers sort before callees.
    pub fn stacks<'s>(&self, samples: impl IntoIterator<Item = &'s Sample>) -> Vec<Stack<'s>> {
        let stack = |sample: &'s Sample| Stack {
            process: self.of_process.get(&*sample.task.comm).copied(),
            frames: &sample.stack,
            weight: sample.weight,
        };
        let order = |a: &Stack<'_>, b: &Stack<'_>| {
            a.process.cmp(&b.process).then_with(|| {
                let [a, b] = self.differing(a, b);
                a.cmp(b)
            })
        };
        let mut stacks: Vec<_> = samples.into_iter().map(stack).collect();
        stacks.sort_unstable_by(order);
        stacks.dedup_by(|next, kept| {
            let is_same = order(next, kept).is_eq();
            kept.weight += if is_same { next.weight } else { 0 };
            is_same
        });
        stacks
    }
}

/// For each program whose processes are all named after it, what tells its functions from those of other binaries.
fn redundant_suffixes(profile: &Profile) -> HashMap<&Binary, String> {
    let mut names: HashMap<&Binary, Option<&str>> = HashMap::new();
    for task in profile.samples.chunk_by(|a, b| Arc::ptr_eq(&a.task, &b.task)).map(|run| &run[0].task) {
        if let Some(program) = task.program.as_deref() {
            let name = names.entry(program).or_insert_with(|| program.path.rsplit('/').next());
            name.take_if(|name| comm_bytes(name) != comm_bytes(&*task.comm));
        }
    }
    names.into_iter().filter_map(|(program, name)| Some((program, format!(" ({})", name?)))).collect()
}
