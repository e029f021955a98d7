//! Greenlets, subinterpreters and the JIT.

use crate::native::expect::{assert_always, assert_many, assert_never, chosen, has, is_whole, with};
use crate::support::{Scratch, Stacks};

/// Asserts that nine in ten stacks with `part` are whole and have `pattern`. The first are cut on a busy machine.
#[track_caller]
fn assert_mostly(stacks: &Stacks, part: &str, pattern: &str) {
    assert_many(stacks, pattern);
    let others = chosen(stacks, |stack| has(stack, part) && !(is_whole(stack) && has(stack, pattern)));
    assert!(others.count(&[]) * 10 <= with(stacks, part).count(&[]), "these lack {pattern}:\n{others}");
}

#[test]
fn greenlet_is_whole_at_its_own_function_and_has_no_frames_of_another() {
    let stacks = Scratch::new().record("/usr/bin/python3 $W/python/greenlets.py");
    assert_always(&stacks, "in_main;compute", "__libc_start_main;...;<module>;...;in_main;compute");
    for function in ["child", "parent"] {
        assert_mostly(&stacks, &format!("{function};compute"), &format!("{function};compute"));
        assert_never(&chosen(&stacks, is_whole), &format!("Py_RunMain;...;{function}"));
    }
    assert_never(&stacks, "parent;...;child");
}

#[test]
fn subinterpreter_has_its_frames_below_those_of_its_host() {
    for minor in [12, 13, 14] {
        let stacks = Scratch::new().record(&format!("python-3.{minor} $W/python/subinterpreters.py"));
        assert_mostly(
            &stacks,
            "guest_of_main",
            "__libc_start_main;...;<module>;host;...;<module>;guest_of_main",
        );
        assert_mostly(&stacks, "guest_of_thread", "Thread.run;...;host;...;<module>;guest_of_thread");
        assert_mostly(&stacks, "back_in_main", "__libc_start_main;...;<module>;...;<module>;back_in_main");
        assert_never(&stacks, "host;...;back_in_main");
    }
}

#[test]
fn code_of_the_jit_is_below_its_python_frames() {
    let stacks = Scratch::new().record("env PYTHON_JIT=1 python-3.14 $W/python/hot_calls.py");
    assert_mostly(&stacks, "[generated code]", "__libc_start_main;...;<module>;loop;...;[generated code]");
    assert_many(&stacks, "[generated code];...;long_*");
    assert!(stacks.count(&["[native frames left out]"]) * 50 <= stacks.count(&["loop"]), "{stacks}");
}
