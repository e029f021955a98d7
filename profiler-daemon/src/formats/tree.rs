//! The call tree, as JSON for the web page.
//!
//! Stacks share most of their callers, so this is far smaller than a list of them. It is flat, since
//! neither side could nest thousands of levels.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;
use serde::Serialize;

use super::summary;
use crate::analysis::{Amount, Comparison, Functions, NoiseTest, Symbol};
use crate::model::{Completeness, FrameKind, Language, Profile, Sample};

#[derive(Serialize)]
struct Tree<'a> {
    /// Each name with a key of the page's table of kinds.
    functions: Vec<(&'a str, &'static str)>,
    /// Of the kinds of function that are languages.
    styles: BTreeMap<&'static str, Style>,
    /// The kinds that `frames` can choose from, with their titles.
    languages: Vec<(&'static str, &'static str)>,
    #[serde(flatten)]
    nodes: Columns,
    /// Headings and their figures.
    completeness: Vec<(String, String)>,
    /// The share that was lost, or whose stack is cut.
    lacking: f64,
    #[serde(flatten)]
    difference: Option<Difference>,
}

/// The nodes: each before its callees, and those in the order of their functions. The root is first.
#[derive(Serialize)]
struct Columns {
    depth: Vec<u32>,
    function: Vec<u32>,
    /// The weight of the stacks that end here.
    own: Vec<u64>,
    /// 1 if the function was inlined here for most of its weight.
    inlined: Vec<u8>,
}

/// What a tree has of its baseline.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Difference {
    by: &'static str,
    /// What a weight is divided by, to give that measure.
    extent: f64,
    /// For each node, on the scale of its `own`.
    base_own: Vec<u64>,
    /// 1 for each node whose total differs by more than noise.
    significant: Vec<u8>,
    base_completeness: Vec<(String, String)>,
    base_lacking: f64,
}

#[derive(Default)]
struct Node {
    caller: u32,
    function: u32,
    /// Of the baseline, and of the profile itself.
    own: [u64; 2],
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
    let functions = Functions::new(profile);
    let merged = Merged::new(&functions, [&[], &profile.samples]);
    Ok(serde_json::to_vec(&merged.tree(&functions, &merged.order(), profile.total()))?)
}

/// The tree of both sides.
pub(super) fn render_difference(comparison: &Comparison) -> anyhow::Result<Vec<u8>> {
    let (functions, [base, new]) = (Functions::new(&comparison.both), &comparison.sides);
    let merged = Merged::new(&functions, comparison.samples());
    let mut totals: Vec<[u64; 2]> = merged.nodes.iter().map(|node| node.own).collect();
    // A callee is made after its caller.
    for (at, node) in merged.nodes.iter().enumerate().skip(1).rev() {
        totals[node.caller as usize] =
            [0, 1].map(|side| totals[node.caller as usize][side] + totals[at][side]);
    }
    let deviation = |&(at, _): &(u32, u32)| {
        comparison.deviation([0, 1].map(|side| {
            let weight = totals[at as usize][side];
            Amount { weight, variance: weight as f64 * comparison.sides[side].unit() }
        }))
    };
    let (order, factor, by) = (merged.order(), comparison.base_factor(), comparison.terms.by);
    let test = NoiseTest::of(order.iter().map(deviation));
    let difference = Difference {
        by: by.name(),
        extent: new.extent(by),
        base_own: order
            .iter()
            .map(|&(at, _)| (merged.nodes[at as usize].own[0] as f64 * factor).ceil() as u64)
            .collect(),
        significant: order.iter().map(|node| test.is_significant(deviation(node)).into()).collect(),
        base_completeness: summary::of_side(comparison.both.kind, base),
        base_lacking: lacking(&base.completeness, base.total.weight, comparison.both.period),
    };
    Ok(serde_json::to_vec(&Tree {
        difference: Some(difference),
        completeness: summary::of_side(comparison.both.kind, new),
        ..merged.tree(&functions, &order, new.total.weight)
    })?)
}

fn lacking(counts: &Completeness, total: u64, period: u64) -> f64 {
    let (lost, share) =
        (counts.samples_lost * period, |part: u64, whole: u64| part as f64 / whole.max(1) as f64);
    share(lost, lost + total) + share(counts.stacks_cut.values().sum(), counts.samples)
}

