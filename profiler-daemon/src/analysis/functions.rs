//! A profile's functions, each once, and whose code they are.

use std::borrow::Cow;

use hashbrown::{HashMap, HashSet};

use super::name_pattern::{Match, NamePattern};
use super::native_origin;
use crate::model::{
    DataSource, Frame, FrameKind, Function, Origin, Profile, QueryError, Sample, ThreadState, function_name,
    process_name,
};

/// A function, or the name of a process.
#[derive(Clone, Debug)]
pub struct Symbol {
    /// As it is displayed.
    pub name: String,
    /// None for a process.
    pub kind: Option<FrameKind>,
    /// Whose code it is.
    pub origin: Origin,
}

/// A function of a stack: its frame's place in the stack, and its own among those that are inlined there.
pub(super) type Call = (usize, usize);

/// The symbols of one profile. Their ids sort as their names do.
pub struct Functions<'a> {
    /// The profile.
    pub profile: &'a Profile,
    /// By id.
    pub symbols: Vec<Symbol>,
    /// For each frame, the ids of its functions, outermost first.
    pub of_frame: Vec<Vec<u32>>,
    of_process: HashMap<&'a str, u32>,
}

impl<'a> Functions<'a> {
    /// Those of `profile`, all without an origin.
    pub fn new(profile: &'a Profile) -> Self {
        let mut ids: HashMap<(Cow<'a, str>, Option<FrameKind>), u32> = HashMap::new();
        let mut intern = |name, kind| {
            let next = ids.len() as u32;
            *ids.entry((name, kind)).or_insert(next)
        };
        let mut of_frame: Vec<Vec<u32>> = Vec::with_capacity(profile.frames.len());
        for frame in &profile.frames {
            of_frame.push(
                frame
                    .functions
                    .iter()
                    .map(|it| intern(function_name(frame.kind, &it.name), Some(frame.kind)))
                    .collect(),
            );
        }
        let mut of_process: HashMap<&str, u32> = HashMap::new();
        for comm in profile.samples.iter().map(|sample| &*sample.task.comm) {
            of_process.entry(comm).or_insert_with(|| intern(process_name(comm), None));
        }

        let mut sorted: Vec<_> = ids.into_iter().collect();
        sorted.sort_unstable_by(|((a, a_kind), _), ((b, b_kind), _)| {
            a.cmp(b).then_with(|| a_kind.map(FrameKind::name).cmp(&b_kind.map(FrameKind::name)))
        });
        let mut places = vec![0; sorted.len()];
        sorted.iter().zip(0..).for_each(|((_, id), place)| places[*id as usize] = place);
        of_frame
            .iter_mut()
            .flatten()
            .chain(of_process.values_mut())
            .for_each(|id| *id = places[*id as usize]);
        let symbol = |((name, kind), _): ((Cow<'_, str>, _), _)| Symbol {
            name: name.into(),
            kind,
            origin: Origin::Platform,
        };
        Self { profile, symbols: sorted.into_iter().map(symbol).collect(), of_frame, of_process }
    }

    /// The same with their origins. If there is an `own` pattern, it says which are the application's.
    pub fn with_origins(profile: &'a Profile, own: Option<&NamePattern>) -> Result<Self, QueryError> {
        let (mut functions, is_hosting) = (Self::new(profile), hosting_frames(profile));
        let matches = own.map(|pattern| pattern.find_in(profile)).transpose()?;
        for (index, frame) in profile.frames.iter().enumerate() {
            for (level, function) in frame.functions.iter().enumerate() {
                let guess = || origin_of(frame, function);
                let origin = match matches.as_ref().map(|it| it[index][level]) {
                    Some(Match::InName | Match::InPath) => Origin::Application,
                    None if !is_hosting[index] => guess(),
                    _ => guess().min(Origin::Library),
                };
                let symbol = &mut functions.symbols[functions.of_frame[index][level] as usize];
                symbol.origin = symbol.origin.max(origin);
            }
        }
        Ok(functions)
    }

    /// The symbol with `id`.
    pub fn get(&self, id: u32) -> &Symbol {
        &self.symbols[id as usize]
    }

    /// Whether it is the user's own code.
    pub fn is_own(&self, id: u32) -> bool {
        self.get(id).origin == Origin::Application
    }

    /// The id of the name of the process of `sample`.
    pub fn process_of(&self, sample: &Sample) -> u32 {
        self.of_process[&*sample.task.comm]
    }

    /// The functions of `sample` from root to leaf, inlined ones too.
    pub fn ids<'s>(&'s self, sample: &'s Sample) -> impl DoubleEndedIterator<Item = u32> + use<'s, 'a> {
        sample.stack.iter().flat_map(|&frame| &self.of_frame[frame as usize]).copied()
    }

    /// The same with their places.
    pub(super) fn calls<'s>(
        &'s self,
        sample: &'s Sample,
    ) -> impl DoubleEndedIterator<Item = (Call, u32)> + use<'s, 'a> {
        sample.stack.iter().enumerate().flat_map(|(depth, &frame)| {
            self.of_frame[frame as usize].iter().enumerate().map(move |(level, &id)| ((depth, level), id))
        })
    }

