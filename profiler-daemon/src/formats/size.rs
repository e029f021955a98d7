//! The memory that rendering takes, and thinning for a profile that would take more than is left.

use std::sync::Arc;

use hashbrown::HashSet;

use super::Format;
use crate::budget::{Budget, Shed};
use crate::model::{Frame, Profile, Published, QueryError, Sample, printable, thin};

/// Less than this is no use to anybody.
const FEWEST_SAMPLES: usize = 64;
const GZIP_BYTES: usize = 320 << 10;
/// inferno draws no box that is narrower than this part of the graph.
const MOST_BOXES_IN_A_ROW: usize = 10_000;
/// A push is made one request at a time, and this is enough for the largest.
const PUSH_REQUEST_BYTES: usize = 12 << 20;

/// Sums over a profile's samples, and over its frames.
#[derive(Default)]
struct Size {
    samples: usize,
    /// Names in stacks, those of inlined functions too.
    names: usize,
    name_bytes: usize,
    /// Those of the longest stack, with room for what stands between its names.
    longest_stack: usize,
    /// The same without those that a stack shares with the one before it.
    nodes: usize,
    functions: usize,
    function_bytes: usize,
    /// Distinct paths of source files, which pprof keeps as it does names.
    path_bytes: usize,
}

impl Size {
    fn of(profile: &Profile, counts_nodes: bool) -> Self {
        let mut size = Self { samples: profile.samples.len(), ..Self::default() };
        let measure = |frame: &Arc<Frame>| {
            (frame.functions.len(), frame.functions.iter().map(|it| printable(&it.name).len() + 1).sum())
        };
        let frames: Vec<(usize, usize)> = profile.frames.iter().map(measure).collect();
        for (functions, bytes) in &frames {
            size.functions += functions;
            size.function_bytes += bytes;
        }
        let functions = profile.frames.iter().flat_map(|frame| &*frame.functions);
        // Functions share their paths, so few need to be read.
        let mut addresses = HashSet::new();
        let paths = functions.filter_map(|function| function.file.as_deref());
        let paths: HashSet<&str> = paths.filter(|path| addresses.insert(path.as_ptr())).collect();
        size.path_bytes = paths.into_iter().map(|path| printable(path).len()).sum();
        // pprof keeps each distinct value of a published label, as it does a function's name.
        let published = profile.samples.iter().map(|sample| &sample.published).filter(|it| it.bytes() > 0);
        let published: HashSet<&Published> = published.collect();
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
            let sum = |stack: &[u32]| {
                let each = stack.iter().map(|&frame| frames[frame as usize]);
                each.fold((0, 0), |(names, bytes), frame| (names + frame.0, bytes + frame.1))
            };
            let (names, name_bytes) = sum(&sample.stack);
            size.names += names;
            size.name_bytes += name_bytes;
            size.nodes += names - sum(&sample.stack[..shared]).0;
            size.longest_stack = size.longest_stack.max(name_bytes + names * 20);
        }
        size
    }
}

/// What a profile is turned into.
#[derive(Clone, Copy, Debug)]
pub enum Product {
    /// The bytes of a format.
    Rendering(Format),
    /// The same inside a gRPC message, into which they are copied.
    GrpcMessage(Format),
    /// A table of sums, in any format and protocol.
    Table,
    /// A call tree of at most so many rows, as text or JSON.
    Outline(usize),
    /// At most so many stacks, as text or JSON.
    Stacks(usize),
    /// pprof's message as a structure, then in binary, and perhaps as JSON.
    PprofMessage,
    /// A tree of calls, and its flame graph in either of Connect's encodings.
    Tree,
    /// The compressed requests for one back end.
    Push,
}

impl Product {
    /// The most memory that making it of `profile` takes.
    pub fn bytes_for(self, profile: &Profile) -> usize {
        use Format::{Folded, Pprof, Speedscope, Svg, Text};
        let counts_nodes = match self {
            Self::Rendering(format) | Self::GrpcMessage(format) => matches!(format, Svg | Format::Tree),
            Self::Table | Self::Outline(_) | Self::Stacks(_) | Self::PprofMessage | Self::Push => false,
            Self::Tree => true,
        };
        let Size { samples, names, name_bytes, longest_stack, nodes, functions, function_bytes, path_bytes } =
            Size::of(profile, counts_nodes);
        let tables = functions * 200 + (function_bytes + path_bytes) * 3;
        // Stacks that borrow their frames, with their counts; and copies of their names.
        let (stacks, copies) = (samples * 72, samples * 68 + names * 5);
        let (pprof_message, tree) =
            (tables * 3 + samples * 300 + names * 16, tables * 2 + stacks + copies + nodes * 200);
        // What is needed meanwhile, and the bytes that result.
        let rendering = |format| match format {
            Pprof => (tables * 2 + samples * 16 + GZIP_BYTES, tables + samples * 16 + names * 2),
            Folded => (tables + stacks, samples * 32 + name_bytes),
            Text | Format::Json => (tables * 2 + stacks + samples * 220 + names * 24, 0),
            Speedscope => (tables / 2 + stacks + copies, tables / 2 + samples * 32 + names * 7),
            Svg => {
                let boxes = nodes.min(MOST_BOXES_IN_A_ROW * names / samples.max(1));
                let per_box = 300 + 3 * name_bytes / names.max(1);
                (tables * 2 + stacks + samples * 120 + name_bytes + nodes * 100, boxes * per_box)
            }
            Format::Tree => (tree, 0),
        };
        match self {
            Self::Rendering(format) | Self::GrpcMessage(format) => {
                let (meanwhile, result) = rendering(format);
                meanwhile + result * if matches!(self, Self::GrpcMessage(_)) { 2 } else { 1 }
            }
            Self::Table => tables * 3,
            Self::Outline(rows) => {
                rendering(Text).0 + rows.min(names) * (400 + 2 * name_bytes / names.max(1))
            }
            Self::Stacks(rows) => {
                rendering(Text).0 + 2 * rows.saturating_mul(longest_stack).min(name_bytes + names * 20)
            }
            Self::PprofMessage => pprof_message,
            Self::Tree => tree,
            Self::Push => {
                pprof_message.min(PUSH_REQUEST_BYTES) + GZIP_BYTES + tables + samples * 120 + names * 2
            }
        }
    }

