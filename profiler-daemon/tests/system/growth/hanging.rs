//! A file system that stops answering costs only the stacks and names that depend on it.

use rustix::process::Signal;

use super::meter::Metered;
use super::{EVER, command};
use crate::support::{Scratch, Stacks, Target, eventually};

const HEALTHY: &[&str] = &["chain", "_start", "main", "outer", "inner", "spin"];
const WHOLE: &[&str] = &["loader", "_start", "main", "run", "one", "spin"];
const CUT: &[&str] = &["loader", "[incomplete: code unreadable]", "one.so+0x*"];

/// A healthy program, and a loader with a library from FUSE. The mounts end with them.
struct Scene {
    target: Target,
    scratch: Scratch,
}

impl Scene {
    /// The loader takes `steps`, each `WAIT` of which waits for a command, and then runs the library.
    fn new(mounts: u32, steps: &str) -> Self {
        let scratch = Scratch::new();
        // Unwind rules and debug information get pages of their own, which the loader does not touch.
        scratch.sh(&format!(
            "gcc -O2 $W/growth/server.c -o server; gcc -O2 $W/chain.c -o chain; gcc -O2 $W/native/loader.c -o loader
             echo 'const char padding[65536] = {{1}};' > padding.c
             gcc -O2 -g3 -shared -fPIC -DNAME=one $W/native/plugin.c padding.c -o one.so \
                 -Wl,-z,separate-code,-z,relro,-z,max-page-size=65536,-z,common-page-size=65536
             mkdir $(seq -f mount%g {mounts})"
        ));
        let steps = steps.replace("WAIT", "'sh:echo ready; read go'");
        let script =
            format!("./server one.so mount* > pid; read go; ./chain 60 & exec ./loader {steps} forever");
        std::fs::write(scratch.path("script"), script).expect("a script");
        Self { target: Target::start(&scratch, "exec unshare --mount sh -e script"), scratch }
    }

    fn daemon(&self) -> Metered {
        Metered::start(&self.scratch, &self.target, "--frequency 499")
    }

    fn go(&mut self) {
        command(&mut self.target, "go");
    }

    fn signal_server(&self, signal: &str) {
        self.scratch.sh(&format!("kill -{signal} $(cat pid)"));
    }
}

/// Waits for a live profile with many samples of the healthy program, and of `chain`.
#[track_caller]
fn wait_for(daemon: &Metered, chain: &[&str]) -> Stacks {
    let mut profiles = (0..60).map(|_| daemon.folded("seconds=0.5"));
    let found = profiles.find(|stacks| stacks.count(HEALTHY) >= 20 && stacks.count(chain) >= 20);
    found.unwrap_or_else(|| panic!("no {chain:?} beside the healthy program:\n{}", daemon.folded(EVER)))
}

fn assert_ends_on_sigterm(mut daemon: Metered) {
    assert!(daemon.metric_value("profiler_file_reads_stuck") >= 1.0);
    daemon.send_signal(Signal::TERM);
    assert!(eventually("the daemon's end", || daemon.0.child.try_wait().expect("a child")).success());
}

#[test]
fn open_that_hangs_leaves_a_marked_gap_until_the_server_is_back() {
    let mut scene = Scene::new(1, "load:mount1/one.so run WAIT");
    scene.go();
    scene.signal_server("STOP");
    scene.go();
    let daemon = scene.daemon();
    assert_eq!(wait_for(&daemon, CUT).count(&["one"]), 0);
    assert_eq!(daemon.metric_value("profiler_file_reads_stuck"), 1.0);
    assert!(daemon.metric_value("profiler_file_reads_skipped_total") > 0.0);
    assert!(scene.scratch.sh("cat log").contains("does not answer"));

    scene.signal_server("CONT");
    wait_for(&daemon, WHOLE);
    assert_eq!(daemon.metric_value("profiler_file_reads_stuck"), 0.0);
}

#[test]
fn page_fault_that_hangs_in_unwinding_stops_neither_sampling_nor_sigterm() {
    // Code and constants are cached, so only the daemon will wait.
    let mut scene = Scene::new(1, "load:mount1/one.so 'sh:head -c 132K mount1/one.so > head' WAIT");
    let daemon = scene.daemon();
    scene.go();
    daemon.text("/processes");
    scene.scratch.sh(&format!("grep -q mount1/one.so /proc/{}/maps", daemon.child.id()));
    scene.signal_server("STOP");
    scene.go();
    wait_for(&daemon, CUT);
    assert_ends_on_sigterm(daemon);
}

#[test]
fn page_fault_that_hangs_in_symbolization_gives_offsets_until_the_server_is_back() {
    // All that is loaded is cached, unwind rules too.
    let mut scene = Scene::new(1, "load:mount1/one.so 'sh:head -c 196K mount1/one.so > head' WAIT");
    let daemon = scene.daemon();
    scene.go();
    daemon.text("/processes");
    scene.signal_server("STOP");
    scene.go();
    assert!(wait_for(&daemon, &["loader", "one.so+0x*"]).count(&["one"]) == 0);
    assert!(daemon.folded(EVER).count(&["loader", "_start", "main", "one.so+0x*"]) > 0);

    scene.signal_server("CONT");
    wait_for(&daemon, WHOLE);
}

#[test]
fn many_hanging_file_systems_take_few_threads() {
    let steps: String = (1..=24).map(|mount| format!("load:mount{mount}/one.so ")).collect();
    let mut scene = Scene::new(24, &format!("{steps} run WAIT"));
    scene.go();
    scene.signal_server("STOP");
    scene.go();
    let daemon = scene.daemon();
    wait_for(&daemon, CUT);
    let stuck = daemon.metric_value("profiler_file_reads_stuck");
    assert!(stuck <= 8.0 && daemon.threads() < 24, "{stuck} of {} threads are stuck", daemon.threads());
    assert_ends_on_sigterm(daemon);
}