    /// The call whose self time `sample` is. That is its leaf, unless all such leaves are alike: a wait goes to the
    /// function that waits, and a new thread to the one that asked for it.
    pub(super) fn charged(&self, sample: &Sample) -> Option<(Call, u32)> {
        let is_wait =
            || sample.task.labels.get(ThreadState::LABEL).is_some_and(|it| it != ThreadState::Running.name());
        match self.profile.kind.source {
            DataSource::Scheduler(_) if is_wait() => {
                // The last is the state.
                let callers =
                    self.calls(sample).rev().skip(1).min_by_key(|&(_, id)| self.distance_from_user(id));
                callers.or_else(|| self.calls(sample).next_back())
            }
            DataSource::Probe => self.calls(sample).rev().min_by_key(|&(_, id)| self.distance_from_user(id)),
            _ => self.calls(sample).next_back(),
        }
    }

    /// The functions of `sample` as far as they tell anything. Below the one that waits, that is only what the user's
    /// code has called, and that the thread was runnable.
    pub(super) fn telling_ids<'s>(&'s self, sample: &'s Sample) -> impl Iterator<Item = u32> + use<'s, 'a> {
        let (last, below) =
            self.charged(sample).map_or(((0, 0), 0), |(call, id)| (call, usize::from(self.is_own(id))));
        let length = self.calls(sample).take_while(|(call, _)| *call <= last).count() + below;
        let is_runnable = sample.task.labels.get(ThreadState::LABEL) == Some(ThreadState::Runnable.name());
        self.ids(sample).take(length).chain(self.ids(sample).next_back().filter(|_| is_runnable))
    }

    /// Whether `sample` is the self time of one of the user's own functions.
    pub fn is_charged_to_own(&self, sample: &Sample) -> bool {
        self.charged(sample).is_some_and(|(_, id)| self.is_own(id))
    }

    /// The lower, the more a function tells its reader about why a thread waits.
    fn distance_from_user(&self, id: u32) -> u8 {
        match (self.get(id).origin, self.get(id).kind) {
            (Origin::Application, _) => 0,
            (Origin::Library, Some(FrameKind::Runtime(_))) => 1,
            (Origin::Platform, Some(FrameKind::Runtime(_))) => 2,
            (Origin::Library, _) => 3,
            (_, Some(FrameKind::Native)) => 4,
            (_, Some(FrameKind::Kernel)) => 5,
            _ => 6,
        }
    }
}

fn origin_of(frame: &Frame, function: &Function) -> Origin {
    let source = function.file.as_deref().unwrap_or_default();
    match frame.kind {
        FrameKind::Runtime(language) => (language.origin)(&function.name, source),
        FrameKind::Native => {
            native_origin::of(&function.name, source, frame.binary.as_ref().map_or("", |it| &it.path))
        }
        FrameKind::Kernel | FrameKind::Marker => Origin::Platform,
    }
}

/// For each frame, whether it is machine code of a process that runs scripts or bytecode. There it is the runtime's,
/// wherever that is installed.
fn hosting_frames(profile: &Profile) -> Vec<bool> {
    let is_hosted: Vec<bool> =
        profile.frames.iter().map(|it| it.kind.language().is_some() && it.binary.is_none()).collect();
    let hosted =
        profile.samples.iter().filter(|sample| sample.stack.iter().any(|&frame| is_hosted[frame as usize]));
    let hosts: HashSet<&str> = hosted.map(|sample| &*sample.task.comm).collect();
    let mut is_hosting = vec![false; profile.frames.len()];
    for sample in profile.samples.iter().filter(|sample| hosts.contains(&*sample.task.comm)) {
        sample.stack.iter().for_each(|&frame| is_hosting[frame as usize] = true);
    }
    profile
        .frames
        .iter()
        .zip(is_hosting)
        .map(|(frame, is_in_host)| is_in_host && frame.kind == FrameKind::Native)
        .collect()
}