/// The nodes of a tree. Node 0 is the root.
struct Merged {
    nodes: Vec<Node>,
}

impl Merged {
    fn new(functions: &Functions<'_>, sides: [&[Sample]; 2]) -> Self {
        let mut nodes = vec![Node { function: functions.symbols.len() as u32, ..Node::default() }];
        let mut callees: HashMap<(u32, u32), u32> = HashMap::new();
        let mut callee = |nodes: &mut Vec<Node>, caller: u32, function: u32| {
            *callees.entry((caller, function)).or_insert_with(|| {
                nodes.push(Node { caller, function, ..Node::default() });
                nodes.len() as u32 - 1
            })
        };
        for (side, sample) in
            sides.into_iter().enumerate().flat_map(|(side, all)| all.iter().map(move |it| (side, it)))
        {
            let weight = i64::try_from(sample.weight).unwrap_or(i64::MAX);
            let mut at = if functions.profile.has_process_roots {
                callee(&mut nodes, 0, functions.process_of(sample))
            } else {
                0
            };
            for &frame in &sample.stack {
                for (level, &function) in functions.of_frame[frame as usize].iter().enumerate() {
                    at = callee(&mut nodes, at, function);
                    let node = &mut nodes[at as usize];
                    node.inlining = node.inlining.saturating_add(if level == 0 { -weight } else { weight });
                }
            }
            nodes[at as usize].own[side] += sample.weight;
        }
        Self { nodes }
    }

    /// Each node with its depth, in the order of [`Columns`].
    fn order(&self) -> Vec<(u32, u32)> {
        let mut edges: Vec<_> =
            self.nodes.iter().zip(0..).skip(1).map(|(it, at)| (it.caller, it.function, at)).collect();
        edges.sort_unstable();
        let (mut order, mut pending) = (Vec::with_capacity(self.nodes.len()), vec![(0, 0)]);
        while let Some((at, depth)) = pending.pop() {
            order.push((at, depth));
            let from_here = &edges[edges.partition_point(|&(caller, ..)| caller < at)..];
            let count = from_here.iter().take_while(|&&(caller, ..)| caller == at).count();
            pending.extend(from_here[..count].iter().rev().map(|&(.., callee)| (callee, depth + 1)));
        }
        order
    }

    /// `total` is the weight of the profile's own samples.
    fn tree<'a>(&self, functions: &'a Functions<'_>, order: &[(u32, u32)], total: u64) -> Tree<'a> {
        let (profile, counts) = (functions.profile, &functions.profile.completeness);
        let named = |Symbol { name, kind, .. }: &'a Symbol| match kind {
            Some(FrameKind::Kernel) => (name.strip_suffix("_[k]").unwrap_or(name), FrameKind::Kernel.name()),
            _ => (&**name, kind.map_or("process", FrameKind::name)),
        };
        let kinds =
            || functions.symbols.iter().filter_map(|it| it.kind).chain(counts.kinds_hidden.iter().copied());
        let titled = |kind: FrameKind| match kind {
            FrameKind::Native => Some((kind.name(), "Native")),
            FrameKind::Runtime(language) => Some((language.name, language.title)),
            FrameKind::Kernel => Some((kind.name(), "Kernel")),
            FrameKind::Marker => None,
        };
        let nodes = || order.iter().map(|&(at, _)| &self.nodes[at as usize]);
        Tree {
            functions: functions.symbols.iter().map(named).chain([("all", "root")]).collect(),
            styles: kinds().filter_map(FrameKind::language).map(Style::of).collect(),
            languages: kinds().filter_map(titled).collect::<BTreeSet<_>>().into_iter().collect(),
            nodes: Columns {
                depth: order.iter().map(|&(_, depth)| depth).collect(),
                function: nodes().map(|node| node.function).collect(),
                own: nodes().map(|node| node.own[1]).collect(),
                inlined: nodes().map(|node| (node.inlining > 0).into()).collect(),
            },
            completeness: summary::completeness(profile),
            lacking: lacking(counts, total, profile.period),
            difference: None,
        }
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
