//! Steers a target through its input and output, so that no test depends on how fast it runs.

use std::io::{Read, Write};

use super::{Daemon, Scratch, Target};

/// The flags of a daemon whose counts [`super::Stacks::assert_time`] can judge.
pub const AT_TEST_RATE: [&str; 2] = ["--frequency", "997"];

impl Target {
    /// Sends a line.
    pub fn tell(&mut self, line: &str) {
        writeln!(self.0.stdin.as_mut().expect("an open input"), "{line}").expect("a living target");
    }

    /// Waits for a line. It reads no further, so that none is lost between calls.
    pub fn hear(&mut self) -> String {
        let output = self.0.stdout.as_mut().expect("a pipe");
        let (mut line, mut byte) = (Vec::new(), [0]);
        while byte != *b"\n" {
            output.read_exact(&mut byte).expect("a line from the target");
            line.push(byte[0]);
        }
        String::from_utf8_lossy(&line).trim().to_owned()
    }

    /// Sends a line, and waits for the answer.
    pub fn ask(&mut self, line: &str) -> String {
        self.tell(line);
        self.hear()
    }

    /// Closes the input, and waits for a successful exit.
    pub fn run_to_end(&mut self) {
        assert!(self.0.wait().expect("a status").success());
    }

    /// The pid of its only child.
    pub fn only_child(&self) -> u32 {
        let list = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.pid()));
        list.expect("a list of children").trim().parse().expect("one child")
    }
}

impl Scratch {
    /// A folder with these C workloads, built without frame pointers.
    pub fn with_workloads(names: &[&str]) -> Self {
        let scratch = Self::new();
        for name in names {
            scratch.sh(&format!("gcc -O2 -fomit-frame-pointer -pthread $W/{name}.c -o {name}"));
        }
        scratch
    }
}

/// The workload `split`, idle until it is asked for some seconds, and a daemon that watches it.
pub struct WatchedSplit {
    pub daemon: Daemon,
    pub target: Target,
    pub pid: u32,
    pub scratch: Scratch,
}

impl WatchedSplit {
    /// Starts the workload below `stack_kib` of stack, and the daemon with `flags`.
    pub fn start(stack_kib: u32, flags: &[&str]) -> Self {
        let scratch = Scratch::with_workloads(&["split"]);
        let mut target = Target::start(&scratch, &format!("exec ./split {stack_kib}"));
        target.ask("0");
        Self { daemon: Daemon::for_pid(target.pid(), flags), pid: target.pid(), target, scratch }
    }
}
