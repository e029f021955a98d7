//! `lint`: rustfmt and clippy, of the pinned release so that a new one cannot fail old code; and
//! the types of the web page.

use anyhow::{Result, ensure};

use crate::bpf::BpfCargo;
use crate::command::Run;
use crate::dirs::Dirs;
use crate::install::rust::Toolchain;
use crate::{page, setup};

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
    let mut bpf = BpfCargo::new(dirs, &toolchain)?.command("cargo-clippy", "clippy")?;
    bpf.args(CLIPPY_ARGS);

    setup::for_page(dirs)?;
    let tsc = page::type_check(dirs);

    let mut failed = Vec::new();
    for (name, mut linter) in [
        ("rustfmt", rustfmt),
        ("clippy", host),
        ("clippy for the packages' tests", packages),
        ("clippy for BPF", bpf),
        ("tsc", tsc),
    ] {
        eprintln!("xtask: running {name}");
        if let Err(error) = linter.current_dir(&dirs.root).run() {
            eprintln!("xtask: {error:#}");
            failed.push(name);
        }
    }
    ensure!(failed.is_empty(), "mend the findings above, from: {}", failed.join(", "));
    Ok(())
}
