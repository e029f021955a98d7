//! What the system tests share. Everything that they sample is a process that they started.

mod cgroup;
mod daemon;
pub mod dialogue;
pub mod replies;
mod scratch;
mod stacks;
mod target;

pub use cgroup::Cgroup;
pub use daemon::Daemon;
pub use scratch::Scratch;
pub use stacks::{Stacks, is_named};
pub use target::Target;

/// The program under test.
pub const PROGRAM: &str = env!("CARGO_BIN_EXE_profiler-daemon");
/// The rate of [`Scratch::record`].
pub const HERTZ: f64 = 997.0;

/// Fails the test, rather than skipping it, without root.
pub fn require_root() {
    assert!(
        rustix::process::geteuid().is_root(),
        "this test loads BPF programs: run it with `cargo xtask test`"
    );
}

/// Polls until `attempt` gives a value. The limit is only there to end a test that has failed.
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    for _ in 0..1200 {
        if let Some(value) = attempt() {
            return value;
        }
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
    panic!("gave up waiting for {what}");
}
