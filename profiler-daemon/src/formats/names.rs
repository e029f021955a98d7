//! Makes names that a target chose safe to show.

use std::borrow::Cow;
use std::sync::Arc;

use crate::model::{Frame, FrameKind};

/// Bytes of a name that are kept. Folded output repeats a name in every stack that it is part of.
const LONGEST: usize = 16 * 1024;

/// `name` as one visible line: characters that act rather than show become escapes, like `\n` or `\u{1b}`.
pub fn printable(name: &str) -> Cow<'_, str> {
    let name = name.trim();
    if name.is_empty() {
        return Cow::Borrowed("[no name]");
    }
    if name.len() <= LONGEST && !name.contains(acts) {
        return Cow::Borrowed(name);
    }
    let kept = &name[..name.floor_char_boundary(LONGEST)];
    let mut shown = String::with_capacity(kept.len());
    for c in kept.chars() {
        if acts(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    if kept.len() < name.len() {
        shown.push('…');
    }
    Cow::Owned(shown)
}

/// Whether `c` would steer a terminal, break or reorder a line, hide, or make XML invalid.
fn acts(c: char) -> bool {
    c.is_control()
        || matches!(
            c,
            '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}')
}

/// The printable name of a function, which ends in `_[k]` exactly if it is the kernel's.
pub(super) fn function(kind: FrameKind, name: &str) -> String {
    let name = printable(name);
    match kind {
        FrameKind::Kernel => format!("{name}_[k]"),
        _ => without_annotation(&name),
    }
}

/// The printable names of the functions of `stack`, inlined ones too, in its order.
pub fn stack_names(stack: &[Arc<Frame>]) -> Vec<String> {
    stack.iter().flat_map(|frame| frame.functions.iter().map(|it| function(frame.kind, &it.name))).collect()
}

/// The printable name of a process, as the root of a stack.
pub(super) fn process(comm: &str) -> String {
    without_annotation(&printable(comm))
}

/// Flame graph tools take `_[k]`, `_[w]`, `_[i]` and `_[j]` for the kind of a frame, and hide them.
fn without_annotation(name: &str) -> String {
    match name.as_bytes() {
        [.., b'_', b'[', letter @ (b'k' | b'w' | b'i' | b'j'), b']'] => {
            format!("{}({})", &name[..name.len() - 3], char::from(*letter))
        }
        _ => name.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_names_are_untouched() {
        for name in ["main", "std::vector<int>::at(unsigned long) const", "<[u8; 8] as Foo>::f", "größe_计算"]
        {
            assert_eq!(function(FrameKind::Native, name), name);
        }
    }

    #[test]
    fn characters_that_act_are_shown_as_escapes() {
        assert_eq!(printable("a\nb\x1b[2J\u{202e}\u{9b}"), r"a\nb\u{1b}[2J\u{202e}\u{9b}");
    }

    #[test]
    fn endless_name_is_cut_between_characters() {
        assert_eq!(printable(&"计".repeat(LONGEST)), "计".repeat(LONGEST / 3) + "…");
    }

    #[test]
    fn user_code_cannot_pass_for_the_kernel() {
        assert_eq!(function(FrameKind::Kernel, "read"), "read_[k]");
        assert_eq!(function(FrameKind::Native, "read_[k] "), "read_(k)");
        assert_eq!(process("read_[k]"), "read_(k)");
    }
}
