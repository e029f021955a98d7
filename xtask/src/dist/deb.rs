//! The Debian package.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::{NAME, VERSION, tree};
use crate::command::Run;
use crate::dirs::Dirs;

/// Lays the package out in `root`, and writes it beside `binary`.
pub fn make(dirs: &Dirs, binary: &Path, root: &Path, time: &str) -> Result<()> {
    let deploy = dirs.root.join("deploy");
    tree::fill(dirs, binary, &root.join("usr"), "share/zsh/vendor-completions")?;
    tree::copy(&deploy.join("systemd/config.toml"), &root.join("etc/profiler-daemon/config.toml"))?;
    let usage = Command::new("du").args(["-sk", "--apparent-size"]).arg(root).probe();
    let kibibytes = usage.as_deref().and_then(|line| line.split('\t').next()).context("du failed")?;

    for name in ["conffiles", "postinst", "postrm", "prerm"] {
        tree::copy(&deploy.join("debian").join(name), &root.join("DEBIAN").join(name))?;
    }
    let control = fs::read_to_string(deploy.join("debian/control"))?;
    fs::write(
        root.join("DEBIAN/control"),
        format!("{control}Version: {VERSION}\nInstalled-Size: {kibibytes}\n"),
    )?;
    tree::set_modes(root)?;
    Command::new("dpkg-deb")
        .env("SOURCE_DATE_EPOCH", time)
        // Every dpkg reads gzip, and it is several times as quick as the default.
        .args(["--root-owner-group", "-Zgzip", "-z6", "--build"])
        .arg(root)
        .arg(binary.with_file_name(format!("{NAME}_{VERSION}_amd64.deb")))
        .run()
}
