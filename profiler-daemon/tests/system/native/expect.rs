//! Checks on stacks that are stricter than [`Stacks::count`]: no frame may be added or left out.

use crate::support::{Scratch, Stacks, is_named};

/// Fewer samples than this prove nothing. Every workload runs for three times as many, or more.
const ENOUGH: u64 = 50;

/// A folder in which `gcc -O2 FLAGS` has built the workload `name`.
pub fn built(name: &str, flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.sh(&format!("gcc -O2 -fomit-frame-pointer {flags} $W/native/{name}.c -o {name}"));
    scratch
}

/// Profiles a script, so that several programs share one start of the profiler.
pub fn record_script(scratch: &Scratch, script: &str) -> Stacks {
    std::fs::write(scratch.path("script"), script).expect("a script");
    scratch.record("sh -e script")
}

/// Whether a stack reaches its root.
pub fn is_whole(stack: &[String]) -> bool {
    !stack.iter().any(|frame| frame.starts_with("[incomplete"))
}

/// Whether `stack` has the frames of `pattern`, which are parted by `;`, next to each other.
/// `...` stands for any frames, and `start*` for one whose name begins so.
pub fn has(stack: &[String], pattern: &str) -> bool {
    let matches = |(frame, wanted): (&String, &&str)| is_named(frame, wanted);
    let rest = pattern.split(";...;").try_fold(stack, |rest, run| {
        let run: Vec<&str> = run.split(';').collect();
        let start = rest.windows(run.len()).position(|frames| frames.iter().zip(&run).all(matches))?;
        Some(&rest[start + run.len()..])
    });
    rest.is_some()
}

/// The stacks that `keep` chooses.
pub fn chosen(stacks: &Stacks, keep: impl Fn(&[String]) -> bool) -> Stacks {
    Stacks(stacks.0.iter().filter(|(stack, _)| keep(stack)).cloned().collect())
}

/// The stacks that have `pattern`.
pub fn with(stacks: &Stacks, pattern: &str) -> Stacks {
    chosen(stacks, |stack| has(stack, pattern))
}

/// Asserts that many whole stacks have `pattern`.
#[track_caller]
pub fn assert_many(stacks: &Stacks, pattern: &str) {
    let found = chosen(stacks, |stack| is_whole(stack) && has(stack, pattern)).count(&[]);
    assert!(found >= ENOUGH, "only {found} whole stacks have {pattern}:\n{stacks}");
}

/// Asserts that many stacks have `part`, and that all of those are whole and have `pattern`.
#[track_caller]
pub fn assert_always(stacks: &Stacks, part: &str, pattern: &str) {
    assert_many(stacks, pattern);
    let others = chosen(stacks, |stack| has(stack, part) && !(is_whole(stack) && has(stack, pattern)));
    assert!(others.0.is_empty(), "these have {part}, but are cut or lack {pattern}:\n{others}");
}

/// Asserts that no stack has `pattern`.
#[track_caller]
pub fn assert_never(stacks: &Stacks, pattern: &str) {
    let found = with(stacks, pattern);
    assert!(found.0.is_empty(), "these have {pattern}:\n{found}");
}

/// Asserts that 99.5% of the stacks reach their root.
#[track_caller]
pub fn assert_nearly_all_whole(stacks: &Stacks) {
    // Kernel-only stacks are always whole, and would flatter the figure.
    let user = chosen(stacks, |stack| stack[1..].iter().any(|frame| !frame.ends_with("_[k]")));
    let cut = chosen(&user, |stack| !is_whole(stack));
    let (all, lost) = (user.count(&[]), cut.count(&[]));
    println!("{} of {all} user stacks are whole\n{cut}", all - lost);
    assert!(all >= 200 && lost * 200 <= all, "{lost} of {all} stacks are cut:\n{cut}");
}
