//! The places for a hook's uprobes, and the checks that they are the right ones.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::Hook;
use super::arch::BREAKPOINT;
use crate::address::{FileOffset, ProcessAddress};
use crate::capture::{Probe, Probes};
use crate::elf::Image;
use crate::model::Tid;
use crate::target::{LiveMemory, PageSource, RemoteMemory};

/// How much of the file must be in the process's memory.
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

/// One instruction.
pub(super) struct Place {
    /// Where it is in the file.
    pub offset: FileOffset,
    /// Where it is in the process.
    pub address: ProcessAddress,
}

/// The branches to a function's PLT stub, or else an instruction at the function's start.
pub struct Site {
    pub(super) image: Arc<Image>,
    /// The file's path as the process has it.
    pub(super) path: PathBuf,
    pub(super) places: Vec<Place>,
    pub(super) is_in_library: bool,
}

impl Site {
    /// Puts `hook` here, for the process of `thread`.
    pub(super) fn probe(&self, hook: Hook, thread: Tid, probes: &Probes) -> Result<Vec<Probe>, Obstacle> {
        let memory = LiveMemory::open(thread);
        let probe = |place: &Place| {
            self.first_byte(place, memory.as_ref())?;
            let probe = probes
                .place(hook as usize, &self.image.handle_path(), place.offset.0, thread)
                .map_err(|error| Obstacle::Never(format!("{error:#}")))?;
            // The kernel accepts a probe on a file that the process does not map, such as overlayfs's copy.
            if self.first_byte(place, memory.as_ref())? != BREAKPOINT {
                return Err(Obstacle::Never(format!(
                    "the kernel set no breakpoint in {}",
                    self.path.display()
                )));
            }
            Ok(probe)
        };
        self.places.iter().map(probe).collect()
    }

    /// The first byte at `place` in the process, provided that its code is the file's but for breakpoints.
    fn first_byte(&self, place: &Place, memory: Option<&LiveMemory>) -> Result<u8, Obstacle> {
        let mut live = [0; COMPARED_BYTES];
        if memory.is_none_or(|it| it.read(place.address.0, &mut live, PageSource::Local) < COMPARED_BYTES) {
            return Err(Obstacle::NotYet("its code cannot be read from the process".into()));
        }
        let stored = self.image.bytes().get(place.offset.0 as usize..).and_then(<[u8]>::first_chunk);
        let is_same = |stored: &[u8; COMPARED_BYTES]| {
            live.iter().zip(stored).all(|(live, stored)| live == stored || *live == BREAKPOINT)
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
        let what = if self.is_in_library { "its PLT stub's callers" } else { "the function" };
        let offsets: Vec<String> = self.places.iter().map(|place| format!("{:#x}", place.offset)).collect();
        write!(f, "{what}, at offset {} of {}", offsets.join(", "), self.path.display())
    }
}
