//! `build-bpf`: the reproducible build of the checked-in BPF object.

mod cargo;
mod object;
mod sysroot;

use std::fs;
use std::io::ErrorKind;

use anyhow::{Context, Result};

pub use self::cargo::BpfCargo;
use crate::command::Run;
use crate::dirs::Dirs;
use crate::install::linker;
use crate::install::rust::Toolchain;

/// Builds the object and puts it in the checkout.
pub fn update(dirs: &Dirs) -> Result<()> {
    let built = build(dirs)?;
    // Writing the same bytes again would make cargo rebuild the daemon.
    if checked_in(dirs)?.as_ref() == Some(&built) {
        eprintln!("xtask: {} is up to date", object::PATH);
        return Ok(());
    }
    let file = dirs.root.join(object::PATH);
    file.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(&file, &built))
        .with_context(|| format!("cannot write {}", file.display()))?;
    eprintln!("xtask: wrote {} ({} bytes)", object::PATH, built.len());
    Ok(())
}

/// Builds the object and fails if the one in the checkout differs.
pub fn check(dirs: &Dirs) -> Result<()> {
    let built = build(dirs)?;
    object::require_fresh(checked_in(dirs)?.as_deref(), &built)?;
    eprintln!("xtask: {} is up to date", object::PATH);
    Ok(())
}

fn build(dirs: &Dirs) -> Result<Vec<u8>> {
    let toolchain = Toolchain::pinned(dirs)?;
    let linker = linker::ensure(dirs, &toolchain)?;
    let cargo = BpfCargo::new(dirs, &toolchain)?;
    cargo.command("cargo", "build")?.env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", linker).run()?;
    let output = cargo.output();
    let built = fs::read(&output).with_context(|| format!("cannot read {}", output.display()))?;
    object::reject_paths(&built, &cargo.source_folders())?;
    Ok(built)
}

fn checked_in(dirs: &Dirs) -> Result<Option<Vec<u8>>> {
    match fs::read(dirs.root.join(object::PATH)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).with_context(|| format!("cannot read {}", object::PATH)),
    }
}
