//! One place for a uprobe, and the checks that it is the right one.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::Hook;
use crate::capture::{Probe, Probes};
use crate::elf::Image;
use crate::model::Tid;
use crate::process::memory;

/// `int3`, which the kernel writes over the first byte of a probed instruction.
const BREAKPOINT: u8 = 0xcc;
/// How much of the file must be in the process's memory. No stub is shorter.
const COMPARED_BYTES: usize = 8;

/// Why a hook is not in place.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
pub enum Obstacle {
    /// A later try may succeed.
    #[error("{0}")]
    NotYet(String),
    /// None will.
    #[error("{0}")]
    Never(String),
}

/// The first instruction of a function or of its PLT stub.
pub struct Site {
    pub(super) image: Arc<Image>,
    /// The file's path as the process has it.
    pub(super) path: PathBuf,
    /// Where the instruction is in the file.
    pub(super) offset: u64,
    /// Where it is in the process.
    pub(super) address: u64,
    pub(super) is_stub: bool,
}

impl Site {
    /// Puts `hook` here, for the process of `thread`.
    pub(super) fn probe(&self, hook: Hook, thread: Tid, probes: &Probes) -> Result<Probe, Obstacle> {
        self.first_byte(thread)?;
        let probe = probes
            .place(hook as usize, &self.image.handle_path(), self.offset, thread)
            .map_err(|error| Obstacle::Never(format!("{error:#}")))?;
        // The kernel accepts a probe on a file that the process does not map, such as overlayfs's copy.
        if self.first_byte(thread)? != BREAKPOINT {
            return Err(Obstacle::Never(format!("the kernel set no breakpoint in {}", self.path.display())));
        }
        Ok(probe)
    }

    /// The first byte here in the process, provided that its code is the file's but for a breakpoint.
    fn first_byte(&self, thread: Tid) -> Result<u8, Obstacle> {
        let mut live = [0; COMPARED_BYTES];
        if memory::read(thread, self.address, &mut live) < live.len() {
            return Err(Obstacle::NotYet("its code cannot be read from the process".into()));
        }
        let stored = self.image.bytes().get(self.offset as usize..).and_then(<[u8]>::first_chunk);
        let is_same = |stored: &[u8; COMPARED_BYTES]| {
            live[1..] == stored[1..] && [stored[0], BREAKPOINT].contains(&live[0])
        };
        if stored.is_some_and(is_same) && self.image.is_unchanged() {
            Ok(live[0])
        } else {
            Err(Obstacle::Never(format!("its code in the process differs from {}", self.path.display())))
        }
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = if self.is_stub { "its PLT stub" } else { "the function" };
        write!(f, "{what}, at offset {:#x} of {}", self.offset, self.path.display())
    }
}
