//! Folded stacks: `process;caller;callee 12`.

use super::stacks::{NameId, Names};
use crate::model::Profile;

pub(super) fn render(profile: &Profile) -> String {
    let names = names(profile);
    let mut counted = counted(profile, &names);
    // In the order of their text, without a copy of it.
    counted.sort_unstable_by(|(a, _), (b, _)| {
        let same = a.iter().zip(b).take_while(|(a, b)| a == b).count().saturating_sub(1);
        pieces(&a[same..], &names).flat_map(str::bytes).cmp(pieces(&b[same..], &names).flat_map(str::bytes))
    });
    let mut text = String::new();
    counted.iter().for_each(|stack| write_line(&mut text, stack, &names));
    text
}

/// The profile's names, spelt so that no reader takes part of one for syntax.
pub(super) fn names(profile: &Profile) -> Names<'_> {
    Names::respelt(profile, spell_process, spell_function)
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

fn write_line(text: &mut String, (stack, count): &(Vec<NameId>, u128), names: &Names) {
    text.extend(pieces(stack, names));
    text.extend([&count.to_string(), "\n"]);
}

/// Each name and the separator that follows it.
fn pieces<'a>(stack: &'a [NameId], names: &'a Names) -> impl Iterator<Item = &'a str> {
    stack
        .iter()
        .zip(1..)
        .flat_map(|(&id, depth)| [names.get(id), if depth == stack.len() { " " } else { ";" }])
}

/// Each stack with its weight in periods.
fn counted(profile: &Profile, names: &Names) -> Vec<(Vec<NameId>, u128)> {
    let period = profile.period.as_nanos().max(1);
    // What rounding leaves over goes to the next line. Otherwise a caller of many stacks that each
    // weigh less than half a period, as after a request at a raised rate, would vanish.
    let mut carried = period / 2;
    let mut lines = Vec::new();
    for stack in names.stacks(&profile.samples) {
        let nanos = carried + u128::from(stack.nanos);
        carried = nanos % period;
        if nanos >= period {
            lines.push((stack.names, nanos / period));
        }
    }
    lines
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
