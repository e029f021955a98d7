//! The call tree, as JSON for the web page.
//!
//! Stacks share most of their callers, so this is far smaller than a list of them. It is flat, since
//! neither side could nest thousands of levels.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;
use serde::Serialize;

use super::summary;
use crate::model::{Language, Profile, printable};

/// A name, and a key of the page's table of kinds.
type Function = (String, &'static str);

const PROCESS: &str = "process";

#[derive(Serialize)]
struct Tree<'a> {
    /// Sorted.
    functions: Vec<&'a Function>,
    /// Of the kinds of function that are languages.
    styles: BTreeMap<&'static str, Style>,
    #[serde(flatten)]
    nodes: Columns,
    /// Headings and their figures.
    completeness: Vec<(&'static str, String)>,
    /// The share that was lost, or whose stack is cut.
    lacking: f64,
}

/// The nodes: each before its callees, and those in the order of their functions. The root is first.
#[derive(Default, Serialize)]
struct Columns {
    depth: Vec<u32>,
    function: Vec<u32>,
    /// The weight of the stacks that end here.
    own: Vec<u64>,
    /// 1 if the function was inlined here for most of its weight.
    inlined: Vec<u8>,
}

#[derive(Default)]
struct Node {
    function: u32,
    own: u64,
    /// The weight with which it was inlined, less that with which it was called.
    inlining: i64,
}

/// How the page draws a language's frames.
#[derive(Serialize)]
struct Style {
    title: &'static str,
    hue: u16,
    saturation: u8,
    dotted: bool,
}

impl Style {
    fn of(language: &Language) -> (&'static str, Self) {
        let &Language { name, title, hue: (hue, saturation), has_dotted_names: dotted, .. } = language;
        (name, Self { title, hue, saturation, dotted })
    }
}

pub(super) fn render(profile: &Profile) -> anyhow::Result<Vec<u8>> {
    let function = |name: &str, kind| (printable(name).into_owned(), kind);
    let root = function("all", "root");
    let comms: BTreeSet<&str> = profile.samples.iter().map(|sample| &*sample.task.comm).collect();
    let comms: Vec<_> = comms.into_iter().map(|comm| (comm, function(comm, PROCESS))).collect();
    let frames: Vec<Vec<Function>> = profile
        .frames
        .iter()
        .map(|frame| frame.functions.iter().map(|it| function(&it.name, frame.kind.name())).collect())
        .collect();
    let distinct: BTreeSet<&Function> =
        frames.iter().flatten().chain(comms.iter().map(|(_, it)| it)).chain([&root]).collect();
    let ids: HashMap<&Function, u32> = distinct.iter().copied().zip(0..).collect();
    let of_frame: Vec<Vec<u32>> = frames.iter().map(|all| all.iter().map(|it| ids[&it]).collect()).collect();
    let of_process: HashMap<&str, u32> = comms.iter().map(|(comm, it)| (*comm, ids[&it])).collect();

    let mut merged = Merged::new(ids[&&root]);
    for sample in &profile.samples {
        let weight = i64::try_from(sample.weight).unwrap_or(i64::MAX);
        let mut at = merged.callee(0, of_process[&*sample.task.comm]);
        for &frame in &sample.stack {
            for (level, &function) in of_frame[frame as usize].iter().enumerate() {
                at = merged.callee(at, function);
                let node = &mut merged.nodes[at as usize];
                node.inlining = node.inlining.saturating_add(if level == 0 { -weight } else { weight });
            }
        }
        merged.nodes[at as usize].own += sample.weight;
    }

    let counts = &profile.completeness;
    let total: u64 = profile.samples.iter().map(|sample| sample.weight).sum();
    let lost = counts.samples_lost * profile.period;
    let share = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
    Ok(serde_json::to_vec(&Tree {
        functions: distinct.into_iter().collect(),
        styles: profile.frames.iter().filter_map(|frame| frame.kind.language()).map(Style::of).collect(),
        nodes: merged.into_columns(),
        completeness: summary::completeness(profile),
        lacking: share(lost, lost + total) + share(counts.stacks_cut.values().sum(), counts.samples),
    })?)
}

/// A tree in the making. Node 0 is the root.
struct Merged {
    nodes: Vec<Node>,
    /// The node for a caller's node and a function.
    callees: HashMap<(u32, u32), u32>,
}

impl Merged {
    fn new(root: u32) -> Self {
        Self { nodes: vec![Node { function: root, ..Node::default() }], callees: HashMap::new() }
    }

    fn callee(&mut self, caller: u32, function: u32) -> u32 {
        *self.callees.entry((caller, function)).or_insert_with(|| {
            self.nodes.push(Node { function, ..Node::default() });
            self.nodes.len() as u32 - 1
        })
    }

    fn into_columns(self) -> Columns {
        let mut edges: Vec<_> = self.callees.into_iter().collect();
        edges.sort_unstable();
        let (mut columns, mut pending) = (Columns::default(), vec![(0, 0)]);
        while let Some((at, depth)) = pending.pop() {
            let node = &self.nodes[at as usize];
            columns.depth.push(depth);
            columns.function.push(node.function);
            columns.own.push(node.own);
            columns.inlined.push((node.inlining > 0).into());
            let from_here = &edges[edges.partition_point(|((caller, _), _)| *caller < at)..];
            let count = from_here.iter().take_while(|((caller, _), _)| *caller == at).count();
            pending.extend(from_here[..count].iter().rev().map(|&(_, callee)| (callee, depth + 1)));
        }
        columns
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::formats::tests::fixture::{self, PERIOD, located};

    /// Each node's depth, name, kind, own periods and inlining.
    fn nodes(profile: &Profile) -> Value {
        let tree: Value = serde_json::from_slice(&render(profile).unwrap()).unwrap();
        let node = |at: usize| {
            let function = &tree["functions"][tree["function"][at].as_u64().unwrap() as usize];
            let own = tree["own"][at].as_u64().unwrap() / PERIOD;
            json!([tree["depth"][at], function[0], function[1], own, tree["inlined"][at]])
        };
        (0..tree["depth"].as_array().unwrap().len()).map(node).collect()
    }

    #[test]
    fn stacks_merge_by_name_and_callers_come_first() {
        let expected = json!([
            [0, "all", "root", 0, 0],
            [1, "app", "process", 0, 0],
            [2, "main", "native", 0, 0],
            [3, "cold", "native", 0, 0],
            [4, "read", "kernel", 30, 0],
            [3, "hot", "native", 70, 0],
        ]);
        assert_eq!(nodes(&fixture::seventy_thirty()), expected);
        assert_eq!(nodes(&fixture::empty()), json!([[0, "all", "root", 0, 0]]));
    }

    #[test]
    fn function_that_is_sometimes_inlined_is_one_node_of_its_usual_kind() {
        for (inlined, called, expected) in [(3, 1, 1), (1, 3, 0)] {
            let (mut profile, task) = (fixture::empty(), fixture::task(7, "app", "app"));
            fixture::add(&mut profile, &task, [located("/app", 1, &[("f", 1), ("g", 1)])], inlined * PERIOD);
            fixture::add(&mut profile, &task, ["f", "g"].map(fixture::native), called * PERIOD);
            assert_eq!(nodes(&profile)[3], json!([3, "g", "native", 4, expected]));
        }
    }
}
