//! Requests for OTLP receivers: one resource for each process, named by the semantic conventions.

use std::hash::Hash;
use std::time::UNIX_EPOCH;

use anyhow::Result;
use hashbrown::HashMap;
use profiler_proto::otlp as pb;
use profiler_proto::otlp::any_value::Value;

use super::gzipped;
use super::queue::PushRequest;
use super::split::Splitter;
use crate::model::{Binary, Frame, FrameKind, Profile, Sample, Task, label, printable};
use crate::time::nanos;

pub(super) fn push_requests(profile: &Profile) -> Result<Vec<PushRequest>> {
    let mut samples: Vec<_> = profile.samples.iter().collect();
    samples.sort_by_key(|sample| (process_of(sample), sample.task.tid, &sample.task.thread));
    let splitter = Splitter::new(profile, usize::MAX);
    let parts = splitter.split(samples.into_iter().cloned());
    parts.map(|part| Ok(PushRequest::new(gzipped(&request(&part))?, part.completeness.samples))).collect()
}

fn process_of(sample: &Sample) -> impl Ord {
    (sample.task.pid, &sample.task.comm, &sample.task.labels)
}

fn request(part: &Profile) -> pb::ExportRequest {
    let mut builder = DictionaryBuilder::default();
    let locations: Vec<i32> = part.frames.iter().map(|frame| builder.location(frame)).collect();
    let period = part.period;
    // What OpenTelemetry's own profiler sends, and so what receivers expect.
    let (sample_type, period_type) = (
        builder.value_type("samples", "count"),
        builder.value_type(part.kind.sample_type, part.kind.unit.name()),
    );
    let resource_profiles = |samples: &[Sample]| {
        let profile = pb::Profile {
            sample_type: Some(sample_type),
            samples: builder.samples(samples, &locations, period),
            time_unix_nano: nanos(part.range.from.duration_since(UNIX_EPOCH).unwrap_or_default()),
            duration_nano: nanos(part.range.duration()),
            period_type: Some(period_type),
            period: period.cast_signed(),
            profile_id: fastrand::u128(1..).to_be_bytes().into(),
        };
        let scope = pb::Scope { name: "profiler-daemon".into(), version: env!("CARGO_PKG_VERSION").into() };
        pb::ResourceProfiles {
            resource: Some(resource(&samples[0].task)),
            scope_profiles: vec![pb::ScopeProfiles { scope: Some(scope), profiles: vec![profile] }],
        }
    };
    let processes = part.samples.chunk_by(|one, next| process_of(one) == process_of(next));
    let resource_profiles = processes.map(resource_profiles).collect();
    pb::ExportRequest { resource_profiles, dictionary: Some(builder.into_dictionary()) }
}

fn resource(task: &Task) -> pb::Resource {
    let is_in_pod = task.labels.get(label::POD).is_some();
    let mut pairs = vec![
        ("process.pid", Value::Number(task.pid.0.into())),
        ("process.executable.name", text(&task.comm)),
    ];
    for (name, value) in task.labels.iter() {
        let keys: &[&str] = match name {
            label::SERVICE => &["service.name"],
            label::VERSION => &["service.version"],
            label::NODE if is_in_pod => &["host.name", "k8s.node.name"],
            label::NODE => &["host.name"],
            label::CONTAINER_ID => &["container.id"],
            label::CONTAINER if is_in_pod => &["k8s.container.name"],
            label::CONTAINER => &["container.name"],
            label::POD => &["k8s.pod.name"],
            label::NAMESPACE => &["k8s.namespace.name"],
            // The conventions have no name for it.
            label::UNIT => &["systemd.unit"],
            _ => &[name],
        };
        pairs.extend(keys.iter().map(|&key| (key, text(value))));
    }
    let attribute = |(key, value): (&str, _)| pb::KeyValue { key: key.into(), value: any(value) };
    pb::Resource { attributes: pairs.into_iter().map(attribute).collect() }
}

fn text(text: &str) -> Value {
    Value::Text(printable(text).into_owned())
}

fn any(value: Value) -> Option<pb::AnyValue> {
    Some(pb::AnyValue { value: Some(value) })
}

/// Distinct entries, of which the first is the empty one.
struct Interner<Entry>(HashMap<Entry, i32>);

