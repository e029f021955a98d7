//! A report for the terminal: a header, a table of functions, and the hottest stacks.

use std::cmp::Reverse;
use std::fmt::{self, Write};

use hashbrown::HashMap;

use super::stacks::{NameId, Names, Stack};
use super::summary::{self, percent};
use crate::model::{Profile, Unit};

/// The table has this many functions by their own time, and as many by their total.
const TOP_FUNCTIONS: usize = 40;
const TOP_STACKS: usize = 10;
const TOP_PROGRAMS: usize = 5;
/// A longer stack, such as mutual recursion makes, keeps this many rows at either end.
const ROWS_AT_EACH_END: usize = 60;

pub(super) fn render(profile: &Profile) -> Result<String, fmt::Error> {
    let mut out = String::new();
    write_header(&mut out, profile)?;
    let names = Names::new(profile);
    let stacks = names.stacks(&profile.samples);
    if stacks.is_empty() {
        writeln!(out, "\nNo samples.")?;
    } else {
        let whole = Whole { weight: stacks.iter().map(|stack| stack.weight).sum(), unit: profile.kind.unit };
        write_programs(&mut out, &names, &stacks, whole)?;
        write_functions(&mut out, &names, &stacks, whole)?;
        write_stacks(&mut out, &names, &stacks, whole)?;
    }
    Ok(out)
}

fn write_header(out: &mut String, profile: &Profile) -> fmt::Result {
    writeln!(out, "{}", profile.kind.title)?;
    let coverage = [("Range", summary::range(profile))]
        .into_iter()
        .chain(summary::period(profile).map(|period| ("Period", period)));
    for (heading, figures) in coverage.chain(summary::completeness(profile)) {
        writeln!(out, "  {heading:<8} {figures}")?;
    }
    Ok(())
}

/// The header's last line: whose time this is. The stacks of one name are next to each other.
fn write_programs(out: &mut String, names: &Names, stacks: &[Stack<'_>], whole: Whole) -> fmt::Result {
    let mut programs: Vec<(NameId, u64)> = stacks
        .chunk_by(|a, b| a.process == b.process)
        .map(|run| (run[0].process, run.iter().map(|stack| stack.weight).sum()))
        .collect();
    programs.sort_by_key(|&(_, weight)| Reverse(weight));
    let mut parts: Vec<String> = programs
        .iter()
        .take(TOP_PROGRAMS)
        .map(|&(id, weight)| format!("{} {:.1}%", names.get(id), percent(weight, whole.weight)))
        .collect();
    if programs.len() > TOP_PROGRAMS {
        parts.push(format!("and {} more", programs.len() - TOP_PROGRAMS));
    }
    writeln!(out, "  Programs {}", parts.join(", "))
}

/// The time in a function itself, and with all that it called.
#[derive(Clone, Copy, Default)]
struct Times {
    own: u64,
    total: u64,
}

fn function_times(names: &Names, stacks: &[Stack<'_>]) -> Vec<(NameId, Times)> {
    let mut times = vec![Times::default(); names.all().len()];
    // A function that recurs is counted once for each stack.
    let mut counted_in = vec![None; times.len()];
    for (index, stack) in stacks.iter().enumerate() {
        for id in names.functions_in(stack) {
            if counted_in[id as usize].replace(index) != Some(index) {
                times[id as usize].total += stack.weight;
            }
        }
        if let Some(leaf) = names.functions_in(stack).next_back() {
            times[leaf as usize].own += stack.weight;
        }
    }
    (0..).zip(times).filter(|(_, times)| times.total > 0).collect()
}

fn write_functions(out: &mut String, names: &Names, stacks: &[Stack<'_>], whole: Whole) -> fmt::Result {
    let mut by_total = function_times(names, stacks);
    by_total.sort_by_key(|(_, times)| Reverse(times.total));
    let mut by_own: Vec<_> = by_total.into_iter().enumerate().collect();
    by_own.sort_by_key(|(_, (_, times))| Reverse(times.own));

    writeln!(out, "\n{:>7} {:>10} {:>7} {:>10}  Function", "Self%", "Self", "Total%", "Total")?;
    let mut left_out = 0;
    for (own_rank, (total_rank, (id, times))) in by_own.into_iter().enumerate() {
        if total_rank < TOP_FUNCTIONS || (own_rank < TOP_FUNCTIONS && times.own > 0) {
            writeln!(out, "{} {}  {}", share(times.own, whole), share(times.total, whole), names.get(id))?;
        } else {
            left_out += 1;
        }
    }
    if left_out > 0 {
        writeln!(out, "{:39}... and {left_out} more", "")?;
    }
    Ok(())
}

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
        let key = [stack.process].into_iter().chain(runs().map(|run| run[0])).collect();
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

fn write_stacks(out: &mut String, names: &Names, stacks: &[Stack<'_>], whole: Whole) -> fmt::Result {
    let shapes = shapes(names, stacks);
    writeln!(
        out,
        "\nHottest stacks, innermost frame first ({} of {})",
        shapes.len().min(TOP_STACKS),
        shapes.len()
    )?;
    for (ids, shape) in shapes.iter().take(TOP_STACKS) {
        writeln!(out, "\n{}  in {}", share(shape.weight, whole), names.get(ids[0]))?;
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

/// What shares are shares of.
#[derive(Clone, Copy)]
struct Whole {
    weight: u64,
    unit: Unit,
}

fn share(weight: u64, whole: Whole) -> String {
    let amount = match whole.unit {
        Unit::Nanoseconds => format!("{:.3}s", weight as f64 / 1e9),
        Unit::Count { .. } => weight.to_string(),
    };
    format!("{:6.2}% {amount:>10}", percent(weight, whole.weight))
}
