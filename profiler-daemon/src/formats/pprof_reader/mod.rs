//! Reads a pprof file: one of ours, of Go's, or of any other profiler. Nothing in it is trusted.

mod comments;
mod frames;
mod message;

use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use hashbrown::HashMap;
use profiler_proto::pprof as pb;
use prost::Message as _;

use self::message::Message;
use crate::model::{
    DataSource, Empty, Frame, FrameKind, Language, Pid, Profile, ProfileType, Sample, Task, Tid, TimeRange,
    Unit, printable,
};

/// The functions in all stacks, inlined ones too.
const MOST_CALLS: usize = 64 << 20;
const MOST_LABELS: usize = 128;
/// Those of all distinct sets.
const MOST_LABELS_IN_ALL: usize = 4 << 20;
/// What other profilers call our labels.
const THREAD_KEYS: [&str; 4] = ["thread", "thread_name", "thread name", "thread.name"];

/// The profile in `file`, which may be gzipped. `wanted` is the name of a sample type or of one of our types; without
/// it, the file's default counts. An error reads on from the name of the file.
pub fn read_pprof(file: impl Read, wanted: Option<&str>, languages: &[&'static Language]) -> Result<Profile> {
    let bytes = message::inflate(file)?;
    let message = Message::parse(&bytes)?;
    let values = Values::choose(&message, wanted)?;
    let (frames, places) = frames::read(&message, languages)?;
    let instant = |nanos: i64| Duration::from_nanos(nanos.max(0).cast_unsigned());
    let from = UNIX_EPOCH + instant(message.rest.time_nanos);
    let range = TimeRange { from, until: from + instant(message.rest.duration_nanos) };
    let mut profile = Profile { frames, ..Profile::empty(values.kind, range, values.period.unwrap_or(1)) };

    let no_stack = profile.add_frame(Frame::plain(FrameKind::Marker, "[no stack]"));
    let (mut tasks, mut calls, mut labels, mut sums) = (HashMap::new(), 0, 0, [0_i64; 2]);
    for bytes in &message.samples {
        let sample = pb::Sample::decode(*bytes).map_err(message::corrupt)?;
        let (count, weight) = values.of(&sample)?;
        for (sum, value) in sums.iter_mut().zip([count, weight]) {
            // Two profiles may be added up, and a count multiplied by a depth.
            *sum = sum
                .checked_add(value)
                .filter(|sum| *sum < 1 << 62)
                .context("is corrupt: its values are too large")?;
        }
        ensure!(
            sums[0] < 1 << 40 && sample.label.len() <= MOST_LABELS,
            "is corrupt: it has too many samples or labels"
        );
        if weight == 0 {
            continue;
        }
        let place = |id: &u64| {
            places.get(id).copied().context("is corrupt: a sample has a location that is not listed")
        };
        let mut stack: Vec<u32> = sample.location_id.iter().rev().map(place).collect::<Result<_>>()?;
        stack.extend(stack.is_empty().then_some(no_stack));
        calls += stack.iter().map(|&frame| profile.frames[frame as usize].functions.len()).sum::<usize>();
        ensure!(calls <= MOST_CALLS, "is too large: its stacks have over {MOST_CALLS} frames");
        // Numbers such as the size of an allocation would make a task of every sample.
        let is_kept = |label: &&pb::Label| {
            label.str != 0 || message.string(label.key).is_ok_and(|it| ["pid", "tid"].contains(&&**it))
        };
        let key: Vec<[i64; 3]> =
            sample.label.iter().filter(is_kept).map(|it| [it.key, it.str, it.num]).collect();
        if !tasks.contains_key(&key) {
            labels += key.len();
            ensure!(labels <= MOST_LABELS_IN_ALL, "is too large: it has over {MOST_LABELS_IN_ALL} labels");
            tasks.insert(key.clone(), Arc::new(task(&message, &key)?));
        }
        let (task, published) = (Arc::clone(&tasks[&key]), Default::default());
        profile.samples.push(Sample {
            task,
            stack,
            count: count.cast_unsigned(),
            weight: weight.cast_unsigned(),
            published,
        });
    }
    profile.drop_unused_frames();
    profile.completeness.samples = profile.samples.iter().map(|sample| sample.count).sum();
    profile.completeness.empty = profile.samples.is_empty().then_some(Empty::InFile);
    comments::read(&message, &mut profile)?;
    Ok(profile)
}

/// The task that has the labels `key`. Without a `comm`, it is named after the file's first mapping.
fn task(message: &Message<'_>, key: &[[i64; 3]]) -> Result<Task> {
    let program =
        message.rest.mapping.first().map_or(Ok(""), |it| message.string(it.filename).map(|it| &**it))?;
    let comm = Some(program.rsplit('/').next().unwrap_or(program))
        .filter(|it| !it.is_empty())
        .unwrap_or("[unknown]");
    let (mut pid, mut tid, mut comm, mut thread) =
        (0, 0, Arc::from(&comm[..comm.floor_char_boundary(255)]), None);
    let mut labels = Vec::new();
    for &[name, text, number] in key {
        let (name, text) = (message.string(name)?, message.string(text)?);
        let id = || text.parse().ok().or(number.try_into().ok()).unwrap_or(0);
        match &**name {
            "pid" => pid = id(),
            "tid" => tid = id(),
            "comm" => comm = Arc::clone(text),
            name if THREAD_KEYS.contains(&name) => thread = Some(Arc::clone(text)),
            // It would negate the samples when they are written again.
            super::pprof::BASE_LABEL => {}
            _ => labels.push((Arc::clone(name), Arc::clone(text))),
        }
    }
    let thread = thread.unwrap_or_else(|| Arc::clone(&comm));
    Ok(Task {
        pid: Pid(pid),
        tid: Tid(tid),
        comm,
        thread,
        labels: labels.into_iter().collect(),
        program: None,
    })
}

/// Which of a sample's values count, and how.
struct Values {
    kind: &'static ProfileType,
    weight_at: usize,
    /// Values that each give an upper bound for the number of samples taken: their places, and what to divide them by.
    counts: Vec<(usize, i64)>,
    /// From the file's unit to ours.
    scale: i64,
    period: Option<u64>,
}

impl Values {
    fn choose(message: &Message<'_>, wanted: Option<&str>) -> Result<Self> {
        let name = |it: &pb::ValueType| Ok((&**message.string(it.r#type)?, &**message.string(it.unit)?));
        let types: Vec<(&str, &str)> = message.rest.sample_type.iter().map(name).collect::<Result<_>>()?;
        let find = |wanted: &str| types.iter().position(|(name, _)| name.eq_ignore_ascii_case(wanted));
        let weight_at = match wanted {
            None => find(message.string(message.rest.default_sample_type)?).unwrap_or(types.len() - 1),
            Some(wanted) => find(wanted).with_context(|| {
                let names: Vec<_> =
                    types.iter().map(|(name, _)| format!("{:.40}", printable(name))).collect();
                format!("has no samples of type {wanted:.60?}: expected one of {}", names.join(", "))
            })?,
        };
        let (name, unit_name) = types[weight_at];
        let (unit, scale) = unit(unit_name);
        let period_type = message
            .rest
            .period_type
            .as_ref()
            .map(|it| message.string(it.unit))
            .transpose()?
            .map(|it| self::unit(it));
        let period_in = |unit: Unit| {
            let (_, scale) = period_type.filter(|(its, _)| *its == unit)?;
            message.rest.period.checked_mul(scale).filter(|period| *period > 0)
        };
        // A heap's objects and bytes, and a lock's contentions, have been scaled up from fewer samples.
        let family = |name: &str| name.split_once('_').map(|(prefix, _)| prefix.to_owned());
        let bound = |(at, &(its_name, its_unit)): (usize, &(&str, &str))| {
            let (unit, scale) = self::unit(its_unit);
            let divisor = period_in(unit)
                .map(|period| (period / scale).max(1))
                .or((unit.name() == "count").then_some(1))?;
            (family(its_name) == family(name)).then_some((at, divisor))
        };
        let counts = match types.iter().position(|it| *it == ("samples", "count")) {
            Some(at) => vec![(at, 1)],
            None => types.iter().enumerate().filter_map(bound).collect(),
        };
        let period = period_in(unit).filter(|_| unit.name() != "count").map(i64::cast_unsigned);
        Ok(Self { kind: kind(name, unit), weight_at, counts, scale, period })
    }

    /// The count and the weight of `sample`.
    fn of(&self, sample: &pb::Sample) -> Result<(i64, i64)> {
        let value = |at: usize| match sample.value.get(at) {
            None => bail!("is corrupt: a sample lacks a value"),
            Some(..0) => {
                bail!("has negative values, as a comparison does: give the two profiles that it was made of")
            }
            Some(&value) => Ok(value),
        };
        let weight = value(self.weight_at)?.saturating_mul(self.scale);
        let bounds =
            self.counts.iter().map(|&(at, divisor)| value(at).map(|it| (it / divisor).max(it.min(1))));
        let count = bounds.collect::<Result<Vec<_>>>()?.into_iter().min().unwrap_or(1);
        Ok((count, weight))
    }
}

/// Our unit for one of pprof's, and how many of ours it is.
fn unit(name: &str) -> (Unit, i64) {
    match name.to_ascii_lowercase().trim_end_matches('s') {
        "nanosecond" | "n" => (Unit::Nanoseconds, 1),
        "microsecond" | "u" => (Unit::Nanoseconds, 1_000),
        "millisecond" | "m" => (Unit::Nanoseconds, 1_000_000),
        "second" => (Unit::Nanoseconds, 1_000_000_000),
        "byte" => (Unit::Bytes, 1),
        _ => (Unit::Count { singular: "event", plural: "events", heading: "Events" }, 1),
    }
}

/// Our type with that sample type, or else one that is made up for it and lives until the program ends.
fn kind(sample_type: &str, unit: Unit) -> &'static ProfileType {
    let known =
        ProfileType::ALL.iter().find(|it| it.sample_type == sample_type && it.unit.name() == unit.name());
    known.copied().unwrap_or_else(|| {
        let name: &str = format!("{:.60}", printable(sample_type)).leak();
        let (title, source) = (format!("Profile of {name}").leak(), DataSource::Clock);
        Box::leak(Box::new(ProfileType { name, title, sample_type: name, unit, source, ..*ProfileType::CPU }))
    })
}
