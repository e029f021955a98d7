//! Where a command puts a profile.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;

use super::account::Account;
use super::stream;
use crate::formats::Format;

/// The flags of the commands that have one output.
#[derive(Args)]
pub struct OutputFlags {
    /// Write FILE instead of a report; its name tells its format, as in .pb.gz, .svg, .folded, .txt or .json
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Write pprof, folded, svg, text, speedscope or json, whatever the name of --output
    #[arg(long, value_name = "FORMAT")]
    pub format: Option<Format>,
}

/// Standard output, or a path that is known to be writable.
pub struct Output {
    pub format: Format,
    path: Option<PathBuf>,
    /// What the path leads to, unless that is a regular file.
    stream: Option<File>,
    /// The user and the group that a file is given to.
    owner: Option<(u32, u32)>,
}

impl Output {
    /// Checks `path` before anything is recorded. A file that is already there is left as it is.
    pub fn prepare(path: Option<&Path>, format: Option<Format>) -> Result<Self> {
        let Some(path) = path.filter(|path| *path != Path::new("-")) else {
            let format = format.unwrap_or(Format::Text);
            ensure!(
                format.is_text() || !io::stdout().is_terminal(),
                "pprof is binary: send it to a pipe, or give -o FILE.pb.gz"
            );
            return Ok(Self { format, path: None, stream: None, owner: None });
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
        Ok(Self { format, path: Some(path.to_owned()), stream, owner: None })
    }

    /// Gives the file to `account`, if there is one.
    pub fn owned_by(self, account: Option<&Account>) -> Self {
        Self { owner: account.map(|it| (it.uid.as_raw(), it.gid.as_raw())), ..self }
    }

    /// None for standard output.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// Writes `bytes`. An earlier file is replaced only by a whole new one.
    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        let written = match (&self.path, &self.stream) {
            (None, _) if self.format.is_text() && io::stdout().is_terminal() => {
                return print(defused(bytes).as_bytes());
            }
            (None, _) => return print(bytes),
            (_, Some(stream)) => send(stream, bytes),
            (Some(path), None) => replace(path, bytes, self.owner),
        };
        written.map_err(|error| {
            anyhow!("cannot write {} ({error})", self.path().unwrap_or(Path::new("-")).display())
        })
    }
}

/// `text` without control characters. A daemon sends none, but what answers at `--url` may be anything.
fn defused(text: &[u8]) -> String {
    String::from_utf8_lossy(text)
        .replace(|it: char| it.is_control() && !matches!(it, '\n' | '\t'), "\u{fffd}")
}

/// A file that was private stays so. A link is replaced and never followed, since this may be root.
fn replace(path: &Path, bytes: &[u8], owner: Option<(u32, u32)>) -> io::Result<()> {
    let earlier = fs::symlink_metadata(path).ok().filter(fs::Metadata::is_file);
    let (draft, mode) = (draft_path(path), earlier.map_or(0o666, |file| file.mode() & 0o666));
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(&draft)?;
    // Some file systems have no owners, and the profile matters more.
    let _ = owner.map(|(user, group)| fchown(&file, Some(user), Some(group)));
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
