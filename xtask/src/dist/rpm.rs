//! The rpm.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{Contents, NAME, VERSION, tree};
use crate::command::Run;

/// Lays the package out in `scratch`, and writes it.
pub fn make(contents: &Contents<'_>, scratch: &Path) -> Result<()> {
    let (root, arch) = (scratch.join("root"), contents.arch.name());
    tree::fill_root(contents, &root, "share/zsh/site-functions")?;
    // A version has no dash, and a tilde sorts a pre-release first.
    let version = VERSION.replace('-', "~");
    let macros = [
        format!("_topdir {}", scratch.display()),
        // rpmbuild opens a database, and would make one in the user's home.
        format!("_dbpath {}", scratch.join("database").display()),
        format!("_rpmdir {}", contents.dist.display()),
        format!("_rpmfilename {NAME}-{version}-1.{arch}.rpm"),
        format!("daemon_version {version}"),
        format!("daemon_root {}", root.display()),
    ];
    Command::new("rpmbuild")
        .env("SOURCE_DATE_EPOCH", contents.time)
        .args(["-bb", "--quiet", "--target", &format!("{arch}-linux")])
        .args(macros.iter().flat_map(|it| ["--define", it]))
        .arg(contents.checkout.join("deploy/rpm/profiler-daemon.spec"))
        .run()
}
