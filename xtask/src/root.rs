//! Running programs as root, while cargo stays the user and keeps the build folder theirs.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::{Run, which};

/// The subcommand of xtask that calls [`exec`].
pub const SUBCOMMAND: &str = "as-root";

const PURPOSE: &str = "load BPF programs";

/// Whether this process runs as root.
pub fn is_root() -> bool {
    // The kernel gives this folder to the process's effective user.
    Path::new("/proc/self").metadata().is_ok_and(|folder| folder.uid() == 0)
}

/// Finds sudo. `purpose` completes "root is needed to …".
pub fn sudo(purpose: &str) -> Result<PathBuf> {
    which("sudo").with_context(|| format!("root is needed to {purpose}: run this as root, or install sudo"))
}

/// A command that starts `program` as root.
pub fn command(program: impl AsRef<OsStr>) -> Result<Command> {
    if is_root() {
        return Ok(Command::new(program));
    }
    let mut command = Command::new(sudo(PURPOSE)?);
    command.arg(program);
    Ok(command)
}

/// Arguments that make cargo start what it has built as root.
pub fn cargo_args() -> Result<Vec<String>> {
    if is_root() {
        return Ok(Vec::new());
    }
    // Better to fail now than after the build.
    sudo(PURPOSE)?;
    let xtask = env::current_exe().context("cannot find xtask's own file")?;
    let xtask = xtask.to_str().context("cargo cannot take a build folder whose path is not UTF-8")?;
    Ok(vec!["--config".to_owned(), runner_setting(xtask)])
}

/// Becomes `command`, a program and its arguments, under sudo.
pub fn exec(command: &[OsString]) -> Result<()> {
    Command::new(sudo(PURPOSE)?).args(sudo_args(env::vars_os())).args(command).become_it()
}

fn runner_setting(xtask: &str) -> String {
    let xtask = xtask.replace('\\', r"\\").replace('"', r#"\""#);
    format!(r#"target.'cfg(unix)'.runner = ["{xtask}", "{SUBCOMMAND}", "--"]"#)
}

/// What goes between `sudo` and the program, to carry the variables that matter across.
fn sudo_args(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Vec<OsString> {
    let mut names = Vec::new();
    let mut assignments = Vec::new();
    for (mut name, value) in variables {
        match name.to_str() {
            // sudo resets these even when asked to preserve them.
            Some("PATH" | "LD_LIBRARY_PATH") => {
                name.push("=");
                name.push(value);
                assignments.push(name);
            }
            // The rest go by name, as a value may be a secret and command lines are public.
            Some(name) if is_kept(name) => names.push(name.to_owned()),
            _ => {}
        }
    }
    let preserve = (!names.is_empty()).then(|| format!("--preserve-env={}", names.join(",")).into());
    preserve.into_iter().chain(["env".into()]).chain(assignments).collect()
}

/// Without the `CARGO` and `RUSTUP` variables, a test that calls rustc would look for root's toolchain.
fn is_kept(name: &str) -> bool {
    // One test builds a Go program, whose modules come through the user's proxy.
    ["CI", "GOPROXY", "GOSUMDB", "HTTPS_PROXY", "https_proxy"].contains(&name)
        || ["PROFILER_", "CARGO", "RUST", "PROPTEST_"].iter().any(|start| name.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn args_for(variables: &[(&str, &str)]) -> Vec<OsString> {
        sudo_args(variables.iter().map(|(name, value)| (name.into(), value.into())))
    }

    #[test]
    fn settings_cross_by_name_and_path_by_value() {
        let variables = [("CI", "true"), ("HOME", "/h"), ("PATH", "/a b:/c"), ("PROFILER_TOKEN", "secret")];
        assert_eq!(args_for(&variables), ["--preserve-env=CI,PROFILER_TOKEN", "env", "PATH=/a b:/c"]);
    }

    #[test]
    fn nothing_to_preserve_gives_no_empty_list() {
        assert_eq!(args_for(&[("CITY", "Oslo")]), ["env"]);
    }

    #[test]
    fn runner_path_is_quoted_for_toml() {
        assert!(runner_setting(r#"/a "b"\c/xtask"#).ends_with(r#"["/a \"b\"\\c/xtask", "as-root", "--"]"#));
    }
}
