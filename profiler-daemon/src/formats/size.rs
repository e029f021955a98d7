//! The memory that rendering takes, and thinning for a profile that would take more than is left.

use std::collections::HashSet;
use std::sync::Arc;

use super::Format;
use crate::memory::{Shed, reply};
use crate::model::{Frame, Profile, ProfileType, Published, QueryError, Sample, thin};

/// Less than this is no use to anybody.
const FEWEST_SAMPLES: usize = 64;
const GZIP_BYTES: usize = 320 << 10;
/// inferno draws no box that is narrower than this part of the graph.
const MOST_BOXES_IN_A_ROW: usize = 10_000;

/// Sums over a profile's samples, and over its frames.
#[derive(Default)]
struct Size {
    samples: usize,
    /// Names in stacks, those of inlined functions too.
    names: usize,
    name_bytes: usize,
    /// The same without those that a stack shares with the one before it.
    nodes: usize,
    functions: usize,
    function_bytes: usize,
}

impl Size {
    fn of(profile: &Profile, counts_nodes: bool) -> Self {
        let mut size = Self { samples: profile.samples.len(), ..Self::default() };
        let measure = |frame: &Arc<Frame>| {
            (frame.functions.len(), frame.functions.iter().map(|it| it.name.len() + 1).sum())
        };
        let frames: Vec<(usize, usize)> = profile.frames.iter().map(measure).collect();
        for (functions, bytes) in &frames {
            size.functions += functions;
            size.function_bytes += bytes;
        }
        // pprof keeps each distinct value of a published label, as it does a function's name.
        let published: HashSet<&Published> = profile.samples.iter().map(|sample| &sample.published).collect();
        size.function_bytes += published.into_iter().map(Published::bytes).sum::<usize>();
        let mut samples: Vec<&Sample> = profile.samples.iter().collect();
        if counts_nodes {
            samples.sort_unstable_by_key(|sample| (&sample.task.comm, &sample.stack));
        }
        let mut previous: Option<&Sample> = None;
        for sample in samples {
            let before =
                previous.replace(sample).filter(|it| counts_nodes && it.task.comm == sample.task.comm);
            let shared =
                before.map_or(0, |it| it.stack.iter().zip(&sample.stack).take_while(|(a, b)| a == b).count());
            for (depth, &(functions, bytes)) in
                sample.stack.iter().map(|&it| &frames[it as usize]).enumerate()
            {
                size.names += functions;
                size.name_bytes += bytes;
                size.nodes += if depth < shared { 0 } else { functions };
            }
        }
        size
    }
}

/// What a profile is turned into.
#[derive(Clone, Copy, Debug)]
pub enum Product {
    /// The bytes of a format.
    Rendering(Format),
    /// pprof's message as a structure, and then as bytes.
    PprofMessage,
    /// A tree of calls.
    Tree,
}

impl Product {
    /// The most memory that making it of `profile` takes.
    fn bytes_for(self, profile: &Profile) -> usize {
        use Format::{Folded, Pprof, Speedscope, Svg, Text};
        let is_flat =
            matches!(self, Self::PprofMessage | Self::Rendering(Pprof | Folded | Text | Speedscope));
        let Size { samples, names, name_bytes, nodes, functions, function_bytes } =
            Size::of(profile, !is_flat);
        let (tables, stacks) = (functions * 200 + function_bytes * 3, samples * 140 + names * 5);
        match self {
            Self::Rendering(Pprof) => tables * 3 + samples * 32 + names * 2 + GZIP_BYTES,
            Self::Rendering(Folded) => tables + stacks + samples * 32 + name_bytes,
            Self::Rendering(Text) => tables + stacks + samples * 220 + names * 24,
            Self::Rendering(Speedscope) => tables + stacks + samples * 64 + names * 7,
            Self::Rendering(Svg) => {
                let boxes = nodes.min(MOST_BOXES_IN_A_ROW * names / samples.max(1));
                let per_box = 300 + 3 * name_bytes / names.max(1);
                tables * 2 + stacks + samples * 120 + name_bytes + nodes * 100 + boxes * per_box
            }
            Self::PprofMessage => tables * 3 + samples * 300 + names * 16,
            _ => tables * 2 + stacks + nodes * 200,
        }
    }

    /// Obtains the memory to make it of `profile`, which is thinned if that is the only way.
    pub fn make_room(self, profile: &mut Profile) -> Result<(), QueryError> {
        loop {
            let needed = self.bytes_for(profile);
            let available = reply::wait_for(needed);
            if needed <= available && reply::grant(needed) {
                return Ok(());
            }
            let keep =
                (profile.samples.len() as f64 * 0.9 * (available as f64 / needed as f64).min(1.0)) as usize;
            Shed::Reply.count();
            if keep < FEWEST_SAMPLES {
                return Err(QueryError::no_memory());
            }
            thin_profile(profile, keep);
        }
    }
}

fn thin_profile(profile: &mut Profile, keep: usize) {
    thin(&mut profile.samples, keep, |sample| &mut sample.nanos);
    if !matches!(profile.kind, ProfileType::ThreadCreate { .. }) {
        let counts = &mut profile.completeness;
        let kept: u64 = profile.samples.iter().map(|sample| sample.count).sum();
        counts.samples_thinned += counts.samples.saturating_sub(kept);
        // The share of cut stacks stays what it was.
        let whole = counts.samples.max(1);
        counts.stacks_cut.values_mut().for_each(|cut| *cut = (*cut * kept).div_ceil(whole));
        counts.samples = kept;
    } else {
        profile.samples.iter_mut().for_each(|sample| sample.count = sample.nanos);
    }
    let (mut frames, mut places) = (Vec::new(), vec![None; profile.frames.len()]);
    for index in profile.samples.iter_mut().flat_map(|sample| &mut sample.stack) {
        let old = *index as usize;
        *index = *places[old].get_or_insert_with(|| {
            frames.push(profile.frames[old].clone());
            frames.len() as u32 - 1
        });
    }
    profile.frames = frames;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::tests::fixture::{add, empty, native, task};

    #[test]
    fn thinned_profile_of_time_counts_the_samples_that_are_left() {
        for kind in [ProfileType::Cpu, ProfileType::Wall(None), ProfileType::OffCpu(None)] {
            let (mut profile, task) = (Profile { kind, ..empty() }, task(7, "app", "app"));
            (0..1000).for_each(|index| add(&mut profile, &task, [native(&format!("f{index}"))], 500));
            profile.completeness.samples = 1000;
            thin_profile(&mut profile, 100);
            assert!(profile.samples.iter().all(|sample| (sample.count, sample.nanos) == (1, 5000)));
            assert_eq!((profile.completeness.samples, profile.completeness.samples_thinned), (100, 900));
        }
    }
}
