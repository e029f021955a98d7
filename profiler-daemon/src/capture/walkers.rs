//! Loads the BPF programs that follow an interpreter's frames, each when its runtime is first seen.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{MapData, ProgramArray};
use aya::programs::Program;
use profiler_common::runtime::WALKERS;

use super::programs::load;
use super::refusal::refusal;
use crate::sync::lock;

/// One type of program. A tail call reaches only the caller's own type, so each has its own table.
struct WalkerTable {
    map: &'static str,
    suffix: &'static str,
}

const AT_EVENTS: WalkerTable = WalkerTable { map: "EVENT_WALKERS", suffix: "frames" };
const AT_SWITCHES: WalkerTable = WalkerTable { map: "SWITCH_WALKERS", suffix: "wait_frames" };

impl WalkerTable {
    fn programs<'a>(&self, bpf: &'a mut Ebpf) -> Result<ProgramArray<&'a mut MapData>> {
        Ok(bpf.map_mut(self.map).context(self.map)?.try_into()?)
    }

    fn program<'a>(&self, bpf: &'a mut Ebpf, slot: usize) -> Result<&'a mut Program> {
        let name = format!("{}_{}", WALKERS[slot], self.suffix);
        bpf.program_mut(&name).context(name)
    }

    fn add(&self, bpf: &mut Ebpf, slot: usize) -> Result<()> {
        let program = self.program(bpf, slot)?;
        load(vec![program], "load the BPF program that reads an interpreter's frames")?;
        let program = program.fd()?.try_clone()?;
        self.programs(bpf)?.set(slot as u32, &program, 0).map_err(refusal("link BPF programs"))
    }
}

#[derive(Default)]
struct Loaded {
    /// By slot: None until a walker is asked for, and then whether it loaded.
    walkers: [Option<bool>; WALKERS.len()],
    times_waits: bool,
}

/// The walkers of all runtimes.
pub(super) struct Walkers {
    bpf: Arc<Mutex<Ebpf>>,
    loaded: Mutex<Loaded>,
}

impl Walkers {
    pub fn new(bpf: Arc<Mutex<Ebpf>>) -> Self {
        Self { bpf, loaded: Mutex::default() }
    }

    /// Loads the walker at `slot`, unless that has been tried. False if the kernel has refused it.
    pub fn provide(&self, slot: u32) -> bool {
        let (Loaded { walkers, times_waits }, slot) = (&mut *lock(&self.loaded), slot as usize);
        *walkers[slot].get_or_insert_with(|| {
            let bpf = &mut *lock(&self.bpf);
            let mut tables = [AT_EVENTS].into_iter().chain(times_waits.then_some(AT_SWITCHES));
            let loaded = tables.try_for_each(|table| table.add(bpf, slot));
            loaded
                .inspect_err(|error| tracing::warn!("{} frames are left out: {error:#}", WALKERS[slot]))
                .is_ok()
        })
    }

    /// Runs the walkers at context switches too, until [`Walkers::stop_at_switches`].
    pub fn start_at_switches(&self) -> Result<()> {
        let (loaded, bpf) = (&mut *lock(&self.loaded), &mut *lock(&self.bpf));
        loaded.times_waits = true;
        let mut in_use = (0..WALKERS.len()).filter(|&slot| loaded.walkers[slot] == Some(true));
        in_use.try_for_each(|slot| AT_SWITCHES.add(bpf, slot))
    }

    /// Undoes as much of [`Walkers::start_at_switches`] as was done.
    pub fn stop_at_switches(&self) {
        let (loaded, bpf) = (&mut *lock(&self.loaded), &mut *lock(&self.bpf));
        loaded.times_waits = false;
        for slot in 0..WALKERS.len() {
            if let Ok(mut table) = AT_SWITCHES.programs(bpf) {
                let _ = table.clear_index(&(slot as u32));
            }
            if let Ok(Program::RawTracePoint(program)) = AT_SWITCHES.program(bpf, slot) {
                let _ = program.unload();
            }
        }
    }
}
