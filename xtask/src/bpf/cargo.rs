//! Cargo, set up for the BPF target and shielded from the user's settings.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use super::sysroot;
use crate::arch::Arch;
use crate::dirs::Dirs;
use crate::install::rust::Toolchain;

const PACKAGE: &str = "profiler-ebpf";
const PROFILE: &str = "bpf";
const TARGET: &str = "bpfel-unknown-none";

/// Beginnings of the names of the variables that would change the code.
const IGNORED_VARIABLES: &[&str] = &["CARGO_PROFILE_", "CARGO_UNSTABLE_", "AYA_"];

/// Runs cargo on profiler-ebpf.
#[derive(Debug)]
pub struct BpfCargo<'a> {
    dirs: &'a Dirs,
    toolchain: &'a Toolchain,
    arch: Arch,
    build: PathBuf,
    sysroot: PathBuf,
}

impl<'a> BpfCargo<'a> {
    /// Prepares to build for hosts of `arch`, and installs the sources of `core` if need be.
    pub fn new(dirs: &'a Dirs, toolchain: &'a Toolchain, arch: Arch) -> Result<Self> {
        let build = dirs.target.join("xtask-bpf");
        let sysroot = sysroot::prepare(&build, &toolchain.sysroot, &toolchain.sources(dirs)?)
            .with_context(|| format!("cannot make a sysroot in {}", build.display()))?;
        Ok(Self { dirs, toolchain, arch, build, sysroot })
    }

    /// The toolchain's `program` (cargo, or one of its plug-ins) with `subcommand` and the BPF options.
    pub fn command(&self, program: &str, subcommand: &str) -> Result<Command> {
        let mut command = self.toolchain.command(program)?;
        for (name, _) in env::vars_os() {
            if IGNORED_VARIABLES.iter().any(|start| name.to_string_lossy().starts_with(start)) {
                command.env_remove(name);
            }
        }
        command
            .current_dir(&self.dirs.root)
            .args([subcommand, "--locked", "--package", PACKAGE, "--profile", PROFILE, "--target", TARGET])
            .args(["-Zbuild-std=core", "--target-dir"])
            .arg(&self.build)
            // The BPF target has no prebuilt `core`, and building one is an unstable feature.
            .env("RUSTC_BOOTSTRAP", "1")
            .env("RUSTC", self.sysroot.join("bin/rustc"))
            .env("XTASK_RUSTC", self.toolchain.program("rustc"))
            // clippy-driver stands in for the wrapper, and takes its sysroot from here.
            .env("SYSROOT", &self.sysroot)
            // These outrank RUSTFLAGS and cargo's configuration files. Left alone, aya-ebpf takes the layout of the
            // registers from the machine that builds.
            .env(
                "CARGO_ENCODED_RUSTFLAGS",
                format!("--cfg=bpf_target_arch={:?}\x1f-Cdebuginfo=0", self.arch.name()),
            )
            .env("CARGO_INCREMENTAL", "0")
            .env("RUSTC_WRAPPER", "")
            .env("RUSTC_WORKSPACE_WRAPPER", "");
        Ok(command)
    }

    /// The file that `build` writes.
    pub fn output(&self) -> PathBuf {
        self.build.join(TARGET).join(PROFILE).join(PACKAGE)
    }

    /// The folders that the compiler reads sources from, none of which may show in the object.
    ///
    /// They are as long as they can be: a checkout at `/src` must not match `profiler-ebpf/src/main.rs`.
    pub fn source_folders(&self) -> Vec<PathBuf> {
        vec![
            self.dirs.root.join(PACKAGE),
            self.dirs.root.join("profiler-common"),
            self.dirs.cargo_home.join("registry"),
            self.dirs.cargo_home.join("git"),
            self.dirs.tools.join("rust"),
            self.toolchain.sysroot.join("lib/rustlib"),
            self.build.clone(),
        ]
    }
}
