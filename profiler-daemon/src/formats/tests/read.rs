//! Reads each format back, checking on the way that it is valid.

use std::collections::BTreeMap;
use std::io::Read;

use flate2::read::GzDecoder;
use profiler_proto::pprof as pb;
use prost::Message;
use serde_json::Value;

use super::fixture::PERIOD;
use crate::formats::{Format, Presentation, View};
use crate::model::Profile;

/// Nanoseconds by stack: the process, then the functions from root to leaf.
pub type Stacks = BTreeMap<Vec<String>, u64>;

/// The output of a text format.
pub fn written(format: Format, profile: &Profile) -> String {
    String::from_utf8(format.render(profile).unwrap()).unwrap()
}

/// `view=stacks`.
pub fn hottest(format: Format, profile: &Profile) -> String {
    let presentation = Presentation { view: Some(View::Stacks), ..Presentation::of(format) };
    String::from_utf8(presentation.render(profile).unwrap()).unwrap()
}

fn json_stacks(json: &str) -> Vec<(Vec<String>, u64)> {
    let table: Value = serde_json::from_str(json).unwrap();
    let stack =
        |row: &Value| (serde_json::from_value(row["stack"].clone()).unwrap(), row["total"].as_u64().unwrap());
    table["rows"].as_array().unwrap().iter().map(stack).collect()
}

/// The stacks that a reader of `format` finds. Those of the text report are only its hottest.
pub fn stacks(format: Format, profile: &Profile) -> Stacks {
    let found = match format {
        Format::Pprof => pprof_stacks(&pprof(&format.render(profile).unwrap())),
        Format::Folded => folded_stacks(&written(format, profile)),
        Format::Svg => svg_stacks(&written(format, profile)),
        Format::Text => text_stacks(&hottest(format, profile)),
        Format::Json => json_stacks(&hottest(format, profile)),
        Format::Speedscope => speedscope_stacks(&written(format, profile)),
        Format::Tree => panic!("only the page reads its tree"),
    };
    let mut stacks = Stacks::new();
    for (names, nanos) in found.into_iter().filter(|&(_, nanos)| nanos > 0) {
        *stacks.entry(names).or_default() += nanos;
    }
    stacks
}

/// Unzips and decodes pprof, and checks its tables.
pub fn pprof(gzipped: &[u8]) -> pb::Profile {
    let mut bytes = Vec::new();
    GzDecoder::new(gzipped).read_to_end(&mut bytes).unwrap();
    let message = pb::Profile::decode(&*bytes).unwrap();
    assert_eq!(message.string_table[0], "");
    assert!(message.sample.iter().all(|sample| sample.value.len() == message.sample_type.len()));
    assert!(message.mapping.iter().zip(1..).all(|(mapping, id)| mapping.id == id && mapping.has_functions));
    assert!(message.function.iter().zip(1..).all(|(f, id)| f.id == id && f.name != f.system_name));
    for (location, id) in message.location.iter().zip(1..) {
        assert_eq!(location.id, id);
        assert!(location.address < message.mapping[location.mapping_id as usize - 1].memory_limit);
    }
    message
}

fn pprof_stacks(message: &pb::Profile) -> Vec<(Vec<String>, u64)> {
    let string = |index: i64| message.string_table[index as usize].clone();
    let stack = |sample: &pb::Sample| {
        let comm = sample.label.iter().find(|label| string(label.key) == "comm").unwrap();
        let lines = sample.location_id.iter().flat_map(|&id| &message.location[id as usize - 1].line);
        let functions = lines.rev().map(|line| message.function[line.function_id as usize - 1].name);
        ([comm.str].into_iter().chain(functions).map(string).collect(), sample.value[1] as u64)
    };
    message.sample.iter().map(stack).collect()
}

fn folded_stacks(text: &str) -> Vec<(Vec<String>, u64)> {
    assert!(text.lines().is_sorted());
    let stack = |line: &str| {
        let (names, count) = line.rsplit_once(' ').unwrap();
        (names.split(';').map(str::to_owned).collect(), count.parse::<u64>().unwrap() * PERIOD)
    };
    text.lines().map(stack).collect()
}

