//! Stacks as sequences of names: what is left for the formats that know nothing of addresses and lines.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hashbrown::HashMap;

use super::names;
use crate::model::{Binary, FrameKind, Profile, Sample, comm_bytes};

/// A position in [`Names`]. Ids sort as their names do.
pub(super) type NameId = u32;

/// A stack from root to leaf, the process name first, and its time.
pub(super) struct Stack {
    pub names: Vec<NameId>,
    pub nanos: u64,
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
        Self::spelt(profile, &said_by_roots(profile), process, function)
    }

    /// The functions of each binary in `redundant` lose that ending. Names that come out equal share an id.
    fn spelt(
        profile: &'a Profile,
        redundant: &HashMap<&Binary, String>,
        process: fn(String) -> String,
        function: fn(String) -> String,
    ) -> Self {
        let comms: BTreeSet<&str> = profile.samples.iter().map(|sample| &*sample.task.comm).collect();
        let comms: Vec<_> = comms.into_iter().map(|comm| (comm, process(names::process(comm)))).collect();
        let frames: Vec<Vec<String>> = profile
            .frames
            .iter()
            .map(|frame| {
                let ending =
                    frame.binary.as_deref().and_then(|it| redundant.get(it)).map_or("", String::as_str);
                let plain = frame.functions.iter().map(|it| it.name.strip_suffix(ending).unwrap_or(&it.name));
                plain.map(|name| function(names::function(frame.kind, name))).collect()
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

    /// Expands inlined functions and merges the samples that then read the same. Callers sort before callees.
    pub fn stacks<'s>(&self, samples: impl IntoIterator<Item = &'s Sample>) -> Vec<Stack> {
        let mut merged: HashMap<Vec<NameId>, u64> = HashMap::new();
        for sample in samples {
            let depth: usize = sample.stack.iter().map(|&frame| self.of_frame[frame as usize].len()).sum();
            let mut names = Vec::with_capacity(depth + 1);
            names.push(self.of_process[&*sample.task.comm]);
            names.extend(sample.stack.iter().flat_map(|&frame| &self.of_frame[frame as usize]));
            *merged.entry(names).or_default() += sample.nanos;
        }
        let mut stacks: Vec<_> = merged.into_iter().map(|(names, nanos)| Stack { names, nanos }).collect();
        stacks.sort_unstable_by(|a, b| a.names.cmp(&b.names));
        stacks
    }
}

/// For each program whose processes are all named after it, what tells its functions from those of other binaries.
fn said_by_roots(profile: &Profile) -> HashMap<&Binary, String> {
    let mut names: HashMap<&Binary, Option<&str>> = HashMap::new();
    for task in profile.samples.chunk_by(|a, b| Arc::ptr_eq(&a.task, &b.task)).map(|run| &run[0].task) {
        if let Some(program) = task.program.as_deref() {
            let name = names.entry(program).or_insert_with(|| program.path.rsplit('/').next());
            name.take_if(|name| comm_bytes(name) != comm_bytes(&*task.comm));
        }
    }
    names.into_iter().filter_map(|(program, name)| Some((program, format!(" ({})", name?)))).collect()
}
