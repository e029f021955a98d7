//! Where `record` puts its profile.

use std::fs::{self, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};

use super::say;
use crate::formats::{Format, describe_reading};
use crate::model::Profile;

/// Standard output, or a file that is known to be writable.
pub enum Output {
    Table,
    File(PathBuf, Format),
}

impl Output {
    /// Checks `path` before anything is recorded. A file that is already there is left as it is.
    pub fn prepare(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::Table) };
        let format =
            Format::from_path(path).map_err(|reason| anyhow!("--output {}: {reason}", path.display()))?;
        if path.is_dir() {
            bail!("--output {} is a folder: name a file", path.display());
        }
        let draft = draft_path(path);
        let trial = OpenOptions::new()
            .write(true)
            .create_new(true)
            .open(&draft)
            .and_then(|_| fs::remove_file(&draft));
        trial
            .map_err(|error| anyhow!("cannot write {} ({error}): choose another --output", path.display()))?;
        Ok(Self::File(path.to_owned(), format))
    }

    /// Writes `profile`. An earlier file is replaced only by a whole new one.
    pub fn write(&self, profile: &Profile) -> Result<()> {
        let Self::File(path, format) = self else { return print(&Format::Text.render(profile)?) };
        let (bytes, draft) = (format.render(profile)?, draft_path(path));
        // A file that was private stays so. A link is replaced and never followed, since this may be root.
        let earlier = fs::symlink_metadata(path).ok().filter(fs::Metadata::is_file);
        let mode = earlier.map_or(0o666, |file| file.mode() & 0o666);
        let created = OpenOptions::new().write(true).create_new(true).mode(mode).open(&draft);
        if let Err(error) =
            created.and_then(|mut file| file.write_all(&bytes)).and_then(|()| fs::rename(&draft, path))
        {
            let _ = fs::remove_file(&draft);
            // The run may be hard to repeat, so the user gets what can be shown.
            print(&Format::Text.render(profile)?)?;
            bail!("cannot write {} ({error}), so the table went to standard output instead", path.display());
        }
        let counts = &profile.completeness;
        let cut: u64 = counts.stacks_cut.values().sum();
        say(format_args!(
            "Wrote {}: {} samples, {cut} stacks cut, {} samples lost",
            path.display(),
            counts.samples,
            counts.samples_lost
        ));
        counts.ranges.iter().for_each(|reading| say(format_args!("Code: {}", describe_reading(reading))));
        Ok(())
    }
}

fn draft_path(path: &Path) -> PathBuf {
    path.with_file_name(format!(".profile-{}.part", std::process::id()))
}

/// Writes to standard output. A reader that has had enough, such as `head`, is no error.
pub fn print(bytes: &[u8]) -> Result<()> {
    match std::io::stdout().write_all(bytes) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.context("cannot write to standard output"),
    }
}
