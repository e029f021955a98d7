//! The tarball.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{Contents, NAME, VERSION, tree};
use crate::command::Run;

/// Lays the tarball out in `scratch`, and writes it.
pub fn make(contents: &Contents<'_>, scratch: &Path) -> Result<()> {
    let name = format!("{NAME}-{VERSION}-{}-linux", contents.arch.name());
    tree::fill(contents, &scratch.join(&name), "share/zsh/site-functions")?;
    Command::new("tar")
        .args(["--create", "--gzip", "--sort=name", "--owner=0", "--group=0", "--numeric-owner"])
        .arg(format!("--mtime=@{}", contents.time))
        .arg("--file")
        .arg(contents.dist.join(format!("{name}.tar.gz")))
        .arg("--directory")
        .arg(scratch)
        .arg(name)
        .run()
}
