//! Runs an archive's writer and its compactor. Each has a thread, so that neither a slow disk nor a long merge holds up
//! the other, or sampling.

use std::io;
use std::thread;
use std::time::Duration;

use super::archive::{Archive, Loading};
use super::compactor::Compactor;
use super::writer::Writer;

/// Without news, they look this often whether something that has failed or had to wait is possible now.
const LOOK_EVERY: Duration = Duration::from_secs(6);
const RETRY_WRITE_AFTER: Duration = Duration::from_secs(1);
/// Merging can wait for the programs that are being profiled.
const COMPACTOR_NICENESS: i32 = 5;

/// What keeps an archive on disk and within its limits.
pub struct Keeper {
    archive: Archive,
    writer: Option<Writer>,
    compactor: Compactor,
}

impl Keeper {
    /// The keeper of `archive`, which must have no other.
    pub fn new(archive: &Archive) -> Self {
        Self { archive: archive.clone(), writer: Writer::new(archive), compactor: Compactor::new(archive) }
    }

    /// Does all that is due, on this thread. It is for a history whose clock the caller turns.
    pub fn catch_up(&mut self) {
        loop {
            self.writer.as_mut().map(Writer::run);
            if !self.compactor.run() {
                return;
            }
        }
    }

    /// Starts the threads. They end once the archive is closed.
    pub fn spawn(self) -> io::Result<()> {
        let Self { archive, writer, mut compactor } = self;
        if let Some(mut writer) = writer {
            let archive = archive.clone();
            thread::Builder::new().name("store".into()).spawn(move || {
                loop {
                    let (seen, is_last) = news(&archive);
                    let has_written = writer.run();
                    if (is_last && has_written) || matches!(archive.state().loading, Loading::Refused(_)) {
                        return;
                    } else if !has_written {
                        thread::sleep(RETRY_WRITE_AFTER);
                    } else {
                        drop(archive.wait(LOOK_EVERY, |state| state.generation != seen));
                    }
                }
            })?;
        }
        thread::Builder::new().name("compact".into()).spawn(move || {
            // On Linux this is about the calling thread. It works as well at the usual priority.
            let _ = rustix::process::nice(COMPACTOR_NICENESS);
            while let (seen, false) = news(&archive) {
                if !compactor.run() {
                    drop(archive.wait(LOOK_EVERY, |state| state.generation != seen));
                }
            }
        })?;
        Ok(())
    }
}

/// The archive's generation, and whether it is closed.
fn news(archive: &Archive) -> (u64, bool) {
    let state = archive.state();
    (state.generation, state.is_closed)
}
