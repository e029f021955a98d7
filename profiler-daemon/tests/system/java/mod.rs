//! Stacks of real JVMs, started with no agent and no flag for the profiler's sake.

mod calls;
mod hostile;
mod inlining;
mod special;
mod surroundings;
mod tour;
mod unloading;

use crate::support::{Scratch, Stacks};

/// A folder with the Java workloads built in it.
fn built() -> Scratch {
    let scratch = Scratch::new();
    scratch.sh(r#"javac -nowarn -source 8 -target 8 -g -d . $W/java/Tour.java $W/java/Churn.java
        include=$(dirname "$(readlink -f "$(command -v javac)")")/../include
        gcc -O2 -shared -fPIC -Wl,-z,now -I"$include" -I"$include/linux" $W/java/tour.c -o tour.so"#);
    scratch
}

/// The command that spends `seconds` in each of `phases`.
fn tour_command(java: &str, seconds: f64, phases: &str) -> String {
    format!("{java} Tour $PWD/tour.so {seconds} {phases}")
}

/// Asserts that all but `allowed` of the stacks reach their root.
#[track_caller]
fn assert_whole(stacks: &Stacks, allowed: f64) {
    let cut =
        Stacks(stacks.0.iter().filter(|(stack, _)| stack[1].starts_with("[incomplete")).cloned().collect());
    let (cut_count, total) = (cut.count(&[]), stacks.count(&[]));
    assert!(cut_count as f64 <= allowed * total as f64, "{cut_count} of {total} stacks are cut:\n{cut}");
}

/// Declares a module with one test for each JDK, which calls `check` with its release. CI leaves out those after `;`.
macro_rules! on_each_jdk {
    ($check:ident) => {
        on_each_jdk!($check: jdk8 8, jdk25 25; jdk11 11, jdk17 17, jdk21 21);
    };
    ($check:ident: $($name:ident $release:literal),* $(; $($other:ident $between:literal),*)?) => {
        mod $check {
            $(#[test] fn $name() { super::$check($release) })*
            $($(#[test] #[ignore = "run by `cargo xtask releases`"] fn $other() { super::$check($between) })*)?
        }
    };
}
use on_each_jdk;
