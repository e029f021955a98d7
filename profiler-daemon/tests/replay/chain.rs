//! Replays samples of a runtime. In every workload `outer` calls `middle`, and that `leaf`, which takes
//! nearly all of the time.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use profiler_daemon::model::{Pid, Stop};
use tempfile::TempDir;

use crate::player::Player;
use crate::recorder::{Snapshot, perf_map_path};

const SNAPSHOTS: usize = 6;
const CHAIN: [&str; 3] = ["outer", "middle", "leaf"];

/// A child that ends, and leaves no perf map, when this is dropped.
struct Running(Child);

impl Running {
    /// Runs `script` until it has printed a line.
    fn start(script: &str, folder: &TempDir) -> Self {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(folder).stdin(Stdio::piped()).stdout(Stdio::piped());
        command.env("W", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads/replay"));
        let (mut running, mut line) = (Self(command.spawn().expect("a shell")), String::new());
        BufReader::new(running.0.stdout.as_mut().expect("a pipe")).read_line(&mut line).expect("its output");
        assert_eq!(line, "ready\n", "{script}");
        running
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(perf_map_path(Pid(self.0.id())));
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// The stacks in `snapshot`, each with why it ends. A shell lends its pid, since a perf map is found by that.
fn replay(snapshot: &Snapshot, folder: &TempDir) -> Vec<(Stop, Vec<String>)> {
    let stand_in = Running::start("echo ready; read -r never", folder);
    let pid = Pid(stand_in.0.id());
    let mut player = Player::new(pid, snapshot.memories());
    player.map(&snapshot.mappings);
    snapshot.perf_map.iter().for_each(|map| std::fs::write(perf_map_path(pid), map).expect("a perf map"));
    let play = |sample: &profiler_daemon::unwind::UserState| {
        // Nothing proves that code was there before the runtime was first looked at.
        let [_, (stop, frames)] = [(); 2].map(|()| player.play(pid.main_thread(), sample.clone()));
        (stop, frames.iter().flat_map(|frame| frame.functions.iter().map(|it| it.name.to_string())).collect())
    };
    snapshot.samples.iter().map(play).collect()
}

/// Asserts that the busy thread's stacks are true, and begin below `root`. `prefix` begins each name of the chain.
pub fn assert_replays(script: &str, root: &str, prefix: &str) {
    let folder = TempDir::new().expect("a temporary folder");
    let running = Running::start(script, &folder);
    let take = |()| {
        std::thread::sleep(Duration::from_millis(20));
        Snapshot::take(&running.0)
    };
    let snapshots = [(); SNAPSHOTS].map(take);
    drop(running);

    let stacks: Vec<_> = snapshots.iter().flat_map(|snapshot| replay(snapshot, &folder)).collect();
    let mut whole = 0;
    for (stop, names) in &stacks {
        let chain: Vec<&str> =
            names.iter().filter_map(|it| it.strip_prefix(prefix)).filter(|it| CHAIN.contains(it)).collect();
        if *stop == Stop::Root && !chain.is_empty() {
            let mut callers = names.iter().take_while(|it| !it.ends_with(CHAIN[0]));
            assert!(CHAIN.starts_with(&chain) && callers.any(|it| it == root), "{script}: {names:?}");
            whole += usize::from(chain == CHAIN);
        }
    }
    assert!(whole > SNAPSHOTS / 2, "{script}: {stacks:#?}");
}
