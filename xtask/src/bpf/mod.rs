//! `build-bpf`: the reproducible build of the checked-in BPF objects, one for each architecture.

mod cargo;
mod object;
mod sysroot;

use std::fs;
use std::io::ErrorKind;

use anyhow::{Context, Result};

pub use self::cargo::BpfCargo;
use crate::arch::Arch;
use crate::command::Run;
use crate::dirs::Dirs;
use crate::install::linker;
use crate::install::rust::Toolchain;

/// Builds the objects and puts them in the checkout.
pub fn update(dirs: &Dirs) -> Result<()> {
    for arch in Arch::ALL {
        let (path, built) = (object::path(arch), build(dirs, arch)?);
        // Writing the same bytes again would make cargo rebuild the daemon.
        if checked_in(dirs, &path)?.as_ref() == Some(&built) {
            eprintln!("xtask: {path} is up to date");
            continue;
        }
        fs::write(dirs.root.join(&path), &built).with_context(|| format!("cannot write {path}"))?;
        eprintln!("xtask: wrote {path} ({} bytes)", built.len());
    }
    Ok(())
}

/// Builds the objects and fails if one in the checkout differs.
pub fn check(dirs: &Dirs) -> Result<()> {
    for arch in Arch::ALL {
        let path = object::path(arch);
        object::require_fresh(&path, checked_in(dirs, &path)?.as_deref(), &build(dirs, arch)?)?;
        eprintln!("xtask: {path} is up to date");
    }
    Ok(())
}

fn build(dirs: &Dirs, arch: Arch) -> Result<Vec<u8>> {
    let toolchain = Toolchain::pinned(dirs)?;
    let linker = linker::ensure(dirs, &toolchain)?;
    let cargo = BpfCargo::new(dirs, &toolchain, arch)?;
    cargo.command("cargo", "build")?.env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", linker).run()?;
    let output = cargo.output();
    let built = fs::read(&output).with_context(|| format!("cannot read {}", output.display()))?;
    object::reject_paths(&built, &cargo.source_folders())?;
    Ok(built)
}

fn checked_in(dirs: &Dirs, path: &str) -> Result<Option<Vec<u8>>> {
    match fs::read(dirs.root.join(path)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).with_context(|| format!("cannot read {path}")),
    }
}
