//! pprof's protocol buffer, complete enough that `go tool pprof` needs none of the binaries.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use flate2::Compression;
use flate2::write::GzEncoder;
use hashbrown::HashMap;
use profiler_proto::pprof as pb;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint};

use super::summary;
use crate::model::{
    Binary, CodeSegment, Frame, FrameKind, Profile, Published, Sample, Task, function_name, printable,
    process_name,
};

/// The numbers of the fields `Profile.sample`, `Sample.location_id` and `Sample.value`.
const SAMPLE: u32 = 2;
const LOCATION_IDS: u32 = 1;
const VALUES: u32 = 2;
const CHUNK_BYTES: usize = 64 << 10;
/// The mapping of markers.
pub(super) const NO_FILE: &str = "[no file]";
/// The label by which pprof knows a baseline's samples. Their values are negative.
pub(super) const BASE_LABEL: &str = "pprof::base";

/// Samples are nearly all of a large profile, so they are compressed as they are made. Fields may come in
/// any order, and the tables follow.
pub(super) fn render(profile: &Profile) -> anyhow::Result<Vec<u8>> {
    let mut builder = MessageBuilder::default();
    let location_ids = builder.fill(profile);
    let varints: Vec<_> = location_ids.iter().map(|&id| varint(id as u32)).collect();
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    let (mut chunk, mut fields, mut numbers) = (Vec::new(), Vec::new(), Vec::new());
    for same_task in sorted(profile, &location_ids).chunk_by(|a, b| a.task == b.task) {
        let labels =
            pb::Sample { label: builder.labels(&same_task[0].task), ..Default::default() }.encode_to_vec();
        let sign = if same_task[0].task.labels.get(BASE_LABEL).is_some() { -1 } else { 1 };
        for sample in same_task {
            for &(bytes, length) in sample.stack.iter().rev().map(|&frame| &varints[frame as usize]) {
                // A copy of fixed size needs no call.
                numbers.extend_from_slice(&bytes);
                numbers.truncate(numbers.len() - (bytes.len() - usize::from(length)));
            }
            move_as_field(LOCATION_IDS, &mut numbers, &mut fields);
            values(profile, sample)
                .for_each(|value| encode_varint((sign * value).cast_unsigned(), &mut numbers));
            move_as_field(VALUES, &mut numbers, &mut fields);
            fields.extend_from_slice(&labels);
            if sample.published != Published::default() {
                pb::Sample { label: builder.published(sample), ..Default::default() }.encode(&mut fields)?;
            }
            move_as_field(SAMPLE, &mut fields, &mut chunk);
            if chunk.len() >= CHUNK_BYTES {
                gzip.write_all(&chunk)?;
                chunk.clear();
            }
        }
    }
    builder.message.encode(&mut chunk)?;
    gzip.write_all(&chunk)?;
    Ok(gzip.finish()?)
}

/// The message without comments, and without labels, of which Pyroscope would make series.
pub fn bare_pprof(profile: &Profile) -> pb::Profile {
    let mut builder = MessageBuilder { is_bare: true, ..MessageBuilder::default() };
    let location_ids = builder.fill(profile);
    let samples = sorted(profile, &location_ids).into_iter().map(|sample| pb::Sample {
        location_id: locations(sample, &location_ids).collect(),
        value: values(profile, sample).collect(),
        label: Vec::new(),
    });
    pb::Profile { sample: samples.collect(), ..builder.message }
}

/// The samples in an order that follows their contents: by thread, then by stack from the root.
fn sorted<'a>(profile: &'a Profile, location_ids: &[u64]) -> Vec<&'a Sample> {
    let mut samples: Vec<&Sample> = profile.samples.iter().collect();
    samples.sort_by(|a, b| {
        if Arc::ptr_eq(&a.task, &b.task) {
            Ordering::Equal
        } else {
            task_order(&a.task).cmp(&task_order(&b.task))
        }
    });
    for same_task in samples.chunk_by_mut(|a, b| a.task == b.task) {
        same_task.sort_unstable_by(|a, b| {
            // Most of two stacks is the same, and is skipped many frames at a time.
            let pairs = a.stack.as_chunks::<8>().0.iter().zip(b.stack.as_chunks::<8>().0);
            let same = 8 * pairs.take_while(|(a, b)| a == b).count();
            let rest =
                |sample: &'a Sample| sample.stack[same..].iter().map(|&frame| location_ids[frame as usize]);
            rest(a)
                .cmp(rest(b))
                .then_with(|| (a.count, a.weight, &a.published).cmp(&(b.count, b.weight, &b.published)))
        });
    }
    samples
}

