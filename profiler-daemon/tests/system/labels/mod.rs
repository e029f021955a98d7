//! Labels, from real cgroups and environments.

mod exclusion;
mod node;
mod podman;
mod runtimes;
mod services;

use serde_json::Value;

use crate::support::Daemon;

fn labels_of(daemon: &Daemon, pid: u32) -> Value {
    daemon.process_rows(&format!("pid={pid}"))[0]["labels"].clone()
}
