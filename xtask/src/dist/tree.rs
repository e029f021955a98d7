//! The files that both packages install below their prefix.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::KOKKOS_LIBRARY;
use crate::command::Run;
use crate::dirs::Dirs;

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
pub fn fill(dirs: &Dirs, binary: &Path, prefix: &Path, zsh_folder: &str) -> Result<()> {
    copy(binary, &prefix.join("bin/profiler-daemon"))?;
    copy(&binary.with_file_name(KOKKOS_LIBRARY), &prefix.join("lib/profiler-daemon").join(KOKKOS_LIBRARY))?;
    for (source, place) in FILES {
        copy(&dirs.root.join(source), &prefix.join(place))?;
    }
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
