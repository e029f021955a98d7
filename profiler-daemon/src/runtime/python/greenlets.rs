//! Finds the frame at which a greenlet begins.
//!
//! Greenlets take turns on their thread's stack, each from the depth at which it was started. What lies above that
//! is left over from another greenlet, and often unwinds like real callers.

use std::ops::Range;

use smallvec::SmallVec;

use crate::modules::{AddressSpace, NativeFrame};

/// The library calls a greenlet's function from one place, or from two if the compiler has copied that.
const MAX_ROOTS: usize = 4;

/// The greenlet library in one process.
#[derive(Clone, Default)]
pub struct Greenlets {
    /// Its code, if it is mapped in this version of the address space.
    code: (Option<Range<u64>>, (usize, u64)),
    /// The return addresses of its calls of a greenlet's function.
    roots: SmallVec<[u64; MAX_ROOTS]>,
    /// Where the function with those calls returns to in the library.
    starter: Option<u64>,
}

impl Greenlets {
    /// The index of the greenlet's first frame among `frames`, if they are a greenlet's. `beyond_chain` gives that of the
    /// first frame which has no Python frames above it, if any has been placed.
    pub fn root(
        &mut self,
        space: &AddressSpace,
        frames: &[NativeFrame],
        beyond_chain: impl FnOnce() -> Option<usize>,
    ) -> Option<usize> {
        let code = self.code_in(space)?;
        let known = frames.iter().position(|frame| self.roots.contains(&frame.ip));
        // This is nearer to the leaf if a greenlet has not called its function yet, or that has returned.
        let started = frames.iter().skip(1).position(|frame| Some(frame.ip) == self.starter);
        let started = started.filter(|&at| known.is_none_or(|known| at < known));
        if known.is_some() {
            return started.filter(|_| beyond_chain().is_none()).or(known);
        }
        let Some(beyond_chain) = beyond_chain() else { return started };
        // A greenlet's chain ends at its own first Python frame, so the library's next frame has called that.
        let root = (beyond_chain..frames.len()).find(|&at| code.contains(&frames[at].ip))?;
        // In the midst of a switch, the chain and the stack may be of different greenlets, so nothing is learned.
        let is_switching = frames[..root].iter().any(|frame| code.contains(&frame.ip));
        if self.roots.len() < MAX_ROOTS && !is_switching {
            self.roots.push(frames[root].ip);
            self.starter = frames.get(root + 1).map(|frame| frame.ip).filter(|ip| code.contains(ip));
        }
        Some(root)
    }

    fn code_in(&mut self, space: &AddressSpace) -> Option<Range<u64>> {
        if self.code.1 != space.version() {
            let is_library = |name: &[u8]| name.strip_prefix(b"_").unwrap_or(name).starts_with(b"greenlet.");
            let mapping = space.files().map(|it| &it.mapping).find(|it| is_library(it.file_name()));
            self.code = (mapping.map(|it| it.start.0..it.end.0), space.version());
        }
        self.code.0.clone()
    }
}
