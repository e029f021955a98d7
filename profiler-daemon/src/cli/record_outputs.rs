//! Writes the one profile of `record` to each of its outputs.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::account::Account;
use super::output::{Output, print};
use super::say;
use crate::formats::{Format, Presentation, caveats, describe_reading};
use crate::model::{DataSource, Profile};

/// Outputs that are known to be writable, and how to show the profile in them.
pub struct Outputs {
    outputs: Vec<Output>,
    presentation: Presentation,
}

impl Outputs {
    /// With several `paths`, `format` is only for those whose names tell none. Files go to the `owner`.
    pub fn prepare(
        paths: &[PathBuf],
        format: Option<Format>,
        presentation: Presentation,
        owner: Option<&Account>,
    ) -> Result<Self> {
        let mut outputs = Vec::new();
        for (index, path) in paths.iter().enumerate() {
            ensure!(
                !paths[..index].contains(path),
                "--output {} is given twice: name each file once",
                path.display()
            );
            let format = format.filter(|_| paths.len() == 1 || Format::from_path(path).is_err());
            outputs.push(Output::prepare(Some(path), format)?.owned_by(owner));
        }
        if paths.is_empty() {
            outputs.push(Output::prepare(None, format)?);
        }
        let is_table = presentation.view.is_some() || presentation.rows.is_some();
        ensure!(
            !is_table || outputs.iter().any(|output| output.format.has_tables()),
            "--view and --rows are of tables: add an output of text, or `--format json`"
        );
        Ok(Self { outputs, presentation })
    }

    /// Whether `-o -` is among them, so that the command's own output must go elsewhere.
    pub fn has_dash(paths: &[PathBuf]) -> bool {
        paths.iter().any(|path| path == Path::new("-"))
    }

    /// Writes `profile`. One output that fails does not keep it from the others.
    pub fn write(&self, mut profile: Profile) -> Result<()> {
        // The run may be hard to repeat, so a pattern that fails does not cost it.
        let filtered = self.presentation.filter(&mut profile);
        let (mut failure, counts) = (None, &profile.completeness);
        for output in &self.outputs {
            let presentation = Presentation { format: output.format, ..self.presentation.clone() };
            let mut inverted = presentation.is_inverted.then(|| profile.clone());
            inverted.iter_mut().for_each(|copy| presentation.orient(copy));
            match (
                presentation.render(inverted.as_ref().unwrap_or(&profile)).and_then(|it| output.write(&it)),
                output.path(),
            ) {
                (Err(error), _) => failure
                    .replace(error)
                    .into_iter()
                    .for_each(|earlier| say(format_args!("error: {earlier:#}"))),
                (Ok(()), Some(path)) => say_written(path, &profile),
                (Ok(()), None) => {}
            }
        }
        let shows_text = self.outputs.iter().any(|it| it.path().is_none() && it.format == Format::Text);
        if let Some(error) = failure {
            ensure!(self.outputs.iter().all(|output| output.path().is_some()), error);
            print(&Format::Text.render(&profile)?)?;
            bail!("{error:#}, so the table went to standard output instead");
        } else if !shows_text {
            caveats(counts).iter().for_each(|(heading, words)| say(format_args!("{heading}: {words}")));
            counts.ranges.iter().for_each(|reading| say(format_args!("Code: {}", describe_reading(reading))));
        }
        Ok(filtered?)
    }
}

fn say_written(path: &Path, profile: &Profile) {
    let counts = &profile.completeness;
    let cut: u64 = counts.stacks_cut.values().sum();
    let due =
        if let DataSource::Counter(_) = profile.kind.source { profile.kind.unit.plural() } else { "samples" };
    say(format_args!(
        "Wrote {}: {} samples, {cut} stacks cut, {} {due} lost",
        path.display(),
        counts.samples,
        counts.samples_lost
    ));
}
