//! The flags that say where history is kept, and how much.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use clap::builder::BoolishValueParser;

use super::arguments::span;
use crate::store::Limits;
use crate::units::parse_size;

/// The value of `--data-dir` that stands for no folder.
const NO_FOLDER: &str = "none";
const DEFAULT_FOLDER: &str = "/var/lib/profiler-daemon";
const AGE_ON_DISK: Duration = Duration::from_hours(30 * 24);
const AGE_IN_MEMORY: Duration = Duration::from_hours(24);
const DEFAULT_DISK: u64 = 1 << 30;
const LEAST_DISK: u64 = 1 << 20;

#[derive(Args)]
pub struct FolderFlag {
    /// The folder that history is kept in, or `none` for memory alone [default: $STATE_DIRECTORY, or else
    /// /var/lib/profiler-daemon; `none` with `serve --pid`]
    #[arg(long, env = "PROFILER_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct HistoryFlags {
    #[command(flatten)]
    pub folder: FolderFlag,
    /// The most that the folder takes [default: 1GiB, or more if it was kept so]
    #[arg(long, env = "PROFILER_DISK", value_name = "SIZE", value_parser = disk)]
    pub disk: Option<u64>,
    /// How far back history reaches [default: 30d, or more if the folder was kept so; 24h without a folder]
    #[arg(long, env = "PROFILER_HISTORY", value_name = "DURATION", value_parser = span)]
    pub history: Option<Duration>,
    /// Only serve what the folder has. This samples nothing, and needs no privileges
    #[arg(long, env = "PROFILER_READ_ONLY", value_parser = BoolishValueParser::new())]
    pub read_only: bool,
}

/// Whether `value` is [`NO_FOLDER`], however it was typed.
pub fn is_no_folder(value: &OsStr) -> bool {
    value.as_bytes().trim_ascii().eq_ignore_ascii_case(NO_FOLDER.as_bytes())
}

impl FolderFlag {
    /// The folder, if there is one. A daemon that `is_one_off` has none by default.
    pub fn path(&self, is_one_off: bool) -> Option<PathBuf> {
        // systemd lists several with colons between.
        let of_unit =
            || std::env::split_paths(&std::env::var_os("STATE_DIRECTORY")?).find(|it| it != Path::new(""));
        match &self.data_dir {
            Some(path) => Some(path.clone()).filter(|path| !is_no_folder(path.as_os_str())),
            None => (!is_one_off).then(|| of_unit().unwrap_or_else(|| DEFAULT_FOLDER.into())),
        }
    }
}

impl HistoryFlags {
    /// The limits of a daemon whose history may take `bytes` of memory.
    pub fn limits(&self, is_one_off: bool, bytes: usize) -> Result<Limits> {
        let Some(folder) = self.folder.path(is_one_off) else {
            return Ok(Limits::in_memory(self.history.unwrap_or(AGE_IN_MEMORY), bytes));
        };
        Ok(Limits {
            age: self.history.unwrap_or(AGE_ON_DISK),
            bytes,
            folder: Some(path::absolute(folder)?),
            disk: self.disk.unwrap_or(DEFAULT_DISK),
            set_aside: 0,
            is_age_default: self.history.is_none(),
            is_disk_default: self.disk.is_none(),
        })
    }
}

fn disk(text: &str) -> Result<u64, String> {
    Some(parse_size(text)?)
        .filter(|&bytes| bytes >= LEAST_DISK)
        .ok_or_else(|| "expected at least 1MiB; `--data-dir none` keeps nothing on disk".into())
}
