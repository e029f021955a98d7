//! The Debian package.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::{Contents, NAME, VERSION, tree};
use crate::command::Run;

/// Lays the package out in `root`, and writes it.
pub fn make(contents: &Contents<'_>, root: &Path) -> Result<()> {
    let (deploy, arch) = (contents.checkout.join("deploy"), contents.arch.debian());
    tree::fill_root(contents, root, "share/zsh/vendor-completions")?;
    let usage = Command::new("du").args(["-sk", "--apparent-size"]).arg(root).probe();
    let kibibytes = usage.as_deref().and_then(|line| line.split('\t').next()).context("du failed")?;

    for name in ["conffiles", "postinst", "postrm", "prerm"] {
        tree::copy(&deploy.join("debian").join(name), &root.join("DEBIAN").join(name))?;
    }
    let control = fs::read_to_string(deploy.join("debian/control"))?;
    fs::write(
        root.join("DEBIAN/control"),
        format!("{control}Architecture: {arch}\nVersion: {VERSION}\nInstalled-Size: {kibibytes}\n"),
    )?;
    tree::set_modes(root)?;
    Command::new("dpkg-deb")
        .env("SOURCE_DATE_EPOCH", contents.time)
        // Every dpkg reads gzip, and it is several times as quick as the default.
        .args(["--root-owner-group", "-Zgzip", "-z6", "--build"])
        .arg(root)
        .arg(contents.dist.join(format!("{NAME}_{VERSION}_{arch}.deb")))
        .run()
}
