//! Folded stacks: `process;caller;callee 12`.

use super::stacks::Names;
use crate::model::Profile;

pub(super) fn render(profile: &Profile) -> String {
    let mut lines = lines(profile, &names(profile));
    lines.sort_unstable();
    lines.concat()
}

/// The profile's names, spelt so that no reader takes part of one for syntax.
pub(super) fn names(profile: &Profile) -> Names<'_> {
    Names::respelt(profile, spell_process, spell_function)
}

/// The lines with their newlines, those that share callers next to each other.
pub(super) fn lines(profile: &Profile, names: &Names) -> Vec<String> {
    let period = profile.period.as_nanos().max(1);
    // What rounding leaves over goes to the next line. Otherwise a caller of many stacks that each
    // weigh less than half a period, as after a request at a raised rate, would vanish.
    let mut carried = period / 2;
    let mut lines = Vec::new();
    for stack in names.stacks(&profile.samples) {
        let nanos = carried + u128::from(stack.nanos);
        carried = nanos % period;
        if nanos >= period {
            let frames: Vec<&str> = stack.names.iter().map(|&id| names.get(id)).collect();
            lines.push(format!("{} {}\n", frames.join(";"), nanos / period));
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
