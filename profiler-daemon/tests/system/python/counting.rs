//! 3.9 and 3.10 pair frames by counting. Where the count is in doubt, a marker takes the place of a wrong call.

use crate::native::expect::chosen;
use crate::support::{Scratch, Stacks};

/// The place of the innermost frame whose first word is `name`.
fn place(stack: &[String], name: &str) -> Option<usize> {
    stack.iter().rposition(|frame| frame.split([' ', '.']).next() == Some(name))
}

/// Asserts that where a stack has both functions, `caller` is nearer to its root.
#[track_caller]
fn assert_order(stacks: &Stacks, caller: &str, callee: &str) {
    let wrong = chosen(stacks, |it| place(it, caller).zip(place(it, callee)).is_some_and(|(a, b)| a > b));
    assert!(wrong.0.is_empty(), "{callee} never calls {caller}:\n{wrong}");
}

#[test]
fn parents_frames_never_appear_within_a_subinterpreter() {
    for minor in [9, 10] {
        let stacks = Scratch::new().record(&format!("python-3.{minor} $W/python/counting.py enter"));
        assert_order(&stacks, "enter", "interp_run_string");
        let chain =
            [&["enter*", "interp_run_string*", "<module>"][..], &["work"; 4], &["builtin_sum*"]].concat();
        assert!(stacks.count(&chain) > 150 && stacks.count(&["work"; 5]) == 0, "{stacks}");
    }
}

#[test]
fn cut_chain_never_shifts_frames_towards_the_leaf() {
    for minor in [9, 10] {
        let stacks = Scratch::new().record(&format!("python-3.{minor} $W/python/counting.py too_deep"));
        assert!(stacks.count(&["by_sorted*", "builtin_sorted*", "by_max*", "min_max*"]) > 20, "{stacks}");
        assert_order(&stacks, "by_sorted", "builtin_sorted");
        assert_order(&stacks, "by_max", "min_max");
    }
}
