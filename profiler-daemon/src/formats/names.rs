//! The names of frames and processes, as text formats show them.

use std::sync::Arc;

use crate::model::{Frame, FrameKind, printable};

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
    fn user_code_cannot_pass_for_the_kernel() {
        assert_eq!(function(FrameKind::Kernel, "read"), "read_[k]");
        assert_eq!(function(FrameKind::Native, "read_[k] "), "read_(k)");
        assert_eq!(process("read_[k]"), "read_(k)");
    }
}