impl<Entry: Default + Eq + Hash> Default for Interner<Entry> {
    fn default() -> Self {
        Self(HashMap::from([(Entry::default(), 0)]))
    }
}

impl<Entry: Eq + Hash> Interner<Entry> {
    fn index(&mut self, entry: Entry) -> i32 {
        let next = self.0.len() as i32;
        *self.0.entry(entry).or_insert(next)
    }

    fn into_entries(self) -> impl Iterator<Item = Entry> {
        let mut entries: Vec<_> = self.0.into_iter().collect();
        entries.sort_unstable_by_key(|&(_, index)| index);
        entries.into_iter().map(|(entry, _)| entry)
    }
}

/// A location's mapping, address, lines and attributes. The generated type has no `Hash`.
type Location = (i32, u64, Vec<pb::Line>, Vec<i32>);

#[derive(Default)]
struct DictionaryBuilder {
    mappings: Interner<pb::Mapping>,
    locations: Interner<Location>,
    functions: Interner<pb::Function>,
    strings: Interner<String>,
    attributes: Interner<pb::Attribute>,
    stacks: Interner<pb::Stack>,
}

impl DictionaryBuilder {
    fn samples(&mut self, samples: &[Sample], locations: &[i32], period: u64) -> Vec<pb::Sample> {
        let sample = |Sample { task, stack, weight, published, .. }: &Sample| {
            let mut attributes = vec![
                self.attribute("thread.id", Value::Number(task.tid.0.into())),
                self.attribute("thread.name", text(&task.thread)),
            ];
            attributes.extend(published.joined().iter().map(|(key, value)| self.attribute(key, text(value))));
            let locations = stack.iter().rev().map(|&frame| locations[frame as usize]).collect();
            pb::Sample {
                stack: self.stacks.index(pb::Stack { locations }),
                attributes,
                // Receivers multiply it by the period, so a sample that stands for several counts as many.
                values: vec![((weight + period / 2) / period).cast_signed()],
            }
        };
        samples.iter().map(sample).collect()
    }

    fn location(&mut self, frame: &Frame) -> i32 {
        let mapping = frame.binary.as_deref().map_or(0, |binary| self.mapping(binary));
        let mut lines = Vec::new();
        for function in frame.functions.iter().rev() {
            let name = self.string(&function.name);
            let filename = function.file.as_deref().map_or(0, |file| self.string(file));
            let index = self.functions.index(pb::Function { name, filename });
            lines.push(pb::Line { function: index, line: function.line.into() });
        }
        let kind = match frame.kind {
            FrameKind::Runtime(language) => Some(language.frame_type),
            FrameKind::Marker => None,
            kind => Some(kind.name()),
        };
        let attributes = kind.map(|kind| self.attribute("profile.frame.type", text(kind)));
        self.locations.index((mapping, frame.file_offset, lines, Vec::from_iter(attributes)))
    }

    /// It starts at 0, so that addresses are file offsets and say nothing of a process's layout.
    fn mapping(&mut self, binary: &Binary) -> i32 {
        let build_id = (!binary.build_id.is_empty())
            .then(|| self.attribute("process.executable.build_id.gnu", text(&binary.build_id)));
        let filename = self.string(&binary.path);
        self.mappings.index(pb::Mapping { filename, attributes: Vec::from_iter(build_id) })
    }

    fn attribute(&mut self, key: &str, value: Value) -> i32 {
        let key = self.string(key);
        self.attributes.index(pb::Attribute { key, value: any(value) })
    }

    fn value_type(&mut self, quantity: &str, unit: &str) -> pb::ValueType {
        pb::ValueType { quantity: self.string(quantity), unit: self.string(unit) }
    }

    fn string(&mut self, text: &str) -> i32 {
        self.strings.index(printable(text).into_owned())
    }

    fn into_dictionary(self) -> pb::Dictionary {
        let location =
            |(mapping, address, lines, attributes)| pb::Location { mapping, address, lines, attributes };
        pb::Dictionary {
            mappings: self.mappings.into_entries().collect(),
            locations: self.locations.into_entries().map(location).collect(),
            functions: self.functions.into_entries().collect(),
            links: vec![pb::Link { trace_id: vec![0; 16], span_id: vec![0; 8] }],
            strings: self.strings.into_entries().collect(),
            attributes: self.attributes.into_entries().collect(),
            stacks: self.stacks.into_entries().collect(),
        }
    }
}
