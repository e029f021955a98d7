//! The files that all packages install below their prefix.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::{Contents, KOKKOS_LIBRARY, NAME};
use crate::command::Run;

/// Each file of the checkout, and where it goes.
const FILES: [(&str, &str); 7] = [
    ("deploy/systemd/profiler-daemon.service", "lib/systemd/system/profiler-daemon.service"),
    ("deploy/systemd/sysusers.conf", "lib/sysusers.d/profiler-daemon.conf"),
    ("deploy/systemd/config.toml", "share/profiler-daemon/config.toml"),
    ("README.md", "share/doc/profiler-daemon/README.md"),
    ("CHANGELOG.md", "share/doc/profiler-daemon/CHANGELOG.md"),
    ("LICENSE-APACHE", "share/doc/profiler-daemon/LICENSE-APACHE"),
    ("LICENSE-MIT", "share/doc/profiler-daemon/LICENSE-MIT"),
];

/// Fills `prefix`. Where zsh looks for completions depends on the prefix, so that is `zsh_folder`.
pub fn fill(contents: &Contents<'_>, prefix: &Path, zsh_folder: &str) -> Result<()> {
    let built = contents.dist.join(contents.arch.debian());
    copy(&built.join(NAME), &prefix.join("bin/profiler-daemon"))?;
    copy(&built.join(KOKKOS_LIBRARY), &prefix.join("lib/profiler-daemon").join(KOKKOS_LIBRARY))?;
    for (source, place) in FILES {
        copy(&contents.checkout.join(source), &prefix.join(place))?;
    }
    // Only the host's binary runs here.
    let binary = &contents.dist.join(NAME);
    for (shell, folder, name) in [
        ("bash", "share/bash-completion/completions", "profiler-daemon"),
        ("fish", "share/fish/vendor_completions.d", "profiler-daemon.fish"),
        ("zsh", zsh_folder, "_profiler-daemon"),
    ] {
        let file = prefix.join(folder).join(name);
        make_folder_of(&file)?;
        Command::new(binary).args(["completions", shell]).stdout(fs::File::create(file)?).run()?;
    }
    Command::new(binary).arg("man").arg(prefix.join("share/man/man1")).run()?;
    set_modes(prefix)
}

/// Fills `root` as a package manager would: /usr, and the config file.
pub fn fill_root(contents: &Contents<'_>, root: &Path, zsh_folder: &str) -> Result<()> {
    fill(contents, &root.join("usr"), zsh_folder)?;
    copy(
        &contents.checkout.join("deploy/systemd/config.toml"),
        &root.join("etc/profiler-daemon/config.toml"),
    )?;
    set_modes(root)
}

/// Gives all below `folder` the usual modes, whatever the umask.
pub fn set_modes(folder: &Path) -> Result<()> {
    Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(folder).run()
}

/// Copies a file, and makes the folders that it needs.
pub fn copy(source: &Path, place: &Path) -> Result<()> {
    make_folder_of(place)?;
    fs::copy(source, place).with_context(|| format!("cannot copy {}", source.display()))?;
    Ok(())
}

fn make_folder_of(file: &Path) -> Result<()> {
    let folder = file.parent().unwrap_or(file);
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))
}
