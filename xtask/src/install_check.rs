//! `install-check`: shows that `cargo install --git` works on stable Rust with no BPF tools.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};

use crate::command::{self, Run, is_executable};
use crate::dirs::Dirs;
use crate::install::rust::Toolchain;
use crate::root;
use crate::scratch::Scratch;

const PACKAGE: &str = "profiler-daemon";

/// All crates of the workspace share one version.
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Programs that a user need not have. Each also stands for `NAME-anything`.
const HIDDEN: &[&str] = &["bpf-linker", "clang", "clang++", "llc", "llvm", "opt", "protoc"];

/// Installs the checkout's last commit into a temporary folder, and profiles a program with it there.
pub fn run(dirs: &Dirs) -> Result<()> {
    check(dirs, &install(dirs)?)
}

/// The first half of [`run`], which takes minutes. It gives the folder.
pub fn install(dirs: &Dirs) -> Result<Scratch> {
    // The pinned release is also the oldest that users may have, and so the first to break.
    let toolchain = Toolchain::pinned(dirs)?;
    let scratch = Scratch::new("install")?;
    let path = scratch.0.join("path");
    let folders = [toolchain.sysroot.join("bin")].into_iter().chain(command::path());
    link_programs(folders, &path).with_context(|| format!("cannot fill {}", path.display()))?;

    eprintln!("xtask: installing the last commit as a user would");
    toolchain
        .command("cargo")?
        .current_dir(&scratch.0)
        // Users do not type --locked, so this also meets the newest release of each dependency.
        .args(["install", "--git", &file_url(&dirs.root), PACKAGE, "--debug", "--root"])
        .arg(&scratch.0)
        .arg("--target-dir")
        .arg(scratch.0.join("target"))
        .env("PATH", env::join_paths([path, scratch.0.join("bin")])?)
        // Optimising takes most of the time, and has no bearing on whether the build works.
        .env("CARGO_PROFILE_DEV_OPT_LEVEL", "0")
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .env_remove("RUSTC_BOOTSTRAP")
        .env_remove("LLVM_PREFIX")
        .env_remove("PROTOC")
        .run()?;
    Ok(scratch)
}

/// The second half.
pub fn check(dirs: &Dirs, scratch: &Scratch) -> Result<()> {
    let printed = Command::new(scratch.0.join("bin").join(PACKAGE))
        .current_dir(&scratch.0)
        .arg("--version")
        .probe()
        .with_context(|| format!("the installed `{PACKAGE} --version` failed"))?;
    ensure!(printed.contains(VERSION), "`{PACKAGE} --version` printed {printed:?}, which lacks {VERSION}");
    record(dirs, &scratch.0)?;
    eprintln!("xtask: installed {printed}, and recorded a profile with it");
    Ok(())
}

/// Has the program that is installed in `folder` profile a workload whose stack is known.
fn record(dirs: &Dirs, folder: &Path) -> Result<()> {
    let source = dirs.root.join("profiler-daemon/tests/workloads/chain.c");
    Command::new("cc").current_dir(folder).args(["-O2", "-o", "chain"]).arg(source).run()?;
    root::command(folder.join("bin").join(PACKAGE))?
        .current_dir(folder)
        .args(["record", "--frequency", "199", "--output", "chain.folded", "--", "./chain", "0.5"])
        .run()?;
    let folded = fs::read_to_string(folder.join("chain.folded")).context("`record` wrote no profile")?;
    let whole = folded
        .lines()
        .filter(|line| line.starts_with("chain;_start;") && line.contains(";main;outer;inner;spin"));
    let samples: u32 = whole.filter_map(|line| line.rsplit(' ').next()?.parse::<u32>().ok()).sum();
    ensure!((80..=120).contains(&samples), "expected about 100 samples in spin, but found:\n{folded}");
    Ok(())
}

/// Makes the folder `links` act as a `PATH` of `folders`, less the hidden programs.
///
/// Dropping folders from `PATH` would not do: LLVM shares /usr/bin with the C compiler.
fn link_programs(folders: impl IntoIterator<Item = PathBuf>, links: &Path) -> io::Result<()> {
    fs::create_dir(links)?;
    // PATH may name folders that do not exist.
    for entry in folders.into_iter().flat_map(fs::read_dir).flatten() {
        let entry = entry?;
        let link = links.join(entry.file_name());
        if is_executable(&entry.path()) && !is_hidden(&entry.file_name().to_string_lossy()) && !link.exists()
        {
            symlink(std::path::absolute(entry.path())?, link)?;
        }
    }
    Ok(())
}

fn is_hidden(program: &str) -> bool {
    HIDDEN
        .iter()
        .filter_map(|name| program.strip_prefix(name))
        .any(|rest| rest.is_empty() || rest.starts_with('-'))
}

fn file_url(path: &Path) -> String {
    let escape = |&byte: &u8| match byte {
        b'/' | b'-' | b'_' | b'.' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    format!("file://{}", path.as_os_str().as_bytes().iter().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn linked_path_keeps_its_order_and_lacks_the_bpf_tools() {
        let scratch = Scratch::new("links").unwrap();
        let at = |name: &str| scratch.0.join(name);
        for program in ["a/cc", "a/bpf-linker", "b/cc", "b/llvm-config-22", "b/opt", "b/optipng"] {
            fs::create_dir_all(at(program).parent().unwrap()).unwrap();
            fs::write(at(program), "").unwrap();
            fs::set_permissions(at(program), fs::Permissions::from_mode(0o755)).unwrap();
        }
        fs::write(at("a/optipng"), "not executable").unwrap();

        link_programs(["a", "absent", "b"].map(at), &at("links")).unwrap();

        let links = fs::read_dir(at("links")).unwrap();
        let mut targets: Vec<_> = links.map(|link| link.unwrap().path().read_link().unwrap()).collect();
        targets.sort();
        assert_eq!(targets, ["a/cc", "b/optipng"].map(at));
    }

    #[test]
    fn url_escapes_what_would_end_or_change_the_path() {
        assert_eq!(file_url(Path::new("/my work/c#/100%")), "file:///my%20work/c%23/100%25");
    }
}
