//! The hottest stacks, each in full.

use std::cmp::Reverse;
use std::fmt::{self, Write};

use hashbrown::HashMap;

use super::Whole;
use crate::formats::stacks::{NameId, Names, Stack};
use crate::model::Profile;

/// A longer stack, such as mutual recursion makes, keeps this many rows at either end.
const ROWS_AT_EACH_END: usize = 60;
const NO_PROCESS: NameId = NameId::MAX;

/// Stacks that differ only in how deep their functions call themselves.
struct Shape {
    weight: u64,
    /// For each function, the fewest and the most times that it stands in a row.
    repeats: Vec<(usize, usize)>,
}

fn shapes(names: &Names, stacks: &[Stack<'_>]) -> Vec<(Vec<NameId>, Shape)> {
    let mut shapes: HashMap<Vec<NameId>, Shape> = HashMap::new();
    for stack in stacks {
        let functions: Vec<NameId> = names.functions_in(stack).collect();
        let runs = || functions.chunk_by(|a, b| a == b);
        let key = [stack.process.unwrap_or(NO_PROCESS)].into_iter().chain(runs().map(|run| run[0])).collect();
        let shape = shapes.entry(key).or_insert_with(|| Shape {
            weight: 0,
            repeats: runs().map(|run| (run.len(), run.len())).collect(),
        });
        shape.weight += stack.weight;
        for ((fewest, most), run) in shape.repeats.iter_mut().zip(runs()) {
            (*fewest, *most) = (run.len().min(*fewest), run.len().max(*most));
        }
    }
    let mut shapes: Vec<_> = shapes.into_iter().collect();
    shapes.sort_unstable_by(|a, b| (Reverse(a.1.weight), &a.0).cmp(&(Reverse(b.1.weight), &b.0)));
    shapes
}

pub(super) fn write(out: &mut String, profile: &Profile, whole: Whole, rows: usize) -> fmt::Result {
    let names = &Names::new(profile);
    let shapes = shapes(names, &names.stacks(&profile.samples));
    writeln!(
        out,
        "\nHottest stacks, innermost frame first ({} of {})",
        shapes.len().min(rows),
        shapes.len()
    )?;
    for (ids, shape) in shapes.iter().take(rows) {
        let process = if ids[0] == NO_PROCESS { "all" } else { names.get(ids[0]) };
        writeln!(out, "\n{}  in {process}", whole.share(shape.weight))?;
        let hidden = ROWS_AT_EACH_END..shape.repeats.len().saturating_sub(ROWS_AT_EACH_END);
        for (row, (&id, &repeats)) in ids[1..].iter().zip(&shape.repeats).rev().enumerate() {
            let name = names.get(id);
            match repeats {
                _ if hidden.contains(&row) && row > hidden.start => {}
                _ if hidden.contains(&row) => writeln!(out, "    ... {} more ...", hidden.len())?,
                (_, 1) => writeln!(out, "    {name}")?,
                (fewest, most) if fewest == most => writeln!(out, "    {name}  ({most} deep)")?,
                (fewest, most) => writeln!(out, "    {name}  ({fewest} to {most} deep)")?,
            }
        }
    }
    Ok(())
}
