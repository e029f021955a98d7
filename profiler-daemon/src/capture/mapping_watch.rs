//! Starts the BPF program that tells which mappings are worth a wake-up. Without one, all of them wake the daemon.

use anyhow::{Result, anyhow};
use aya::Btf;
use aya::programs::{Program, ProgramError};
use profiler_common::KernelOffsets;

use crate::host::verifier::uninterrupted;

/// The name of the program for the kernel that has `offsets`.
pub fn program_for(offsets: &KernelOffsets) -> &'static str {
    if offsets.mmap_lock_event_memcg_id != 0 { "on_mmap_unlock" } else { "on_mapping" }
}

/// Loads and attaches that program.
pub fn start(program: &mut Program) -> Result<()> {
    let started = match program {
        Program::RawTracePoint(program) => {
            uninterrupted(|| program.load()).and_then(|()| program.attach("mmap_lock_released")).map(drop)
        }
        Program::FExit(program) => {
            let btf = Btf::from_sys_fs()?;
            uninterrupted(|| program.load("perf_event_mmap", &btf)).and_then(|()| program.attach()).map(drop)
        }
        _ => Err(ProgramError::UnexpectedProgramType),
    };
    started.map_err(|error| {
        tracing::debug!("cannot watch mappings: {error}");
        anyhow!("the kernel does not let BPF programs see new mappings")
    })
}
