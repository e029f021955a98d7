//! Runs a build of `stepper.c`, and reads what it wrote.

use std::process::Command;

use profiler_daemon::target::{Mapping, proc};
use profiler_daemon::unwind::{Registers, UserState};
use tempfile::TempDir;

/// The program's state before one instruction.
pub struct Step {
    pub user: UserState,
    /// The true return addresses, from the one into `stepped` down.
    pub returns: Vec<u64>,
}

/// One run of the program, which has ended.
pub struct Recording {
    /// Holds the program, which a replay has to open.
    pub folder: TempDir,
    pub mappings: Vec<Mapping>,
    pub steps: Vec<Step>,
}

impl Recording {
    /// Has `script` run the program in an empty folder.
    pub fn make(script: &str) -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        let status = Command::new("sh").args(["-ec", script]).current_dir(&folder).status().expect("a shell");
        assert!(status.success(), "{script}: {status}");

        let read = |name| std::fs::read(folder.path().join(name)).expect(name);
        let (mappings, bytes) = (proc::parse_maps(&read("maps")), read("steps"));
        let mut rest = &bytes[..];
        let steps = std::iter::from_fn(|| (!rest.is_empty()).then(|| read_step(&mut rest))).collect();
        Self { folder, mappings, steps }
    }
}

fn read_step(bytes: &mut &[u8]) -> Step {
    let mut word = || {
        let (word, rest) = bytes.split_first_chunk().expect("a whole step");
        *bytes = rest;
        u64::from_le_bytes(*word)
    };
    let registers = Registers::new(std::array::from_fn(|_| word()));
    let (initial_sp, depth, stack_bytes) = (word(), word(), word());
    let returns = (0..depth).map(|_| word()).collect();
    let mut user = UserState { registers, initial_sp, ..UserState::default() };
    user.stack.add(initial_sp - stack_bytes, bytes.split_off(..stack_bytes as usize).expect("a whole stack"));
    Step { user, returns }
}
