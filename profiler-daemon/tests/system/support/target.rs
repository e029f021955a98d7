//! A child process to profile.

use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};

use super::Scratch;

/// A shell script that runs in a process group of its own, which ends with the test.
pub struct Target(pub Child);

impl Target {
    /// Starts `script`, with pipes for its input and output. With `exec`, the pid is the program's.
    pub fn start(scratch: &Scratch, script: &str) -> Self {
        let mut shell = scratch.shell(script);
        Self(shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("a shell"))
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        // Once the child has been waited for, its number may be somebody else's.
        let options = rustix::process::WaitIdOptions::EXITED
            | rustix::process::WaitIdOptions::NOHANG
            | rustix::process::WaitIdOptions::NOWAIT;
        let pid = Pid::from_child(&self.0);
        if rustix::process::waitid(rustix::process::WaitId::Pid(pid), options).is_ok() {
            let _ = kill_process_group(pid, Signal::KILL);
            let _ = self.0.wait();
        }
    }
}
