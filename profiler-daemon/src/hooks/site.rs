//! Where a hook's uprobes go, and the checks that these are the right instructions.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::Hook;
use super::arch::{BREAKPOINT, IN_LIBRARY};
use crate::address::{FileOffset, ProcessAddress};
use crate::capture::{Probe, Probes};
use crate::elf::Image;
use crate::model::Tid;
use crate::target::{LiveMemory, PageSource, RemoteMemory};

/// How much of the file must be in the process's memory.
const COMPARED_BYTES: usize = 8;

/// Why a hook is not in place.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
pub enum AttachError {
    /// A later try may succeed.
    #[error("{0}")]
    Transient(String),
    /// No later try will succeed.
    #[error("{0}")]
    Permanent(String),
}

/// One instruction to probe.
pub(super) struct ProbePoint {
    /// Where it is in the file.
    pub offset: FileOffset,
    /// Where it is in the process.
    pub address: ProcessAddress,
}

/// A function's PLT stub or the branches to it, or else an instruction at the function's start.
pub struct ProbeSite {
    pub(super) image: Arc<Image>,
    /// The file's path as the process has it.
    pub(super) path: PathBuf,
    pub(super) points: Vec<ProbePoint>,
    pub(super) is_in_library: bool,
}

impl ProbeSite {
    /// Puts `hook` here, for the process of `thread`.
    pub(super) fn probe(&self, hook: Hook, thread: Tid, probes: &Probes) -> Result<Vec<Probe>, AttachError> {
        let memory = LiveMemory::open(thread);
        let probe = |point: &ProbePoint| {
            self.has_breakpoint(point, memory.as_ref())?;
            let probe = probes
                .place(hook as usize, &self.image.handle_path(), point.offset.0, thread)
                .map_err(|error| AttachError::Permanent(format!("{error:#}")))?;
            // The kernel accepts a probe on a file that the process does not map, such as overlayfs's copy.
            if !self.has_breakpoint(point, memory.as_ref())? {
                return Err(AttachError::Permanent(format!(
                    "the kernel set no breakpoint in {}",
                    self.path.display()
                )));
            }
            Ok(probe)
        };
        self.points.iter().map(probe).collect()
    }

    /// Whether the process has a breakpoint at `point`, provided that its code is the file's but for breakpoints.
    fn has_breakpoint(&self, point: &ProbePoint, memory: Option<&LiveMemory>) -> Result<bool, AttachError> {
        let mut live = [0; COMPARED_BYTES];
        if memory.is_none_or(|it| it.read(point.address.0, &mut live, PageSource::Local) < COMPARED_BYTES) {
            return Err(AttachError::Transient("its code cannot be read from the process".into()));
        }
        let stored = self.image.bytes().get(point.offset.0 as usize..).and_then(<[u8]>::first_chunk);
        let is_same = |stored: &[u8; COMPARED_BYTES]| {
            let mut pairs = live.as_chunks().0.iter().zip(stored.as_chunks().0);
            pairs.all(|(live, stored)| live == stored || *live == BREAKPOINT)
        };
        if stored.is_some_and(is_same) && self.image.is_unchanged() {
            Ok(live.starts_with(&BREAKPOINT))
        } else {
            Err(AttachError::Permanent(format!(
                "its code in the process differs from {}",
                self.path.display()
            )))
        }
    }
}

impl fmt::Display for ProbeSite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = if self.is_in_library { IN_LIBRARY } else { "the function" };
        let offsets: Vec<String> = self.points.iter().map(|point| format!("{:#x}", point.offset)).collect();
        write!(f, "{what}, at offset {} of {}", offsets.join(", "), self.path.display())
    }
}
