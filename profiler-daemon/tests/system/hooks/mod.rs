//! The thread hooks, on stand-ins for libjvm.so and on real JVMs.

mod analysis;
mod jvm;
mod lifecycle;
mod linking;
mod profiles;
mod stand_in;

use serde::Deserialize;
use serde_json::Value;

use crate::support::{Daemon, eventually};

/// Asserts that the kernel has not had to run a probed instruction out of line.
#[track_caller]
fn assert_nothing_is_left_in(pid: u32) {
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).expect("a living process");
    assert!(maps.contains("libjvm.so") && !maps.contains("[uprobes"), "{maps}");
}

/// One element of `/threads`.
#[derive(Debug, Deserialize)]
struct Thread {
    tid: u32,
    name: String,
    name_cut: bool,
    role: String,
    alive: bool,
    cpu_seconds: f64,
    creator_tid: Option<u32>,
    #[serde(default)]
    creation_stack: Vec<String>,
    vm_thread: Option<String>,
}

impl Thread {
    /// Whether its creation stack is whole, and has the frames of `chain` in that order.
    fn was_made_by(&self, chain: &[&str]) -> bool {
        let mut frames = self.creation_stack.iter();
        self.creation_stack.first().is_some_and(|root| !root.starts_with("[incomplete"))
            && chain.iter().all(|wanted| frames.any(|frame| frame == wanted))
    }
}

fn threads(daemon: &Daemon, pid: u32) -> Vec<Thread> {
    serde_json::from_str(&daemon.text(&format!("/threads?pid={pid}"))).expect("threads")
}

fn hooks(daemon: &Daemon, pid: u32) -> String {
    let list: Value = serde_json::from_str(&daemon.text(&format!("/processes?pid={pid}"))).expect("JSON");
    list[0]["hooks"].as_str().expect("a status").to_owned()
}

fn await_hooks(daemon: &Daemon, pid: u32, wanted: &str) {
    let mut last = String::new();
    eventually(wanted, || {
        let status = hooks(daemon, pid);
        if status != last {
            println!("hooks of {pid}: {status}");
        }
        last = status;
        (last == wanted).then_some(())
    });
}
