//! A comparison with its stacks: as a differential flame graph, or for pprof. The baseline is scaled in both.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashMap;
use inferno::flamegraph::Options;

use super::text::title;
use crate::analysis::Comparison;
use crate::formats::stacks::NameId;
use crate::formats::{folded, pprof, summary, svg};
use crate::model::{Labels, Task};

/// The width of a frame is the new side's. It is red if its self time has grown, and blue if that has shrunk.
pub(super) fn svg(comparison: &Comparison) -> anyhow::Result<Vec<u8>> {
    let (profile, names) = (&comparison.both, folded::names(&comparison.both));
    let mut counts: BTreeMap<Box<[NameId]>, [u64; 2]> = BTreeMap::new();
    for (side, factor) in [comparison.base_factor(), 1.0].into_iter().enumerate() {
        // What rounding leaves over goes to the next stack, as in any flame graph of ours.
        let mut carried = 0.5;
        for stack in names.stacks(comparison.samples()[side]) {
            let periods = carried + stack.weight as f64 * factor / profile.period as f64;
            carried = periods.fract();
            let path = stack.process.into_iter().chain(names.functions_in(&stack)).collect();
            counts.entry(path).or_default()[side] = periods as u64;
        }
    }
    let line = |(path, [before, after]): (Box<[NameId]>, [u64; 2])| {
        format!("{} {before} {after}", Vec::from_iter(path.iter().map(|&id| names.get(id))).join(";"))
    };
    let lines: Vec<String> = counts.into_iter().filter(|(_, counts)| *counts != [0, 0]).map(line).collect();
    let [base, new] = comparison.sides.each_ref().map(|side| summary::range(side.range));
    let mut options = Options::default();
    options.title = format!("{}: red has grown, and blue has shrunk", title(comparison));
    options.subtitle = Some(format!("Base: {base} | New: {new}"));
    if lines.iter().all(|line| line.ends_with(" 0")) {
        return Ok(
            svg::empty(&options.title, "The new side has less than one period of samples.").into_bytes()
        );
    }
    svg::draw(options, profile.kind.unit, &lines)
}

/// What `pprof -diff_base` would make of the two.
pub(super) fn pprof(comparison: Comparison) -> anyhow::Result<Vec<u8>> {
    let (factor, split) = (comparison.base_factor(), comparison.samples()[0].len());
    let (mut profile, mut tasks) = (comparison.both, HashMap::new());
    for sample in &mut profile.samples[..split] {
        let task = tasks.entry(Arc::clone(&sample.task)).or_insert_with_key(|task: &Arc<Task>| {
            let labels: Labels = task.labels.iter().chain([(pprof::BASE_LABEL, "true")]).collect();
            Arc::new(Task { labels, ..Task::clone(task) })
        });
        sample.task = Arc::clone(task);
        [sample.count, sample.weight] =
            [sample.count, sample.weight].map(|it| (it as f64 * factor).round() as u64);
    }
    pprof::render(&profile)
}
