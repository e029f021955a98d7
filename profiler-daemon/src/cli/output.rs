//! Where `record` puts its profile.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};

use super::{say, stream};
use crate::formats::{Format, caveats, describe_reading};
use crate::model::{Completeness, DataSource, Profile};

/// Standard output, or a path that is known to be writable.
pub struct Output {
    format: Format,
    path: Option<PathBuf>,
    /// What the path leads to, unless that is a regular file.
    stream: Option<File>,
}

impl Output {
    /// Checks `path` before anything is recorded. A file that is already there is left as it is.
    pub fn prepare(path: Option<&Path>, format: Option<Format>) -> Result<Self> {
        let Some(path) = path else {
            return Ok(Self { format: format.unwrap_or(Format::Text), path: None, stream: None });
        };
        if path.is_dir() {
            bail!("--output {} is a folder: name a file", path.display());
        }
        let unwritable =
            |error| anyhow!("cannot write {} ({error}): choose another --output", path.display());
        let stream = stream::open(path).map_err(unwritable)?;
        let format = match format.map_or_else(|| Format::from_path(path), Ok) {
            Ok(format) => format,
            // Nobody chooses the name of `/dev/stdout`.
            Err(_) if stream.is_some() => Format::Text,
            Err(reason) => bail!("--output {}: {reason}, or else --format", path.display()),
        };
        if stream.is_none() {
            let draft = draft_path(path);
            let trial = OpenOptions::new().write(true).create_new(true).open(&draft);
            trial.and_then(|_| fs::remove_file(&draft)).map_err(unwritable)?;
        }
        Ok(Self { format, path: Some(path.to_owned()), stream })
    }

    /// Writes `profile`. An earlier file is replaced only by a whole new one.
    pub fn write(&self, profile: &Profile) -> Result<()> {
        let bytes = self.format.render(profile)?;
        let counts = &profile.completeness;
        let Some(path) = &self.path else {
            print(&bytes)?;
            if self.format != Format::Text {
                say_caveats(counts);
            }
            return Ok(());
        };
        let written = match &self.stream {
            Some(stream) => send(stream, &bytes),
            None => replace(path, &bytes),
        };
        if let Err(error) = written {
            // The run may be hard to repeat, so the user gets what can be shown.
            print(&Format::Text.render(profile)?)?;
            bail!("cannot write {} ({error}), so the table went to standard output instead", path.display());
        }
        let cut: u64 = counts.stacks_cut.values().sum();
        let due = if let DataSource::Counter(_) = profile.kind.source {
            profile.kind.unit.plural()
        } else {
            "samples"
        };
        say(format_args!(
            "Wrote {}: {} samples, {cut} stacks cut, {} {due} lost",
            path.display(),
            counts.samples,
            counts.samples_lost
        ));
        say_caveats(counts);
        Ok(())
    }
}

fn say_caveats(counts: &Completeness) {
    caveats(counts).iter().for_each(|(heading, words)| say(format_args!("{heading}: {words}")));
    counts.ranges.iter().for_each(|reading| say(format_args!("Code: {}", describe_reading(reading))));
}

/// A file that was private stays so. A link is replaced and never followed, since this may be root.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let earlier = fs::symlink_metadata(path).ok().filter(fs::Metadata::is_file);
    let (draft, mode) = (draft_path(path), earlier.map_or(0o666, |file| file.mode() & 0o666));
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&draft)?;
    file.write_all(bytes).and_then(|()| fs::rename(&draft, path)).inspect_err(|_| _ = fs::remove_file(&draft))
}

fn draft_path(path: &Path) -> PathBuf {
    path.with_file_name(format!(".profile-{}.part", std::process::id()))
}

/// Writes to standard output.
pub fn print(bytes: &[u8]) -> Result<()> {
    send(io::stdout(), bytes).context("cannot write to standard output")
}

/// A reader that has had enough, such as `head`, is no error.
fn send(mut stream: impl Write, bytes: &[u8]) -> io::Result<()> {
    match stream.write_all(bytes).and_then(|()| stream.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}
