//! speedscope's file format, with one sampled profile for each thread.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::stacks::{NameId, Names, Stack};
use super::summary;
use crate::model::{Profile, Sample, Unit, printable};

#[derive(Serialize)]
struct File<'a> {
    #[serde(rename = "$schema")]
    schema: &'static str,
    exporter: &'static str,
    name: String,
    shared: Shared<'a>,
    profiles: Vec<Thread>,
}

#[derive(Serialize)]
struct Shared<'a> {
    frames: Vec<Frame<'a>>,
}

#[derive(Serialize)]
struct Frame<'a> {
    name: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Thread {
    r#type: &'static str,
    name: String,
    unit: &'static str,
    start_value: u64,
    end_value: u64,
    samples: Vec<Box<[NameId]>>,
    weights: Vec<u64>,
}

impl Thread {
    fn new(name: String, unit: &'static str, names: &Names, samples: Vec<&Sample>) -> Self {
        let listed = |stack: &Stack<'_>| {
            let path: Box<[_]> = stack.process.into_iter().chain(names.functions_in(stack)).collect();
            (path, stack.weight)
        };
        let (samples, weights): (_, Vec<u64>) = names.stacks(samples).iter().map(listed).unzip();
        let end_value = weights.iter().sum();
        Self { r#type: "sampled", name, unit, start_value: 0, end_value, samples, weights }
    }
}

pub(super) fn render(profile: &Profile) -> anyhow::Result<Vec<u8>> {
    let names = Names::new(profile);
    let unit = match profile.kind.unit {
        Unit::Nanoseconds => "nanoseconds",
        Unit::Bytes => "bytes",
        Unit::Count { .. } => "none",
    };
    let mut by_thread: BTreeMap<_, Vec<&Sample>> = BTreeMap::new();
    for sample in &profile.samples {
        by_thread.entry((sample.task.pid, sample.task.tid)).or_default().push(sample);
    }
    let mut threads: Vec<Thread> = by_thread
        .into_iter()
        .map(|((pid, tid), samples)| {
            let name = format!("{} (pid {pid}, tid {tid})", printable(busiest_name(&samples)));
            Thread::new(name, unit, &names, samples)
        })
        .collect();
    // speedscope opens the first profile, and refuses a file that has none.
    threads.sort_by_key(|thread| Reverse(thread.end_value));
    if threads.is_empty() {
        threads.push(Thread::new("No samples".to_owned(), unit, &names, Vec::new()));
    }

    let remarks = summary::remarks(profile).join(" | ");
    Ok(serde_json::to_vec(&File {
        schema: "https://www.speedscope.app/file-format-schema.json",
        exporter: concat!(env!("CARGO_PKG_NAME"), "@", env!("CARGO_PKG_VERSION")),
        name: format!("{}, {} | {remarks}", profile.kind.title, summary::range(profile.range)),
        shared: Shared { frames: names.all().iter().map(|name| Frame { name }).collect() },
        profiles: threads,
    })?)
}

/// A thread can be renamed. This is the name under which it spent the most time.
fn busiest_name<'a>(samples: &[&'a Sample]) -> &'a str {
    let mut by_name: BTreeMap<&str, u64> = BTreeMap::new();
    for sample in samples {
        *by_name.entry(&sample.task.thread).or_default() += sample.weight;
    }
    by_name.into_iter().max_by_key(|&(_, weight)| weight).map_or("", |(name, _)| name)
}