/// One box of a flame graph.
pub struct Rectangle {
    pub name: String,
    pub fill: String,
    x: u64,
    y: u64,
    samples: u64,
}

/// The boxes of a flame graph, callers before their callees, without the one that spans them all.
pub fn rectangles(svg: &str) -> Vec<Rectangle> {
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..roxmltree::ParsingOptions::default() };
    let document = roxmltree::Document::parse_with_options(svg, options).unwrap();
    assert!(document.descendants().filter(|node| node.has_tag_name("script")).count() <= 1);
    let rectangle = |title: roxmltree::Node| {
        let rect = title.next_sibling_element().unwrap();
        let own = |name| rect.attribute(("http://github.com/jonhoo/inferno", name)).unwrap().parse().unwrap();
        let y = rect.attributes().find(|attribute| attribute.name() == "y").unwrap().value().parse().unwrap();
        let name = title.text().unwrap().rsplit_once(" (").unwrap().0.to_owned();
        Rectangle {
            name,
            fill: rect.attribute("fill").unwrap().to_owned(),
            x: own("x"),
            y,
            samples: own("w"),
        }
    };
    let mut all: Vec<_> =
        document.descendants().filter(|node| node.has_tag_name("title")).map(rectangle).collect();
    all.sort_by_key(|rectangle| (rectangle.x, u64::MAX - rectangle.y));
    all.into_iter().skip(1).collect()
}

fn svg_stacks(svg: &str) -> Vec<(Vec<String>, u64)> {
    let mut stacks: Vec<(Vec<String>, u64)> = Vec::new();
    let mut callers: Vec<(u64, usize)> = Vec::new();
    for Rectangle { name, fill, y, samples, .. } in rectangles(svg) {
        while callers.pop_if(|&mut (caller_y, _)| caller_y <= y).is_some() {}
        let mut names = Vec::new();
        if let Some(&(_, caller)) = callers.last() {
            stacks[caller].1 -= samples * PERIOD;
            names.clone_from(&stacks[caller].0);
        }
        // The graph shows by colour what the other formats show by a suffix.
        names.push(if fill.ends_with(",245)") { name + "_[k]" } else { name });
        callers.push((y, stacks.len()));
        stacks.push((names, samples * PERIOD));
    }
    stacks
}

fn text_stacks(text: &str) -> Vec<(Vec<String>, u64)> {
    let stack = |paragraph: &str| {
        let mut lines = paragraph.lines();
        let (figures, process) = lines.next().unwrap().split_once("s  in ").unwrap();
        let seconds: f64 = figures.rsplit(' ').next().unwrap().parse().unwrap();
        let functions = lines.rev().map(|line| line.strip_prefix("    ").unwrap());
        ([process].into_iter().chain(functions).map(str::to_owned).collect(), (seconds * 1e9).round() as u64)
    };
    text.split("\n\n").skip(2).map(stack).collect()
}

fn speedscope_stacks(json: &str) -> Vec<(Vec<String>, u64)> {
    let file: Value = serde_json::from_str(json).unwrap();
    assert_eq!(file["$schema"], "https://www.speedscope.app/file-format-schema.json");
    let list = |value: &Value| value.as_array().unwrap().clone();
    let number = |value: &Value| value.as_u64().unwrap();
    let name =
        |index: &Value| file["shared"]["frames"][number(index) as usize]["name"].as_str().unwrap().into();
    assert!(!list(&file["profiles"]).is_empty());
    let mut stacks = Vec::new();
    for thread in list(&file["profiles"]) {
        assert!(thread["type"] == "sampled" && thread["unit"] == "nanoseconds" && thread["name"].is_string());
        let (samples, weights) = (list(&thread["samples"]), list(&thread["weights"]));
        assert_eq!(samples.len(), weights.len());
        let span = number(&thread["endValue"]) - number(&thread["startValue"]);
        assert_eq!(span, weights.iter().map(number).sum::<u64>());
        stacks.extend(
            samples.iter().zip(&weights).map(|(s, w)| (list(s).iter().map(name).collect(), number(w))),
        );
    }
    stacks
}
