//! The BPF side of the thread hooks: two uprobe programs, and the map of the processes that have them.

use std::error::Error;
use std::io;
use std::num::NonZeroU32;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow};
use aya::Ebpf;
use aya::maps::{HashMap, MapData};
use aya::programs::UProbe;
use aya::programs::uprobe::{UProbeLink, UProbeScope};
use profiler_common::{Hooked, hook};

use crate::host::verifier::os_error;
use crate::model::{Pid, Tid};
use crate::sync::lock;

/// In the order of [`hook`].
const PROGRAMS: [&str; hook::COUNT] = ["on_pthread_create", "on_pthread_setspecific"];

/// A [`Hooked`], in a type that aya accepts.
pub(super) type Words = [u64; size_of::<Hooked>() / 8];

/// A uprobe that is in place. Dropping it removes it, which blocks for about 100 ms.
pub struct Probe {
    _link: UProbeLink,
}

/// Places uprobes.
pub struct Probes {
    pub(super) programs: Arc<Mutex<Ebpf>>,
    pub(super) hooked: HashMap<MapData, u32, Words>,
    /// Why the programs did not load, if they did not.
    pub(super) failure: Option<String>,
}

impl Probes {
    /// Lets the hooks report on process `pid`, whose libjvm has its code at `code`.
    pub fn admit(&mut self, pid: Pid, code: &std::ops::Range<u64>) -> Result<()> {
        let hooked = Hooked {
            code_start: code.start,
            code_bytes: code.end - code.start,
            ..bytemuck::Zeroable::zeroed()
        };
        let words: Words = bytemuck::cast(hooked);
        self.hooked.insert(pid.0, words, 0).map_err(|_| anyhow!("too many processes have hooks already"))
    }

    /// Silences the hooks of process `pid`.
    pub fn dismiss(&mut self, pid: Pid) {
        // The BPF programs do the same when the process ends or calls `execve`.
        let _ = self.hooked.remove(&pid.0);
    }

    /// How often each hook has fired in process `pid` since it was admitted.
    pub fn hits(&self, pid: Pid) -> Option<[u64; hook::COUNT]> {
        let hooked: Hooked = bytemuck::cast(self.hooked.get(&pid.0, 0).ok()?);
        Some(hooked.meters.map(|meter| meter.hits))
    }

    /// Puts `hook` on the instruction at `offset` in `file`, for the process of `thread` alone. It stops
    /// firing when that thread ends.
    pub fn place(&self, hook: usize, file: &Path, offset: u64, thread: Tid) -> Result<Probe> {
        if let Some(failure) = &self.failure {
            return Err(anyhow!("{failure}"));
        }
        let scope = UProbeScope::OneProcess(NonZeroU32::new(thread.0).context("no thread has the id 0")?);
        let mut programs = lock(&self.programs);
        let program: &mut UProbe =
            programs.program_mut(PROGRAMS[hook]).context(PROGRAMS[hook])?.try_into()?;
        let id = program.attach(offset, file, scope).map_err(|error| refusal(&error))?;
        Ok(Probe { _link: program.take_link(id)? })
    }
}

fn refusal(error: &(dyn Error + 'static)) -> anyhow::Error {
    match os_error(error) {
        Some(cause) if cause.kind() == io::ErrorKind::PermissionDenied => {
            anyhow!("the kernel refused a uprobe: run as root, or grant CAP_SYS_ADMIN")
        }
        Some(cause) => {
            anyhow!("the kernel refused a uprobe ({cause}): it needs CONFIG_UPROBE_EVENTS, and /sys")
        }
        None => anyhow!("cannot place a uprobe: {error}"),
    }
}