/// The encoding of `number`, and its length.
fn varint(number: u32) -> ([u8; 5], u8) {
    let mut bytes = [0; 5];
    encode_varint(number.into(), &mut &mut bytes[..]);
    (bytes, encoded_len_varint(number.into()) as u8)
}

/// Leaf first.
fn locations(sample: &Sample, location_ids: &[u64]) -> impl Iterator<Item = u64> {
    sample.stack.iter().rev().map(move |&frame| location_ids[frame as usize])
}

fn values(profile: &Profile, sample: &Sample) -> impl Iterator<Item = i64> {
    let count = profile.kind.is_sampled().then_some(sample.count);
    count.into_iter().chain([sample.weight]).map(|value| signed(value.into()))
}

/// Empties `contents` into the field `number` of `message`.
fn move_as_field(number: u32, contents: &mut Vec<u8>, message: &mut Vec<u8>) {
    encode_key(number, WireType::LengthDelimited, message);
    encode_varint(contents.len() as u64, message);
    message.append(contents);
}

/// The programs and the files of all frames. The busiest program is first, since pprof names a profile after
/// its first mapping.
fn binaries(profile: &Profile) -> Vec<Option<&Binary>> {
    let mut weight_rooted: HashMap<_, u64> = HashMap::new();
    // Hashing a path for every sample would take long.
    let mut weight_by_frame = vec![0u64; profile.frames.len()];
    for sample in &profile.samples {
        let root = sample.stack.iter().find(|&&frame| profile.frames[frame as usize].binary.is_some());
        root.or(sample.stack.first())
            .into_iter()
            .for_each(|&frame| weight_by_frame[frame as usize] += sample.weight);
    }
    for (frame, weight) in profile.frames.iter().zip(weight_by_frame) {
        *weight_rooted.entry(frame.binary.as_deref()).or_default() += weight;
    }
    let mut weight_run: HashMap<Option<&Binary>, u64> = HashMap::new();
    for samples in profile.samples.chunk_by(|a, b| Arc::ptr_eq(&a.task, &b.task)) {
        if let Some(program) = samples[0].task.program.as_deref() {
            *weight_run.entry(Some(program)).or_default() += samples.iter().map(|it| it.weight).sum::<u64>();
            weight_rooted.entry(Some(program)).or_default();
        }
    }
    let is_program = |binary: &Binary| {
        !(binary.path.starts_with('[') || binary.path.ends_with(".so") || binary.path.contains(".so."))
    };
    let mut binaries: Vec<_> = weight_rooted.into_iter().collect();
    binaries.sort_unstable_by_key(|&(binary, weight)| {
        let run = Reverse(weight_run.get(&binary).copied());
        (run, !binary.is_some_and(is_program), Reverse(weight), binary.map(|b| (&b.path, &b.build_id)))
    });
    binaries.into_iter().map(|(binary, _)| binary).collect()
}

/// A frame's mapping id and address, the frame, and its place in the profile.
type Placed<'a> = ((u64, u64), &'a Frame, usize);

/// Frames that are equal by this are one location.
fn location_order<'a>(one: &Placed<'a>, other: &Placed<'a>) -> Ordering {
    let lines = |frame: &'a Frame| frame.functions.iter().map(|it| (&it.name, &it.file, it.line));
    let by_kind = || one.1.kind.name().cmp(other.1.kind.name());
    one.0.cmp(&other.0).then_with(by_kind).then_with(|| lines(one.1).cmp(lines(other.1)))
}

/// The message as it grows, and where to find what it already holds.
#[derive(Default)]
struct MessageBuilder<'a> {
    message: pb::Profile,
    is_bare: bool,
    strings: HashMap<String, i64>,
    mappings: HashMap<Option<&'a Binary>, u64>,
    /// Those of the frames that have a language and no binary.
    language_mappings: HashMap<FrameKind, u64>,
    functions: HashMap<(i64, i64), u64>,
    /// The same ids by the addresses of a name and a file, which most frames of a function share.
    shared_functions: HashMap<(FrameKind, *const str, *const str), u64>,
}

