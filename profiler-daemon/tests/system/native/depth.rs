//! A long stack has its root, or a marker that says why not.

use super::expect::{assert_always, built, chosen, is_whole, with};

#[test]
fn stack_of_thousands_of_frames_has_every_one() {
    let stacks = built("depth", "").record("./depth recurse 3000");
    assert_always(&stacks, "spin", &format!("_start;...;main;{}spin", "recurse;".repeat(3000)));
}

#[test]
fn stack_beyond_the_cap_is_marked_and_keeps_its_leaf() {
    let stacks = with(&built("depth", "").record("./depth recurse 40000 2"), "spin");
    let marked = with(
        &stacks,
        &format!("depth;[incomplete: stack copy ended];{}", "recurse;".repeat(4000) + "recurse"),
    );
    assert!(chosen(&stacks, is_whole).0.is_empty(), "{stacks}");
    assert!(marked.count(&[]) > 1000 && marked.count(&[]) * 10 > stacks.count(&[]) * 9, "{stacks}");
}

#[test]
fn huge_frame_with_untouched_pages_is_crossed() {
    let stacks = built("depth", "-fno-stack-clash-protection").record("./depth sparse");
    assert_always(&stacks, "spin", "_start;...;main;sparse;spin");
}

#[test]
fn thread_with_huge_static_tls_reaches_its_root() {
    let stacks = built("depth", "-pthread").record("./depth tls");
    assert_always(&stacks, "spin", &format!("with_tls;{}spin", "recurse;".repeat(50)));
}
