//! The log of the BPF programs' rare failures.

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::ProgramArray;
use aya_log::EbpfLogger;

use super::programs::load;
use crate::sync::lock;

/// Passes the BPF programs' messages on to the daemon's log.
pub(super) struct BpfLog {
    logger: EbpfLogger<&'static dyn log::Log>,
    /// Set until the program that writes the messages is loaded. Failures wait for it in the kernel.
    unloaded: Option<Arc<Mutex<Ebpf>>>,
}

impl BpfLog {
    pub fn new(bpf: &Arc<Mutex<Ebpf>>) -> Result<Self> {
        let logger = EbpfLogger::init(&mut lock(bpf)).context("cannot read the BPF programs' log")?;
        Ok(Self { logger, unloaded: Some(Arc::clone(bpf)) })
    }

    /// Logs what has come. The first call loads the writing program, which would make the start a seventh longer.
    pub fn flush(&mut self) {
        if let Some(Err(error)) = self.unloaded.take().map(|bpf| load_writer(&mut lock(&bpf))) {
            tracing::warn!("failures in the BPF programs are not logged: {error:#}");
        }
        self.logger.flush();
    }
}

impl Drop for BpfLog {
    fn drop(&mut self) {
        self.logger.flush();
    }
}

fn load_writer(bpf: &mut Ebpf) -> Result<()> {
    let program = bpf.program_mut("log_failure").context("log_failure")?;
    load(vec![program], "load the BPF program that logs")?;
    let program = program.fd()?.try_clone()?;
    let mut table: ProgramArray<_> = bpf.map_mut("FAILURE_LOGGER").context("FAILURE_LOGGER")?.try_into()?;
    Ok(table.set(0, &program, 0)?)
}
