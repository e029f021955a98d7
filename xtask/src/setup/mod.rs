//! `setup`: installs the programs that are missing, and touches nothing else.

mod programs;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use self::programs::{
    FOR_AARCH64, FOR_ARM_TESTS, FOR_BENCH, FOR_DAEMON, FOR_DIST, FOR_DIST_TESTS, FOR_MUSL, FOR_PAGE,
    FOR_RUBY, FOR_TESTS, FOR_X86_64, Program, Source,
};
use crate::arch::Arch;
use crate::command::{Run, is_executable, path_with, which};
use crate::dirs::Dirs;
use crate::install::{apt, conda};
use crate::page;

/// The folder of the programs that are not installed system-wide. It goes on the tests' `PATH`.
pub fn bin(dirs: &Dirs) -> PathBuf {
    dirs.tools.join("bin")
}

/// The folders with programs that `PATH` may lack. Debian gives /usr/sbin only to root.
pub fn folders(dirs: &Dirs) -> [PathBuf; 2] {
    [bin(dirs), "/usr/sbin".into()]
}

/// Installs what building and running the daemon needs.
pub fn for_daemon(dirs: &Dirs) -> Result<()> {
    ensure(dirs, FOR_DAEMON)
}

/// Installs what making the packages needs.
pub fn for_dist(dirs: &Dirs) -> Result<()> {
    ensure(dirs, FOR_DAEMON.iter().chain(FOR_DIST))
}

/// Installs what building for `arch` needs, which is not this machine's.
pub fn for_cross(dirs: &Dirs, arch: Arch) -> Result<()> {
    ensure(dirs, if arch == Arch::Aarch64 { FOR_AARCH64 } else { FOR_X86_64 })
}

/// Installs what the tests on aarch64 need.
pub fn for_arm_tests(dirs: &Dirs) -> Result<()> {
    ensure(dirs, FOR_AARCH64.iter().chain(FOR_ARM_TESTS))
}

/// Installs what the tests of the packages need.
pub fn for_dist_tests(dirs: &Dirs) -> Result<()> {
    ensure(dirs, FOR_DIST_TESTS)
}

/// Installs what checks the web page, but for the browser.
pub fn for_page(dirs: &Dirs) -> Result<()> {
    ensure(dirs, FOR_PAGE)?;
    page::install_packages(dirs)
}

/// Installs what the linters of other languages than Rust need.
pub fn for_lint(dirs: &Dirs) -> Result<()> {
    ensure(dirs, &[programs::GO])?;
    for_page(dirs)
}

/// Installs what the benchmark needs.
pub fn for_bench(dirs: &Dirs) -> Result<()> {
    ensure(dirs, FOR_DAEMON.iter().chain(FOR_BENCH))
}

/// Installs what the checks of Ruby need that CI leaves out.
pub fn for_ruby(dirs: &Dirs) -> Result<()> {
    for_tests(dirs)?;
    ensure(dirs, FOR_RUBY)
}

/// Installs what the checks on musl need that CI leaves out.
pub fn for_musl(dirs: &Dirs) -> Result<()> {
    for_tests(dirs)?;
    ensure(dirs, FOR_MUSL)
}

/// Installs what the tests need.
pub fn for_tests(dirs: &Dirs) -> Result<()> {
    ensure(dirs, FOR_DAEMON.iter().chain(FOR_TESTS).chain(FOR_AARCH64))?;
    for_page(dirs)?;
    ensure_recent_go(dirs)?;
    // Recent Go compiles pprof on first use, from sources that it ships. That is too slow to do in a test.
    go(dirs)?
        .args(["tool", "-n", "pprof"])
        .probe()
        .context("`go tool pprof` does not work: install a complete Go, and put it first on PATH")?;
    eprintln!("xtask: the programs that the tests need are installed");
    Ok(())
}

/// Go, as the tests will find it.
fn go(dirs: &Dirs) -> Result<Command> {
    let mut go = Command::new("go");
    go.env("PATH", path_with([bin(dirs)])?);
    Ok(go)
}

/// The back ends' libraries need a newer Go than distributions have.
fn ensure_recent_go(dirs: &Dirs) -> Result<()> {
    const LEAST_MINOR: u32 = 26;
    let version = go(dirs)?.args(["env", "GOVERSION"]).probe().unwrap_or_default();
    let minor = version.trim().split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok());
    if minor.is_some_and(|minor| minor >= LEAST_MINOR) {
        return Ok(());
    }
    let prefix = dirs.tools.join(format!("go-1.{LEAST_MINOR}"));
    if !conda::is_installed(&prefix) {
        let remedy = format!("Go is too old: put 1.{LEAST_MINOR} or later first on PATH");
        conda::install(&prefix, &[&format!("go-nocgo=1.{LEAST_MINOR}")], &remedy)?;
    }
    link(&prefix.join("bin/go"), &bin(dirs), "go")
        .with_context(|| format!("cannot put go in {}", bin(dirs).display()))
}

fn ensure<'a>(dirs: &Dirs, programs: impl IntoIterator<Item = &'a Program>) -> Result<()> {
    let is_missing = |it: &&Program| {
        if it.name.starts_with('/') {
            return !Path::new(it.name).exists();
        }
        which(it.name).is_none() && !folders(dirs).iter().any(|folder| is_executable(&folder.join(it.name)))
    };
    let missing: Vec<_> = programs.into_iter().filter(is_missing).collect();
    // apt comes first, as it brings the Go that may have to build the others.
    apt::install(&apt_packages(&missing))?;
    for Program { name, source } in &missing {
        match *source {
            Source::Apt(_) => {}
            Source::Conda { go_package: Some(package), .. } if conda::client().is_none() => {
                eprintln!("xtask: building {name}");
                Command::new("go").args(["install", package]).env("GOBIN", bin(dirs)).run()?;
            }
            Source::Conda { spec, file, .. } => {
                let prefix = dirs.tools.join(spec.replace('=', "-"));
                if !conda::is_installed(&prefix) {
                    conda::install(&prefix, &[spec], &format!("{name} is missing: put it on PATH"))?;
                }
                // The package's own `bin` also has its dependencies, which would hide the system's.
                link(&prefix.join(file), &bin(dirs), name)
                    .with_context(|| format!("cannot put {name} in {}", bin(dirs).display()))?;
            }
        }
    }
    if let Some(Program { name, .. }) = missing.into_iter().find(is_missing) {
        bail!("{name} is still missing after its package was installed: put it on PATH");
    }
    Ok(())
}

fn apt_packages(programs: &[&Program]) -> Vec<&'static str> {
    let mut packages = Vec::new();
    for program in programs {
        if let Source::Apt(package) = program.source
            && !packages.contains(&package)
        {
            packages.push(package);
        }
    }
    packages
}

/// Links `file` into `folder` as `name`, in place of any link left by a package since removed.
fn link(file: &Path, folder: &Path, name: &str) -> std::io::Result<()> {
    fs::create_dir_all(folder)?;
    let link = folder.join(name);
    if link.is_symlink() {
        fs::remove_file(&link)?;
    }
    symlink(file, link)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn apt_is_asked_once_for_each_of_its_own_packages() {
        let missing = ["mold", "unshare", "setpriv", "grpcurl"];
        let programs: Vec<_> = FOR_TESTS.iter().filter(|program| missing.contains(&program.name)).collect();
        assert_eq!(apt_packages(&programs), ["mold", "util-linux"]);
    }
}
