//! The daemon on aarch64. These tests run as root in an emulated guest, on what `workloads.mk` has built.
//!
//! Emulation is some twenty times as slow, and unevenly so. So they judge which stacks there are, and not how much time
//! each has. CI leaves out the ignored ones, and `cargo xtask arm-test` runs all.

mod hooks;
mod host;
mod instructions;
mod java;
mod native;
mod replay;
mod runtimes;

// What the host's tests share with these. Each needs only a part.
#[path = "../instructions/aarch64.rs"]
mod arch;
#[path = "../replay/chain.rs"]
mod chain;
#[path = "../replay/player.rs"]
mod player;
#[path = "../replay/recorder.rs"]
mod recorder;
#[path = "../replay/stepping.rs"]
mod stepping;
#[path = "../replay/steps.rs"]
mod steps;
#[allow(dead_code, unused_imports)]
#[path = "../system/support/mod.rs"]
mod support;
#[path = "../instructions/truth.rs"]
mod truth;

use crate::support::{Daemon, Scratch, Stacks, Target};

/// Where the guest has the workloads. It is on `PATH`.
const BUILT: &str = "/workloads";
/// The flags for a rate that an emulated daemon keeps up with.
const RATE: [&str; 2] = ["--frequency", "499"];

/// Profiles `script`.
fn record(script: &str) -> Stacks {
    let scratch = Scratch::new();
    std::fs::write(scratch.path("script"), script).expect("a script");
    scratch.sh(&format!("$PROFILER record {} --output out.folded -- sh -e script", RATE.join(" ")));
    Stacks::parse(&scratch.sh("cat out.folded"))
}

/// Starts `command` among the workloads, and a daemon for it.
fn watch(command: &str) -> (Target, Daemon) {
    let target = Target::start(&Scratch::new(), &format!("cd {BUILT}; exec {command}"));
    let daemon = Daemon::for_pid(target.pid(), &RATE);
    (target, daemon)
}
