//! `lint`: rustfmt and clippy, of the pinned release so that a new one cannot fail old code; the
//! types of the web page; ESLint and go vet.

use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::arch::Arch;
use crate::bpf::BpfCargo;
use crate::command::Run;
use crate::dirs::Dirs;
use crate::install::rust::Toolchain;
use crate::{arm, page, setup};

const CLIPPY_ARGS: [&str; 5] = ["--all-targets", "--keep-going", "--", "--deny", "warnings"];

/// Runs every linter, even after one has failed, so that one run shows all there is to mend.
pub fn run(dirs: &Dirs) -> Result<()> {
    let toolchain = Toolchain::with_linters(dirs)?;

    let mut rustfmt = toolchain.command("cargo-fmt")?;
    rustfmt.args(["fmt", "--all", "--check"]);
    let mut host = toolchain.command("cargo-clippy")?;
    host.args(["clippy", "--locked", "--workspace", "--exclude", "profiler-ebpf"]).args(CLIPPY_ARGS);
    // --all-targets passes over a test that plain `cargo test` does not run.
    let mut packages = toolchain.command("cargo-clippy")?;
    packages.args(["clippy", "--locked", "--test", "packages"]).args(&CLIPPY_ARGS[1..]);
    let mut for_arm = arm::cargo(dirs, &toolchain, ["cargo-clippy", "clippy"])?;
    for_arm.args(&CLIPPY_ARGS[1..]);
    let [bpf, bpf_for_arm] = Arch::ALL.map(|arch| {
        let mut clippy = BpfCargo::new(dirs, &toolchain, arch)?.command("cargo-clippy", "clippy")?;
        clippy.args(CLIPPY_ARGS);
        anyhow::Ok(clippy)
    });

    setup::for_lint(dirs)?;
    let tsc = page::type_check(dirs);
    let mut eslint = page::eslint(dirs);
    eslint.args(linted_files(dirs, "*.js")?);
    // Each is a program of its own.
    let go_vets = linted_files(dirs, "*.go")?.into_iter().map(|file| {
        let mut vet = Command::new("go");
        vet.arg("vet").arg(file);
        ("go vet", vet)
    });

    let mut failed = Vec::new();
    let linters = [
        ("rustfmt", rustfmt),
        ("clippy", host),
        ("clippy for the packages' tests", packages),
        ("clippy for aarch64", for_arm),
        ("clippy for BPF", bpf?),
        ("clippy for BPF on aarch64", bpf_for_arm?),
        ("tsc", tsc),
        ("ESLint", eslint),
    ];
    for (name, mut linter) in linters.into_iter().chain(go_vets) {
        eprintln!("xtask: running {name}");
        if let Err(error) = linter.current_dir(&dirs.root).run() {
            eprintln!("xtask: {error:#}");
            failed.push(name);
        }
    }
    ensure!(failed.is_empty(), "mend the findings above, from: {}", failed.join(", "));
    Ok(())
}

/// The files of the checkout that match `pattern`, but for those that are older than their linter.
fn linted_files(dirs: &Dirs, pattern: &str) -> Result<Vec<String>> {
    let mut git = Command::new("git");
    git.args(["ls-files", "--cached", "--others", "--exclude-standard", pattern]).current_dir(&dirs.root);
    let files = git.probe().context("cannot list the checkout's files: install git")?;
    let is_linted = |file: &&str| !include_str!("unlinted.txt").lines().any(|old| old == *file);
    Ok(files.lines().filter(is_linted).map(String::from).collect())
}
