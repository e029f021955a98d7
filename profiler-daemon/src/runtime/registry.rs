//! What has been found out about the runtimes' files, for all processes.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use super::{Loader, Verdict};
use crate::elf::Image;
use crate::model::{Binary, Frame, FrameKind, Pid, printable};
use crate::modules::Module;
use crate::trace::{FrameId, Location, UpdateBuffer};

const MAX_VERDICTS: usize = 64;
const MAX_REPORTED: usize = 256;

/// The cached verdicts on files, and the markers that runtimes share.
#[derive(Default)]
pub struct Registry {
    /// Each with its file and its runtime's name. The latest comes last.
    verdicts: VecDeque<(Arc<Binary>, &'static str, Verdict)>,
    /// The files that the log has already called unsupported.
    reported: HashSet<Arc<Binary>>,
    /// By the runtime's title.
    unsupported: HashMap<&'static str, FrameId>,
}

impl Registry {
    /// What `examine` says of the file of `module`, which process `pid` maps. None if that cannot be read just now.
    pub(super) fn verdict(
        &mut self,
        loader: &Loader,
        examine: fn(&Image) -> Verdict,
        module: &Module,
        pid: Pid,
    ) -> Option<Verdict> {
        let mut known = self.verdicts.iter();
        if let Some((.., verdict)) =
            known.find(|it| Arc::ptr_eq(&it.0, &module.binary) && it.1 == loader.name)
        {
            return Some(verdict.clone());
        }
        let verdict = module.image()?.read(examine)?;
        if let Verdict::Unsupported(reason) = &verdict {
            self.report_unsupported(&module.binary, pid, reason);
        }
        if self.verdicts.len() == MAX_VERDICTS {
            self.verdicts.pop_front();
        }
        self.verdicts.push_back((Arc::clone(&module.binary), loader.name, verdict.clone()));
        Some(verdict)
    }

    /// Logs, once for each file, why it gives none of its runtime's frames.
    pub(super) fn report_unsupported(&mut self, binary: &Arc<Binary>, pid: Pid, reason: &str) {
        if self.reported.len() < MAX_REPORTED && self.reported.insert(Arc::clone(binary)) {
            tracing::warn!("{} in process {pid} gives native stacks only: {reason}", printable(&binary.path));
        }
    }

    /// The frame at the root of a stack that lacks frames because the runtime of `loader` cannot be read.
    pub(super) fn unsupported_marker(&mut self, loader: &Loader, updates: &mut UpdateBuffer) -> FrameId {
        let frame = || Frame::plain(FrameKind::Marker, format!("[unsupported {}]", loader.title));
        *self.unsupported.entry(loader.title).or_insert_with(|| updates.define(Location::Known(frame())))
    }
}