    /// The same for one product of several profiles.
    pub fn bytes_for_all(self, profiles: &[&mut Profile]) -> usize {
        profiles.iter().map(|profile| self.bytes_for(profile)).sum()
    }

    /// Obtains the memory to make it of `profile`, which is thinned if that is the only way.
    pub fn make_room(self, budget: &Budget, profile: &mut Profile) -> Result<(), QueryError> {
        self.make_room_for_all(budget, &mut [profile])
    }

    /// The same for one product of several profiles, which are thinned alike.
    pub fn make_room_for_all(self, budget: &Budget, profiles: &mut [&mut Profile]) -> Result<(), QueryError> {
        let mut needed = self.bytes_for_all(profiles);
        let _turn = budget.replies().after_merge(needed);
        loop {
            let available = budget.replies().wait_for(needed);
            if needed <= available && budget.replies().grant(needed) {
                return Ok(());
            }
            budget.shed(Shed::Reply);
            let share = 0.9 * (available as f64 / needed as f64).min(1.0);
            let keep = |profile: &Profile| (profile.samples.len() as f64 * share) as usize;
            if profiles.iter().all(|profile| keep(profile) < FEWEST_SAMPLES) {
                return Err(QueryError::no_memory());
            }
            profiles.iter_mut().for_each(|profile| thin_profile(profile, keep(profile).max(FEWEST_SAMPLES)));
            needed = self.bytes_for_all(profiles);
        }
    }
}

fn thin_profile(profile: &mut Profile, keep: usize) {
    thin(&mut profile.samples, keep, |sample| &mut sample.weight);
    if profile.kind.is_sampled() {
        let counts = &mut profile.completeness;
        let kept: u64 = profile.samples.iter().map(|sample| sample.count).sum();
        counts.samples_thinned_for_memory += counts.samples.saturating_sub(kept);
        // The share of cut stacks stays what it was.
        let whole = counts.samples.max(1);
        counts.stacks_cut.values_mut().for_each(|cut| *cut = (*cut * kept).div_ceil(whole));
        counts.samples_inlining_unknown = (counts.samples_inlining_unknown * kept).div_ceil(whole);
        counts.samples = kept;
    } else {
        profile.samples.iter_mut().for_each(|sample| sample.count = sample.weight);
    }
    profile.drop_unused_frames();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::tests::fixture::{add, empty, native, task};
    use crate::formats::{Presentation, View};
    use crate::model::ProfileType;

    #[test]
    fn no_rendering_takes_more_than_it_asks_for() {
        let (mut profile, task) = (empty(), task(7, "app", "app"));
        add(&mut profile, &task, ["a", "b", "c", "d"].map(native), 10_000_000);
        let model = profile.samples[0].clone();
        for depth in [8, 40] {
            let stack = |number: u32| (0..depth).map(|level| number >> (level % 8 * 2) & 3).collect();
            profile.samples =
                (0..8000).map(|number| Sample { stack: stack(number), ..model.clone() }).collect();
            for format in [Format::Pprof, Format::Folded, Format::Text, Format::Speedscope, Format::Json] {
                let (bytes, peak) = crate::fuzz::budget::peak_of(|| format.render(&profile).unwrap());
                // A buffer that doubles counts three times here. The kernel moves its pages, and backs only those in use.
                let (held, asked) =
                    (peak.saturating_sub(2 * bytes.len()), Product::Rendering(format).bytes_for(&profile));
                assert!(
                    held <= asked,
                    "{format:?} at depth {depth} took {held} bytes, and asked for {asked}"
                );
            }
            let all_stacks =
                Presentation { view: Some(View::Stacks), rows: Some(8000), ..Presentation::of(Format::Json) };
            let (bytes, peak) = crate::fuzz::budget::peak_of(|| all_stacks.render(&profile).unwrap());
            assert!(
                peak - bytes.len() <= all_stacks.product(Product::Rendering).bytes_for(&profile),
                "{peak}"
            );
        }
    }

    #[test]
    fn thinned_profile_of_time_counts_the_samples_that_are_left() {
        for kind in [ProfileType::CPU, ProfileType::WALL, ProfileType::OFF_CPU] {
            let (mut profile, task) = (Profile { kind, ..empty() }, task(7, "app", "app"));
            (0..1000).for_each(|index| add(&mut profile, &task, [native(&format!("f{index}"))], 500));
            profile.completeness.samples = 1000;
            thin_profile(&mut profile, 100);
            assert!(profile.samples.iter().all(|sample| (sample.count, sample.weight) == (1, 5000)));
            assert_eq!(
                (profile.completeness.samples, profile.completeness.samples_thinned_for_memory),
                (100, 900)
            );
        }
    }
}
