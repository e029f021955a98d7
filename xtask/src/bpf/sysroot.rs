//! A sysroot of links, which joins a toolchain to the sources of `core` and leaves both untouched.
//!
//! `-Z build-std` looks for the sources under the sysroot that `$RUSTC` reports, and nowhere else.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::install::rust::SOURCES;

const WRAPPER: &str = include_str!("rustc.sh");

/// Makes a sysroot inside the build folder `build`, unless it is there, and returns its path.
///
/// Its `bin/rustc` runs the compiler that `$XTASK_RUSTC` names.
pub fn prepare(build: &Path, toolchain: &Path, sources: &Path) -> io::Result<PathBuf> {
    let sysroot = build.join("sysroot");
    let recipe_file = build.join("recipe");
    let recipe = format!("{}\n{}\n{WRAPPER}", toolchain.display(), sources.display());
    if fs::read_to_string(&recipe_file).is_ok_and(|old| old == recipe) {
        return Ok(sysroot);
    }
    // Cargo cannot see into the wrapper, and would keep what another one built.
    if build.exists() {
        fs::remove_dir_all(build)?;
    }

    let rustlib = sysroot.join("lib/rustlib");
    fs::create_dir_all(&rustlib)?;
    for entry in fs::read_dir(toolchain.join("lib/rustlib"))? {
        let entry = entry?;
        if entry.path().join("lib").is_dir() {
            symlink(entry.path(), rustlib.join(entry.file_name()))?;
        }
    }
    symlink(sources, sysroot.join(SOURCES))?;

    fs::create_dir(sysroot.join("bin"))?;
    let wrapper = sysroot.join("bin/rustc");
    fs::write(&wrapper, WRAPPER)?;
    fs::set_permissions(&wrapper, Permissions::from_mode(0o755))?;
    fs::write(recipe_file, recipe)?;
    Ok(sysroot)
}
