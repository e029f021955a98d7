//! What `docs/operating/faults.md` promises, on a real daemon.

mod clients;
mod dwarf_worker;
mod killed;
mod signals;
mod stalls;
mod targets;
mod volumes;

use crate::support::Daemon;

/// What the daemon's descriptors lead to.
fn descriptors(daemon: &Daemon) -> Vec<String> {
    let entries = std::fs::read_dir(format!("/proc/{}/fd", daemon.child.id())).expect("a living daemon");
    entries.filter_map(|entry| Some(entry.ok()?.path().read_link().ok()?.to_str()?.to_owned())).collect()
}