impl<'a> MessageBuilder<'a> {
    /// Adds all but the samples, and returns the location id of each frame.
    fn fill(&mut self, profile: &'a Profile) -> Vec<u64> {
        self.string("");
        self.describe(profile);
        for binary in binaries(profile) {
            let (path, build_id) = binary.map_or((NO_FILE, ""), |binary| (&binary.path, &binary.build_id));
            let id = self.add_mapping(path, build_id, binary.and_then(|it| it.code));
            self.mappings.insert(binary, id);
        }
        let hosted =
            profile.frames.iter().filter(|frame| frame.binary.is_none() && frame.kind != FrameKind::Marker);
        for (name, kind) in hosted.map(|frame| (frame.kind.name(), frame.kind)).collect::<BTreeMap<_, _>>() {
            let id = self.add_mapping(&format!("[{name}]"), "", None);
            self.language_mappings.insert(kind, id);
        }
        self.add_locations(profile)
    }

    fn describe(&mut self, profile: &Profile) {
        let count = profile.kind.is_sampled().then_some(("samples", "count"));
        for (quantity, unit) in
            count.into_iter().chain([(profile.kind.sample_type, profile.kind.unit.name())])
        {
            let value = pb::ValueType { r#type: self.string(quantity), unit: self.string(unit) };
            self.message.sample_type.push(value);
            self.message.default_sample_type = value.r#type;
            self.message.period_type = Some(value);
        }
        self.message.period = signed(profile.period.into());
        self.message.time_nanos =
            profile.range.from.duration_since(UNIX_EPOCH).map_or(0, |d| signed(d.as_nanos()));
        self.message.duration_nanos = signed(profile.range.duration().as_nanos());
        if !self.is_bare {
            self.message.comment = summary::comments(profile).iter().map(|text| self.string(text)).collect();
        }
    }

    /// Addresses are as linked, which is what a disassembler wants, and says nothing of a process's layout. Without
    /// `code` they are file offsets.
    fn add_mapping(&mut self, path: &str, build_id: &str, code: Option<CodeSegment>) -> u64 {
        let (memory_start, file_offset) = code.map_or((0, 0), |it| (it.address, it.offset));
        let mapping = pb::Mapping {
            memory_start,
            memory_limit: memory_start,
            file_offset,
            id: self.message.mapping.len() as u64 + 1,
            filename: self.untrusted_string(path),
            build_id: self.untrusted_string(build_id),
            // Otherwise pprof opens the path on the client's machine, and asks the server for names.
            has_functions: true,
            ..pb::Mapping::default()
        };
        self.message.mapping.push(mapping);
        self.message.mapping.len() as u64
    }

    /// Returns the location id of each frame. Ids follow the frames' contents, not their order.
    fn add_locations(&mut self, profile: &'a Profile) -> Vec<u64> {
        let mut mapping_ids: HashMap<(Option<*const Binary>, FrameKind), u64> = HashMap::new();
        let placed = |(index, frame): (usize, &'a Arc<Frame>)| {
            let known = mapping_ids.entry((frame.binary.as_ref().map(Arc::as_ptr), frame.kind));
            let mapping_id = *known.or_insert_with(|| {
                let of_language = self.language_mappings.get(&frame.kind).filter(|_| frame.binary.is_none());
                *of_language.unwrap_or_else(|| &self.mappings[&frame.binary.as_deref()])
            });
            ((mapping_id, frame.file_offset), &**frame, index)
        };
        let mut frames: Vec<Placed<'a>> = profile.frames.iter().enumerate().map(placed).collect();
        frames.sort_unstable_by(|one, other| location_order(one, other).then(one.2.cmp(&other.2)));
        let mut ids = vec![0; profile.frames.len()];
        self.message.location.reserve(frames.len());
        for same in frames.chunk_by(|one, next| location_order(one, next).is_eq()) {
            let ((mapping_id, _), frame, _) = same[0];
            let id = self.add_location(mapping_id, frame);
            same.iter().for_each(|&(.., index)| ids[index] = id);
        }
        ids
    }

    fn add_location(&mut self, mapping_id: u64, frame: &'a Frame) -> u64 {
        let mapping = &mut self.message.mapping[mapping_id as usize - 1];
        let code = CodeSegment { address: mapping.memory_start, offset: mapping.file_offset };
        // Old history has no offsets.
        let address = code.address_of(frame.file_offset).filter(|_| frame.file_offset != 0).unwrap_or(0);
        mapping.memory_limit = mapping.memory_limit.max(address.max(code.address).saturating_add(1));
        mapping.has_filenames |= frame.functions.iter().any(|function| function.file.is_some());
        mapping.has_line_numbers |= frame.functions.iter().any(|function| function.line != 0);
        mapping.has_inline_frames |= frame.functions.len() > 1;

        let mut line = Vec::with_capacity(frame.functions.len());
        for function in frame.functions.iter().rev() {
            let (name, file) = (&*function.name, function.file.as_deref().unwrap_or_default());
            let key = (frame.kind, std::ptr::from_ref(name), std::ptr::from_ref(file));
            let function_id = self.shared_functions.get(&key).copied().unwrap_or_else(|| {
                let id = self.function(
                    &function_name(frame.kind, name),
                    file,
                    function.definition.as_ref().map_or(0, |it| it.first_line),
                );
                *self.shared_functions.entry(key).or_insert(id)
            });
            line.push(pb::Line { function_id, line: function.line.into(), column: 0 });
        }
        let id = self.message.location.len() as u64 + 1;
        self.message.location.push(pb::Location { id, mapping_id, address, line, is_folded: false });
        id
    }

    /// Ids are numbers because Pyroscope makes a series of every distinct string label.
    fn labels(&mut self, task: &Task) -> Vec<pb::Label> {
        let mut labels = Vec::new();
        for (key, id) in [("pid", task.pid.0), ("tid", task.tid.0)] {
            labels.push(pb::Label { key: self.string(key), num: id.into(), ..pb::Label::default() });
        }
        for (key, name) in [("comm", &*process_name(&task.comm)), ("thread", &printable(&task.thread))] {
            let (key, str) = (self.string(key), self.string(name));
            labels.push(pb::Label { key, str, ..pb::Label::default() });
        }
        for (key, value) in task.labels.iter() {
            let (key, str) = (self.string(key), self.untrusted_string(value));
            labels.push(pb::Label { key, str, ..pb::Label::default() });
        }
        labels
    }

    /// A process's own labels cannot replace those that its operator gave it.
    fn published(&mut self, sample: &Sample) -> Vec<pb::Label> {
        let own =
            sample.published.joined().into_iter().filter(|(key, _)| sample.task.labels.get(key).is_none());
        own.map(|(key, value)| pb::Label {
            key: self.string(key),
            str: self.untrusted_string(&value),
            ..pb::Label::default()
        })
        .collect()
    }

    fn function(&mut self, name: &str, file: &str, first_line: u32) -> u64 {
        let (name, filename) = (self.string(name), self.untrusted_string(file));
        *self.functions.entry((name, filename)).or_insert_with(|| {
            let id = self.message.function.len() as u64 + 1;
            // With an equal system name, pprof would strip everything between `<>` and `()`.
            self.message.function.push(pb::Function {
                id,
                name,
                system_name: 0,
                filename,
                start_line: first_line.into(),
            });
            id
        })
    }

    /// Empty stays empty, which pprof reads as absent.
    fn untrusted_string(&mut self, text: &str) -> i64 {
        if text.is_empty() { 0 } else { self.string(&printable(text)) }
    }

    fn string(&mut self, text: &str) -> i64 {
        *self.strings.entry_ref(text).or_insert_with(|| {
            self.message.string_table.push(text.to_owned());
            self.message.string_table.len() as i64 - 1
        })
    }
}

fn task_order(task: &Task) -> impl Ord {
    (
        task.pid,
        task.tid,
        &task.comm,
        &task.thread,
        &task.labels,
        task.program.as_ref().map(|it| (&it.path, &it.build_id)),
    )
}

fn signed(value: u128) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}
