//! Makes text that a target chose safe to show.

use std::borrow::Cow;

use super::FrameKind;

/// Bytes of a name that are kept. Folded output repeats a name in every stack that it is part of.
const LONGEST: usize = 16 * 1024;

/// `name` as one visible line: characters that act rather than show become escapes, like `\n` or `\u{1b}`.
pub fn printable(name: &str) -> Cow<'_, str> {
    let name = name.trim();
    if name.is_empty() {
        return Cow::Borrowed("[no name]");
    }
    // Without an early exit, many bytes are checked at a time.
    let is_plain = name.bytes().fold(true, |is_plain, byte| is_plain & (b' '..=b'~').contains(&byte));
    if name.len() <= LONGEST && (is_plain || !name.contains(needs_escape)) {
        return Cow::Borrowed(name);
    }
    let kept = &name[..name.floor_char_boundary(LONGEST)];
    let mut shown = String::with_capacity(kept.len());
    for c in kept.chars() {
        if needs_escape(c) {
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

/// The printable name of a function, which ends in `_[k]` exactly if it is the kernel's.
pub fn function_name(kind: FrameKind, name: &str) -> Cow<'_, str> {
    let name = printable(name);
    match kind {
        FrameKind::Kernel => format!("{name}_[k]").into(),
        _ => without_annotation(name),
    }
}

/// The printable name of a process, as the root of a stack.
pub fn process_name(comm: &str) -> Cow<'_, str> {
    without_annotation(printable(comm))
}

/// Flame graph tools take `_[k]`, `_[w]`, `_[i]` and `_[j]` for the kind of a frame, and hide them.
fn without_annotation(name: Cow<'_, str>) -> Cow<'_, str> {
    match name.as_bytes() {
        [.., b'_', b'[', letter @ (b'k' | b'w' | b'i' | b'j'), b']'] => {
            format!("{}({})", &name[..name.len() - 3], char::from(*letter)).into()
        }
        _ => name,
    }
}

/// Whether `c` would steer a terminal, break or reorder a line, hide, or make XML invalid.
fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(
            c,
            '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn characters_that_act_are_shown_as_escapes() {
        assert_eq!(printable("a\nb\x1b[2J\u{202e}\u{9b}"), r"a\nb\u{1b}[2J\u{202e}\u{9b}");
    }

    #[test]
    fn ordinary_names_are_untouched() {
        for name in ["main", "std::vector<int>::at(unsigned long) const", "<[u8; 8] as Foo>::f", "größe_计算"]
        {
            assert_eq!(function_name(FrameKind::Native, name), name);
        }
    }

    #[test]
    fn user_code_cannot_pass_for_the_kernel() {
        assert_eq!(function_name(FrameKind::Kernel, "read"), "read_[k]");
        assert_eq!(function_name(FrameKind::Native, "read_[k] "), "read_(k)");
        assert_eq!(process_name("read_[k]"), "read_(k)");
    }

    #[test]
    fn endless_name_is_cut_between_characters() {
        assert_eq!(printable(&"计".repeat(LONGEST)), "计".repeat(LONGEST / 3) + "…");
    }
}
