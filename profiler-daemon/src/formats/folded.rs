//! Folded stacks: `process;caller;callee 12`.

use std::cmp::Ordering;

use super::stacks::{NameId, Names, Stack};
use crate::model::Profile;

/// A stack, and its weight in periods.
type Line<'a> = (Stack<'a>, u64);

pub(super) fn render(profile: &Profile) -> String {
    let names = names(profile);
    let mut counted = counted(profile, &names);
    // They are in this order already, except where one name begins another, so this sort only merges runs.
    counted.sort_by(|(a, _), (b, _)| order_of_text(a, b, &names));
    let mut text = String::new();
    counted.iter().for_each(|line| write_line(&mut text, line, &names));
    text
}

/// Compares two lines without a copy of their text.
fn order_of_text(a: &Stack<'_>, b: &Stack<'_>, names: &Names) -> Ordering {
    if a.process == b.process {
        let [a, b] = names.differing(a, b).map(|rest| pieces("", rest, names).flat_map(str::bytes));
        return a.cmp(b);
    }
    let [a, b] = [a, b].map(|it| whole_line(it, names).flat_map(str::bytes));
    a.cmp(b)
}

/// The profile's names, spelt so that no reader takes part of one for syntax.
pub(super) fn names(profile: &Profile) -> Names<'_> {
    // Without processes, any function may begin a line.
    let function =
        if profile.has_process_roots { spell_function } else { |name| spell_process(spell_function(name)) };
    Names::respelt(profile, spell_process, function)
}

/// The lines with their newlines, those that share callers next to each other.
pub(super) fn lines(profile: &Profile, names: &Names) -> Vec<String> {
    let line = |stack| {
        let mut line = String::new();
        write_line(&mut line, &stack, names);
        line.shrink_to_fit();
        line
    };
    counted(profile, names).into_iter().map(line).collect()
}

fn write_line(text: &mut String, (stack, count): &Line<'_>, names: &Names) {
    text.extend(whole_line(stack, names));
    text.extend([&count.to_string(), "\n"]);
}

/// The text of the line of `stack`, up to its count.
fn whole_line<'a>(stack: &Stack<'a>, names: &'a Names<'a>) -> impl Iterator<Item = &'a str> {
    let mut ids = stack.process.into_iter().chain(names.functions_in(stack));
    pieces(ids.next().map_or("", |root| names.get(root)), ids, names)
}

/// The text of a line from `start` up to its count.
fn pieces<'a>(
    start: &'a str,
    functions: impl Iterator<Item = NameId>,
    names: &'a Names,
) -> impl Iterator<Item = &'a str> {
    [start].into_iter().chain(functions.flat_map(|id| [";", names.get(id)])).chain([" "])
}

fn counted<'a>(profile: &'a Profile, names: &Names) -> Vec<Line<'a>> {
    let period = u128::from(profile.period.max(1));
    // What rounding leaves over goes to the next line. Otherwise a caller of many stacks that each
    // weigh less than half a period, as after a request at a raised rate, would vanish.
    let mut carried = period / 2;
    let count = |stack: Stack<'a>| {
        let weight = carried + u128::from(stack.weight);
        carried = weight % period;
        (weight >= period).then_some((stack, (weight / period) as u64))
    };
    names.stacks(&profile.samples).into_iter().filter_map(count).collect()
}

fn spell_process(name: String) -> String {
    let name = name.replace(';', ":");
    // A line that starts so is a comment.
    match name.strip_prefix("# ") {
        Some(rest) => format!("#_{rest}"),
        None => name,
    }
}

fn spell_function(name: String) -> String {
    let name = name.replace(';', ":");
    // A line that ends in two numbers is a differential profile's.
    match name.rsplit_once(' ') {
        Some((head, last)) if last.chars().all(|c| c.is_ascii_digit() || c == '.') => {
            format!("{head}_{last}")
        }
        _ => name,
    }
}
