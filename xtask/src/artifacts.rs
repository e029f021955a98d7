//! The files that a run of cargo has built.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Deserializer, Value};

/// Cargo's messages.
pub struct Artifacts(Vec<Value>);

impl Artifacts {
    /// Has cargo list its files.
    pub const FLAG: &str = "--message-format=json-render-diagnostics";

    /// Runs `cargo`, which must have [`Self::FLAG`] before any `--`.
    pub fn of(cargo: &mut Command) -> Result<Self> {
        let output = cargo.stderr(Stdio::inherit()).output().context("cannot start cargo")?;
        ensure!(output.status.success(), "the build failed");
        Ok(Self(Deserializer::from_slice(&output.stdout).into_iter().collect::<Result<_, _>>()?))
    }

    /// The main file of the target `name`, which is of `kind`: `lib`, `bin` or `test`.
    pub fn file(&self, kind: &str, name: &str) -> Result<PathBuf> {
        let message =
            self.0.iter().find(|it| it["target"]["name"] == name && it["target"]["kind"][0] == kind);
        let file = message.and_then(|it| it["filenames"][0].as_str());
        file.map(PathBuf::from).with_context(|| format!("cargo built no {name}"))
    }
}
