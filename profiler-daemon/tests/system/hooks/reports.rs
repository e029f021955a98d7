//! What the daemon reports of threads and hooks.

use serde::Deserialize;
use serde_json::Value;

use crate::support::{Daemon, eventually};

/// Asserts that the kernel has not had to run a probed instruction out of line.
#[track_caller]
pub fn assert_nothing_is_left_in(pid: u32) {
    let maps = std::fs::read_to_string(format!("/proc/{pid}/maps")).expect("a living process");
    assert!(maps.contains("libjvm.so") && !maps.contains("[uprobes"), "{maps}");
}

/// One element of `/threads`.
#[derive(Debug, Deserialize)]
pub struct Thread {
    pub tid: u32,
    pub name: String,
    pub name_cut: bool,
    pub role: String,
    pub alive: bool,
    pub cpu_seconds: f64,
    pub creator_tid: Option<u32>,
    #[serde(default)]
    pub creation_stack: Vec<String>,
    pub vm_thread: Option<String>,
}

impl Thread {
    /// Whether its creation stack is whole, and has the frames of `chain` in that order.
    pub fn was_made_by(&self, chain: &[&str]) -> bool {
        let mut frames = self.creation_stack.iter();
        self.creation_stack.first().is_some_and(|root| !root.starts_with("[incomplete"))
            && chain.iter().all(|wanted| frames.any(|frame| frame == wanted))
    }
}

pub fn threads(daemon: &Daemon, pid: u32) -> Vec<Thread> {
    serde_json::from_str(&daemon.text(&format!("/threads?pid={pid}"))).expect("threads")
}

pub fn hooks(daemon: &Daemon, pid: u32) -> String {
    let list: Value = serde_json::from_str(&daemon.text(&format!("/processes?pid={pid}"))).expect("JSON");
    list[0]["hooks"].as_str().expect("a status").to_owned()
}

pub fn await_hooks(daemon: &Daemon, pid: u32, wanted: &str) {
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
