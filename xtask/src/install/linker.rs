//! The pinned bpf-linker, and the LLVM that it loads.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::apt;
use super::rust::Toolchain;
use crate::command::Run;
use crate::dirs::Dirs;
use crate::pins::{BPF_LINKER, LLVM};

/// The path of a working bpf-linker, built into the tools folder if need be.
pub fn ensure(dirs: &Dirs, toolchain: &Toolchain) -> Result<PathBuf> {
    let root = dirs.tools.join(format!("bpf-linker-{BPF_LINKER}"));
    let linker = root.join("bin/bpf-linker");
    // Running it also shows that its LLVM library is still there, which a restored cache does not promise.
    let works = || Command::new(&linker).arg("--version").probe().is_some();
    if works() {
        return Ok(linker);
    }
    let llvm = ensure_llvm()?;
    if !works() {
        eprintln!("xtask: building bpf-linker {BPF_LINKER}");
        toolchain
            .command("cargo")?
            .args(["install", "bpf-linker", "--version", BPF_LINKER, "--locked", "--force"])
            .args(["--no-default-features", "--features", &format!("llvm-{LLVM}"), "--root"])
            .arg(&root)
            .env("LLVM_PREFIX", llvm)
            .run()?;
    }
    Ok(linker)
}

fn ensure_llvm() -> Result<PathBuf> {
    if let Some(prefix) = find_llvm() {
        return Ok(prefix);
    }
    let remedy = || format!("bpf-linker needs LLVM {LLVM} (if you have one, set LLVM_PREFIX to its folder)");
    apt::install(&[&format!("llvm-{LLVM}-dev"), &format!("libpolly-{LLVM}-dev")]).with_context(remedy)?;
    find_llvm().with_context(remedy)
}

/// The prefix of an LLVM of the pinned version that has its development files.
fn find_llvm() -> Option<PathBuf> {
    let chosen = env::var_os("LLVM_PREFIX").map(|prefix| Path::new(&prefix).join("bin/llvm-config"));
    let usual = [format!("llvm-config-{LLVM}").into(), "llvm-config".into()];
    chosen.into_iter().chain(usual).find_map(|config: PathBuf| {
        let ask = |flag| Command::new(&config).arg(flag).probe();
        let usable = ask("--version")?.split('.').next() == Some(LLVM)
            && Path::new(&ask("--libdir")?).join("libLLVM.so").exists();
        usable.then(|| ask("--prefix").map(PathBuf::from))?
    })
}
