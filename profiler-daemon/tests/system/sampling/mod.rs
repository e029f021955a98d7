//! The clocks: when they fire, for whom, and what becomes of the periods that give no sample.

mod clocks;
mod losses;
mod rates;
mod wake_ups;

use crate::support::{Daemon, Scratch, eventually};

/// A folder with the workloads `split` and `chain`, and `name` of this module's own.
fn scratch_with(name: &str) -> Scratch {
    let scratch = Scratch::with_workloads(&["split", "chain"]);
    scratch.sh(&format!("gcc -O2 -Wl,-z,now $W/sampling/{name}.c -o {name}"));
    scratch
}

fn await_recordings(daemon: &Daemon, count: u32) {
    eventually("the recordings", || {
        (daemon.metric_value("profiler_recordings") == f64::from(count)).then_some(())
    });
}
