//! The thread hooks, on a stand-in for libjvm.so.

#[allow(dead_code)]
#[path = "../system/hooks/reports.rs"]
pub mod reports;
#[allow(dead_code)]
#[path = "../system/hooks/stand_in.rs"]
mod stand_in;

use self::reports::{Thread, assert_nothing_is_left_in, await_hooks, threads};
use self::stand_in::StandIn;
use crate::BUILT;
use crate::support::Scratch;

/// `library` is a folder of the workloads, and `launcher` a build.
fn assert_hooked(library: &str, launcher: &str) {
    let scratch = Scratch::new();
    scratch.sh(&format!("cp {BUILT}/{library}/libjvm.so .; cp {BUILT}/launcher.{launcher} launcher"));
    let mut jvm = StandIn::start(&scratch);
    jvm.assert_reports_exactly(1..=6);
    for thread in jvm.threads().iter().filter(|thread| thread.creator_tid.is_some()) {
        let chain = ["main", "obey", "run_command", "jvm_start", "make_thread", "pthread_create"];
        assert!(thread.was_made_by(&chain), "{thread:?}");
    }
    jvm.ask("jump");
    let made = jvm.threads().pop().expect("a thread");
    assert!(made.creation_stack.ends_with(&["run_command".into(), "pthread_create".into()]), "{made:?}");
}

#[test]
#[ignore = "long"]
fn imports_in_either_table_are_hooked_with_glibc_and_musl() {
    for (library, launcher) in
        [("plt.gnupac", "gnu"), ("got.gnupac", "gnu"), ("plt.musl", "musl"), ("got.musl", "musl")]
    {
        println!("{library}");
        assert_hooked(library, launcher);
    }
}
