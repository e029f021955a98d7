//! The pinned Rust toolchain and its components.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::conda;
use crate::command::{Run, builder, path_with};
use crate::dirs::Dirs;
use crate::pins::RUST;

/// Where a sysroot keeps the sources of the standard library.
pub const SOURCES: &str = "lib/rustlib/src";

/// An installed toolchain of the pinned release.
#[derive(Debug)]
pub struct Toolchain {
    /// The folder above its `bin` and `lib`.
    pub sysroot: PathBuf,
}

impl Toolchain {
    /// The default toolchain if it is the pinned one, else rustup's, else conda-forge's.
    pub fn pinned(dirs: &Dirs) -> Result<Self> {
        let from_rustup = || Self::of(|| rustup(&["run", RUST, "rustc"]));
        let found = Self::of(|| Command::new("rustc")).or_else(from_rustup);
        if let Some(toolchain) = found.or_else(|| Self::in_tools(dirs)) {
            return Ok(toolchain);
        }
        eprintln!("xtask: installing Rust {RUST}");
        rustup(&["toolchain", "install", RUST, "--profile", "minimal", "--no-self-update"]).probe();
        let remedy = format!("Rust {RUST} is needed: run `rustup toolchain install {RUST}`");
        from_rustup().map_or_else(|| Self::from_conda(dirs, &remedy), Ok)
    }

    /// The pinned toolchain with rustfmt and clippy, which conda-forge's always has.
    pub fn with_linters(dirs: &Dirs) -> Result<Self> {
        let complete = |it: &Self| ["cargo-fmt", "cargo-clippy"].iter().all(|name| it.program(name).exists());
        let toolchain = Self::pinned(dirs)?;
        if !complete(&toolchain) && Self::in_tools(dirs).is_none() {
            toolchain.add_components(&["rustfmt", "clippy"]);
        }
        if complete(&toolchain) {
            return Ok(toolchain);
        }
        Self::from_conda(dirs, &format!("Rust {RUST} lacks rustfmt or clippy: add them with rustup"))
    }

    /// The folder to stand at [`SOURCES`] in a sysroot, installed if need be.
    pub fn sources(&self, dirs: &Dirs) -> Result<PathBuf> {
        let own = self.sysroot.join(SOURCES);
        let has_own = || own.join("rust/library/Cargo.lock").exists();
        let prefix = dirs.tools.join(format!("rust-src-{RUST}"));
        if !has_own() && !conda::is_installed(&prefix) {
            self.add_components(&["rust-src"]);
            if !has_own() {
                let remedy = format!("the sources of Rust {RUST} are missing: add rust-src with rustup");
                conda::install(&prefix, &["--no-deps", &format!("rust-src={RUST}")], &remedy)?;
            }
        }
        Ok(if has_own() { own } else { prefix.join(SOURCES) })
    }

    /// Whether it has the standard library for `target`, after asking rustup if need be.
    pub fn ensure_target(&self, target: &str) -> bool {
        let folder = self.sysroot.join("lib/rustlib").join(target).join("lib");
        if !folder.exists() {
            self.add_components(&[&format!("rust-std-{target}")]);
        }
        folder.exists()
    }

    /// The path of one of its programs.
    pub fn program(&self, name: &str) -> PathBuf {
        self.sysroot.join("bin").join(name)
    }

    /// One of its programs, set to call the others rather than those of the default toolchain.
    pub fn command(&self, name: &str) -> Result<Command> {
        let mut command = builder(self.program(name));
        command
            .env("PATH", path_with([self.sysroot.join("bin")])?)
            .env("CARGO", self.program("cargo"))
            .env("RUSTC", self.program("rustc"));
        Ok(command)
    }

    /// Asks rustup for components. It may be absent, offline or not the owner, so callers look afterwards.
    fn add_components(&self, components: &[&str]) {
        if let Some(name) = self.sysroot.file_name() {
            eprintln!("xtask: asking rustup for {}", components.join(", "));
            rustup(&["component", "add", "--toolchain"]).arg(name).args(components).probe();
        }
    }

    fn of(rustc: impl Fn() -> Command) -> Option<Self> {
        rustc().arg("--version").probe().filter(|version| is_pinned(version))?;
        Some(Self { sysroot: rustc().args(["--print", "sysroot"]).probe()?.into() })
    }

    fn in_tools(dirs: &Dirs) -> Option<Self> {
        let prefix = conda_prefix(&dirs.tools);
        conda::is_installed(&prefix).then(|| Self::of(|| Command::new(prefix.join("bin/rustc"))))?
    }

    fn from_conda(dirs: &Dirs, remedy: &str) -> Result<Self> {
        let prefix = conda_prefix(&dirs.tools);
        if !conda::is_installed(&prefix) {
            conda::install(&prefix, &[&format!("rust={RUST}")], remedy)?;
        }
        Self::in_tools(dirs)
            .with_context(|| format!("{} is not a working Rust {RUST}: remove it", prefix.display()))
    }
}

fn conda_prefix(tools: &Path) -> PathBuf {
    tools.join(format!("rust-{RUST}"))
}

fn rustup(args: &[&str]) -> Command {
    let mut command = Command::new("rustup");
    command.args(args).env("RUSTUP_AUTO_INSTALL", "0");
    command
}

/// Whether `rustc --version` names the Rust project's own build of the pinned release.
///
/// Distributions append their name, and link another LLVM, which may give other code.
fn is_pinned(version: &str) -> bool {
    version.strip_prefix(&format!("rustc {RUST} (")).is_some_and(|rest| !rest.contains('('))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_official_build_of_the_release_is_pinned() {
        assert!(is_pinned(&format!("rustc {RUST} (59807616e 2026-04-14)")));
        assert!(!is_pinned(&format!("rustc {RUST}-nightly (59807616e 2026-02-14)")));
        assert!(!is_pinned(&format!("rustc {RUST} (59807616e 2026-04-14) (Fedora {RUST}-1.fc44)")));
        assert!(!is_pinned("rustc 1.80.0 (051478957 2024-07-21)"));
    }
}
