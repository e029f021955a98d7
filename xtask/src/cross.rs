//! Cargo, set up to build for another architecture than this machine's.

use std::process::Command;

use anyhow::Result;

use crate::arch::Arch;
use crate::dirs::Dirs;
use crate::install::rust::Toolchain;
use crate::setup;

/// The toolchain's `program` (cargo, or one of its plug-ins) with `subcommand`, for `arch`.
pub fn cargo(
    dirs: &Dirs,
    toolchain: &Toolchain,
    arch: Arch,
    [program, subcommand]: [&str; 2],
) -> Result<Command> {
    setup::for_cross(dirs, arch)?;
    let target = arch.rust_target();
    let mut command = toolchain.command(program)?;
    command.current_dir(&dirs.root).args([subcommand, "--locked", "--target", target]);
    let linker = format!("CARGO_TARGET_{}_LINKER", target.replace('-', "_").to_uppercase());
    command.env(linker, format!("{}-linux-gnu-gcc", arch.name()));
    // conda-forge has the standard library's sources for every release, and its builds only for some.
    if !toolchain.ensure_target(target) {
        command.arg("-Zbuild-std=std,panic_abort").env("RUSTC_BOOTSTRAP", "1");
        command.env("__CARGO_TESTS_ONLY_SRC_ROOT", toolchain.sources(dirs)?.join("rust/library"));
    }
    Ok(command)
}
