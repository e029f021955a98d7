//! The daemon on aarch64. These tests run as root in an emulated guest, on what `workloads.mk` has built.
//!
//! They judge which stacks there are, and not how much time each has. CI leaves out the ignored ones, and
//! `cargo xtask arm-test` runs all.

mod hooks;
mod host;
mod instructions;
mod java;
mod native;
mod replay;
mod runtimes;
mod watch;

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

/// Where the guest has the workloads. It is on `PATH`.
const BUILT: &str = "/workloads";
