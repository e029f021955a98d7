//! A folder to build and run workloads in.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::{HERTZ, PROGRAM, Stacks, require_root};

/// A temporary folder. In its shell commands, `$W` is the folder of workloads and `$PROFILER` the program.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().expect("a temporary folder"))
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// A shell that will run `script` here.
    pub fn shell(&self, script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).current_dir(self.0.path()).env("PROFILER", PROGRAM);
        command.env("W", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/workloads"));
        command
    }

    /// Runs `script`, which must succeed, and returns its output.
    pub fn sh(&self, script: &str) -> String {
        let output = self.shell(script).output().expect("a shell");
        assert!(
            output.status.success(),
            "{script}: {}\n{}",
            output.status,
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// Profiles `command`, a line of shell words, at [`HERTZ`].
    pub fn record(&self, command: &str) -> Stacks {
        require_root();
        self.sh(&format!("$PROFILER record --frequency {HERTZ} --output out.folded -- {command}"));
        Stacks::parse(&std::fs::read_to_string(self.path("out.folded")).expect("a profile in UTF-8"))
    }
}
